//! The two ways in which a deployment becomes the active one: activation and rollback.

use remit_policy::{
    governance::{
        certification::{Certificate, Certification},
        lifecycle::Stage,
    },
    pins::Pins,
};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::{
    Changeover, Deployment, DeploymentStatus, DeploymentView, InEnvironment, active, load,
    of_release, set_status, view,
};
use crate::{
    Actor, Control, Denial, Event, Result, Role, Tx, Write,
    applications::{self, Application},
    certification,
    changes::{self, ChangeRequest},
    lifecycle, pins, releases, tier_policy,
};

const ACTIVATE: &str = "application.deployment.activate";
const ROLL_BACK: &str = "application_release.rolled_back";

/// What a deployment's final approval does.
pub(crate) async fn approve(
    tx: &mut Write,
    request: &mut ChangeRequest,
    mut deployment: Deployment,
) -> Result<()> {
    let mut app = applications::by_id(tx, deployment.application_id).await?;
    let policy = tier_policy::load(tx).await?;
    deployment.status = DeploymentStatus::Approved;
    deployment.approved_by = Some(tx.actor.name.clone());
    deployment.certificate =
        Some(Certificate::new(tx.now, &policy, deployment.tier, deployment.observes));
    tx.update("deployments", &deployment).await?;
    lifecycle::advance(tx, &mut app, Stage::Approved, request).await?;
    if deployment.auto_activate {
        go_live(tx, &mut app, request, deployment).await?;
    }
    Ok(())
}

pub async fn activate(
    control: &Control,
    actor: &Actor,
    application: &str,
    id: &str,
) -> Result<DeploymentView> {
    let tx = control.read(actor.project).await?;
    let deployment = load(&tx, &applications::load(&tx, application).await?, id).await?;
    if deployment.status == DeploymentStatus::Approved && actor.require(Role::AUTHORS).is_ok() {
        relist(control, tx, &deployment.environment, &deployment.pins).await?;
    } else {
        drop(tx);
    }
    let mut tx = control.write(actor).await?;
    let result = async {
        let mut app = applications::concerned(&mut tx, application).await?;
        actor.require(Role::AUTHORS)?;
        app.unretired()?;
        let deployment = load(&tx, &app, id).await?;
        releases::by_id(&tx, deployment.release_id).await?.unwithdrawn()?;
        let mut request = changes::load(&tx, deployment.approval_id).await?;
        let status = deployment.status;
        match status {
            DeploymentStatus::Approved => {}
            DeploymentStatus::Active | DeploymentStatus::Retired => {
                let message = format!("The deployment has been activated, and is {status}. To return to a release, roll back.");
                return Err(Denial::conflict("conflict", message).into());
            }
            _ => {
                let message = format!("The deployment is {status}, not approved. See change request {}.", request.id);
                return Err(Denial::conflict("approval_required", message).with("approval_id", request.id).into());
            }
        }
        changes::check(&tx, &request).await?;
        within_certification(&tx, &app, &deployment).await?;
        let id = deployment.id;
        go_live(&mut tx, &mut app, &mut request, deployment).await?;
        view(&tx, id).await
    }
    .await;
    tx.conclude(Event::new(ACTIVATE, id), result).await
}

/// Ends the read, and has sidecars list what is pinned, so that drift is judged on the present.
async fn relist(control: &Control, tx: Tx, environment: &str, pins: &Pins) -> Result<()> {
    let (project, upstreams) = (tx.project, pins::upstreams_of(&tx, environment, pins).await?);
    drop(tx);
    pins::try_list(control, project, &upstreams).await;
    Ok(())
}

async fn within_certification(tx: &Tx, app: &Application, deployment: &Deployment) -> Result<()> {
    let policy = tier_policy::load(tx).await?;
    let state = deployment.certificate.clone().map(|mut certificate| {
        certificate.set_terms(
            &policy,
            policy.tier_in(&deployment.environment, app.record.tier),
            deployment.observes,
        );
        certificate.state(tx.now)
    });
    if matches!(state, Some(Certification::Certified | Certification::Due)) {
        return Ok(());
    }
    let message = format!(
        "The certification of release {} has lapsed. Deploy it again, for a new review.",
        deployment.version
    );
    Err(Denial::conflict("agent_certification_lapsed", message).into())
}

async fn go_live(
    tx: &mut Write,
    app: &mut Application,
    request: &mut ChangeRequest,
    deployment: Deployment,
) -> Result<()> {
    lifecycle::advance(tx, app, Stage::Active, request).await?;
    changes::mark_published(tx, request).await?;
    let Deployment { version, environment, approved_by, approval_id, .. } = &deployment;
    let detail = json!({"version": version, "environment": environment, "approved_by": approved_by, "approval_id": approval_id});
    tx.audit(Event::new(ACTIVATE, deployment.id).application(app.id).detail(detail)).await?;
    switch_to(tx, app, deployment).await
}

async fn switch_to(tx: &mut Write, app: &Application, mut deployment: Deployment) -> Result<()> {
    deployment.overlap = None;
    if let Some(previous) = active(tx, app.id, &deployment.environment).await? {
        changes::withdraw_for(tx, &previous, Some("Another release became active.".into())).await?;
        set_status(tx, previous.id, DeploymentStatus::Retired).await?;
        let until = tx.now + releases::by_id(tx, deployment.release_id).await?.manifest.overlap();
        let changeover = Changeover { release_id: previous.release_id, until };
        deployment.overlap = if previous.release_id == deployment.release_id {
            previous.overlap
        } else {
            Some(changeover)
        };
    }
    (deployment.status, deployment.activated_at) = (DeploymentStatus::Active, Some(tx.now));
    tx.update("deployments", &deployment).await?;
    certification::reconcile(tx, app).await
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Rollback {
    /// The deployment that was active.
    pub from: DeploymentView,
    /// The deployment that is active now.
    pub to: DeploymentView,
}

/// Makes a release that was once active in an environment active there again, with no new review.
pub async fn roll_back(
    control: &Control,
    actor: &Actor,
    application: &str,
    version: &str,
    body: InEnvironment,
) -> Result<Rollback> {
    let tx = control.read(actor.project).await?;
    let app = applications::load(&tx, application).await?;
    match rollback_target(&tx, actor, &app, version, &body).await {
        Ok((_, to)) => relist(control, tx, &to.environment, &to.pins).await?,
        Err(_) => drop(tx),
    }
    let mut tx = control.write(actor).await?;
    let result = async {
        let app = applications::concerned(&mut tx, application).await?;
        let (from, to) = rollback_target(&tx, actor, &app, version, &body).await?;
        let drift = pins::drift(&tx, &to.environment, &to.pins).await?;
        if !drift.is_empty() {
            let message = format!(
                "Since release {version} was approved, {}. Deploy it again, for a new review.",
                drift.join("; ")
            );
            return Err(Denial::conflict("release_toolkit_drifted", message)
                .with("drift", drift)
                .into());
        }
        let detail = json!({"environment": to.environment, "from": from.version, "to": to.version});
        tx.audit(
            Event::new(ROLL_BACK, to.release_id)
                .application(app.id)
                .reason(body.reason()?)
                .detail(detail),
        )
        .await?;
        let id = to.id;
        switch_to(&mut tx, &app, to).await?;
        Ok(Rollback { from: view(&tx, from.id).await?, to: view(&tx, id).await? })
    }
    .await;
    tx.conclude(Event::new(ROLL_BACK, version), result).await
}

/// The active deployment, and the one that would take its place.
async fn rollback_target(
    tx: &Tx,
    actor: &Actor,
    app: &Application,
    version: &str,
    body: &InEnvironment,
) -> Result<(Deployment, Deployment)> {
    actor.require(Role::MAINTAINERS)?;
    body.reason()?;
    let release = releases::load(tx, app, version).await?;
    release.unwithdrawn()?;
    let current = body.active(tx, app).await?;
    if current.release_id == release.id {
        let message = format!("Release {version} is already active in {}.", current.environment);
        return Err(Denial::conflict("release_already_published", message).into());
    }
    let policy = tier_policy::load(tx).await?;
    let tier = policy.tier_in(&current.environment, app.record.tier);
    let needs_review = |why: String| {
        Err(Denial::conflict(
            "change_request_required",
            format!("{why} Deploy the version instead."),
        )
        .into())
    };
    let was_active =
        |one: &Deployment| one.environment == current.environment && one.activated_at.is_some();
    let Some(target) = of_release(tx, &release).await?.into_iter().find(was_active) else {
        return needs_review(format!(
            "Release {version} has never been active in {}.",
            current.environment
        ));
    };
    if target.status == DeploymentStatus::Withdrawn {
        let message = format!("Release {version} was withdrawn from {}.", current.environment);
        return Err(Denial::conflict("release_withdrawn", message).into());
    }
    if policy.needs_approval(tier.max(target.tier)) && !actor.has(Role::Governance) {
        return needs_review("At this tier a rollback needs the governance role.".into());
    }
    if target.tier < tier {
        return needs_review(format!(
            "Release {version} was approved at {}, and the tier is now {tier}.",
            target.tier
        ));
    }
    within_certification(tx, app, &target).await?;
    Ok((current, target))
}
