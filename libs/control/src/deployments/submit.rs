//! Asking for a release to run in an environment.

use remit_policy::{
    governance::{ChangeRequestId, denial::Checklist, diff::Diff, review::Quorum, widening},
    ids::DeploymentId,
    manifest::{Manifest, Mode},
    pins::Pins,
    tier::Tier,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Deployment, DeploymentStatus, DeploymentView, active, of_release, view};
use crate::{
    Actor, Control, Denial, Event, Result, Role, Tx, Write,
    applications::{self, Application},
    changes::{self, ChangeRequest, Draft, Proposal},
    input,
    pins::{self, Reach},
    releases::{self, Release},
    tier_policy,
};

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDeployment {
    /// A new version freezes the draft. An existing one promotes that release.
    pub version: String,
    /// May be left out while the application has only one.
    pub environment: Option<String>,
    #[serde(alias = "summary")]
    pub reason: Option<String>,
    /// Activate it with its final approval.
    #[serde(default)]
    pub auto_activate: bool,
}

/// What a submission would put before its approvers.
#[derive(Debug, Serialize, ToSchema)]
pub struct Preview {
    pub tier: Tier,
    #[serde(flatten)]
    pub quorum: Quorum,
    pub diff: Diff,
    pub checklist: Checklist,
    #[schema(value_type = Object)]
    pub pins: Pins,
}

pub async fn submit(
    control: &Control,
    actor: &Actor,
    application: &str,
    new: NewDeployment,
) -> Result<DeploymentView> {
    let listed = list_tools(control, actor, application, &new).await;
    let mut tx = control.write(actor).await?;
    let result = async {
        let app = applications::concerned(&mut tx, application).await?;
        listed?;
        let (mut request, deployment) = open(&mut tx, &app, new).await?;
        changes::approve_if_unreviewed(&mut tx, &mut request).await?;
        view(&tx, deployment.id).await
    }
    .await;
    tx.conclude(Event::new("agent.change.submitted", application), result).await
}

/// Submits in a transaction that is never committed, so it shows exactly what a submission would.
pub async fn preview(
    control: &Control,
    actor: &Actor,
    application: &str,
    new: NewDeployment,
) -> Result<Preview> {
    list_tools(control, actor, application, &new).await?;
    let mut tx = control.write(actor).await?;
    let app = applications::load(&tx, application).await?;
    let subject = changes::release_subject(app.id, &app.environment(new.environment.as_deref())?);
    let mut checklist = Checklist::default();
    let other = changes::open_on(&tx, &subject).await?;
    let fix = other
        .as_ref()
        .map(|other| format!("Decide or withdraw change request {} first.", other.id));
    checklist.require(
        "no_open_request",
        "change_request_open",
        other.is_none(),
        "No other request is open",
        fix.unwrap_or_default(),
    );
    if let Some(mut other) = other {
        changes::close(&mut tx, &mut other, changes::State::Withdrawn, None).await?;
    }
    let (request, deployment) = open(&mut tx, &app, new).await?;
    let view = changes::view(&tx, request).await?;
    checklist.0.extend(view.checklist.0);
    let ChangeRequest { tier, quorum, diff, .. } = view.request;
    Ok(Preview { tier, quorum, diff, checklist, pins: deployment.pins })
}

struct Candidate {
    environment: String,
    tier: Tier,
    /// Absent for a new version.
    release: Option<Release>,
    manifest: Manifest,
    reach: Reach,
}

async fn candidate(
    tx: &Tx,
    actor: &Actor,
    app: &Application,
    new: &NewDeployment,
) -> Result<Candidate> {
    actor.require(Role::AUTHORS)?;
    app.unretired()?;
    input::label("version", &new.version)?;
    let environment = app.environment(new.environment.as_deref())?;
    let tier = tier_policy::load(tx).await?.tier_in(&environment, app.record.tier);
    let release = releases::find(tx, app, &new.version).await?;
    release.iter().try_for_each(Release::unwithdrawn)?;
    let manifest = release.as_ref().map_or(&app.draft, |release| &release.manifest).clone();
    let reach = Reach::load(tx, &manifest, &environment, tier).await?;
    Ok(Candidate { environment, tier, release, manifest, reach })
}

/// Gets fresh listings before the project's lock is taken, since they can take seconds.
async fn list_tools(
    control: &Control,
    actor: &Actor,
    application: &str,
    new: &NewDeployment,
) -> Result<()> {
    let tx = control.read(actor.project).await?;
    let candidate =
        candidate(&tx, actor, &applications::load(&tx, application).await?, new).await?;
    drop(tx);
    pins::list(control, actor.project, &candidate.reach.within).await
}

async fn open(
    tx: &mut Write,
    app: &Application,
    new: NewDeployment,
) -> Result<(ChangeRequest, Deployment)> {
    let Candidate { environment, tier, release, manifest, reach } =
        candidate(tx, &tx.actor, app, &new).await?;
    let baseline = active(tx, app.id, &environment).await?;
    // What was approved at a lower tier is new to this review: its grants, its pins and its editors.
    let (was, was_pinned) = match baseline.as_ref().filter(|baseline| baseline.tier >= tier) {
        Some(baseline) => {
            (Some(releases::by_id(tx, baseline.release_id).await?), baseline.pins.clone())
        }
        None => (None, Pins::new()),
    };
    let pins = reach.pin(tx, &manifest, &was_pinned).await?;
    let release = match release {
        Some(release) => release,
        None => releases::freeze(tx, app, &new.version).await?,
    };
    refuse_repeat(tx, &release, &environment, tier, &pins).await?;

    let editors = release.editors(tx, was.as_ref()).await?;
    let mut diff = widening::manifests(&was.map(|was| was.manifest).unwrap_or_default(), &manifest);
    diff.compare(
        "tier",
        baseline.as_ref().map_or(tier, |one| one.tier),
        tier,
        baseline.as_ref().is_some_and(|one| one.tier < tier),
    );
    diff.extend(pins::changes(tx, &was_pinned, &pins).await?);
    diff.notes.extend(reach.notes());
    if manifest != app.draft {
        diff.notes.push(format!(
            "Release {} is promoted as it was frozen; the draft has changed since.",
            release.version
        ));
    }

    let mut deployment = Deployment {
        id: DeploymentId(Uuid::now_v7()),
        application_id: app.id,
        release_id: release.id,
        version: release.version,
        environment: environment.clone(),
        status: DeploymentStatus::Pending,
        tier,
        observes: manifest.mode == Mode::Observe,
        pins,
        approval_id: ChangeRequestId(Uuid::nil()),
        auto_activate: new.auto_activate,
        requested_by: tx.actor.name.clone(),
        created_at: tx.now,
        approved_by: None,
        activated_at: None,
        certificate: None,
        overlap: None,
    };
    let proposal = Proposal::Deployment(changes::Target::of(&deployment));
    let draft = Draft {
        application: Some(app.id),
        editors,
        reason: input::note("reason", new.reason)?,
        environment: Some(environment.clone()),
        ..Draft::new(proposal, changes::release_subject(app.id, &environment), tier, diff)
    };
    let mut request = changes::open(tx, draft).await?;
    deployment.approval_id = request.id;
    tx.insert("deployments", &deployment).await?;
    changes::start_gate(tx, &mut request, app, &deployment, baseline.as_ref()).await?;
    Ok((request, deployment))
}

/// A version goes to an environment again only if there is something new to review.
async fn refuse_repeat(
    tx: &Tx,
    release: &Release,
    environment: &str,
    tier: Tier,
    pins: &Pins,
) -> Result<()> {
    for earlier in
        of_release(tx, release).await?.into_iter().filter(|one| one.environment == environment)
    {
        let repeats = match earlier.status {
            DeploymentStatus::Pending => true,
            DeploymentStatus::Approved => {
                changes::staleness(tx, &changes::load(tx, earlier.approval_id).await?)
                    .await?
                    .is_empty()
            }
            DeploymentStatus::Active => earlier.tier == tier && earlier.pins == *pins,
            _ => false,
        };
        if repeats {
            let message = format!(
                "Version {} is already deployed to {environment}, and is {}. To deploy the draft, give a new version.",
                release.version, earlier.status
            );
            let denial = Denial::conflict("conflict", message).with("deployment_id", earlier.id);
            return Err(denial.with("approval_id", earlier.approval_id).into());
        }
    }
    Ok(())
}
