//! Recertification: a new review of the release that is active.

use remit_policy::{
    governance::{
        certification::{Certificate, DueReason},
        diff::Diff,
        drift, widening,
    },
    ids::DeploymentId,
    manifest::Manifest,
    pins::Pins,
    tier::Tier,
};

use super::reconcile;
use crate::{
    Actor, Control, Error, Event, Result, Role, Tx, Write,
    applications::{self, Application},
    changes::{self, ChangeRequest, ChangeRequestView, Draft, Proposal, Target},
    deployments::{self, Deployment, InEnvironment},
    pins::{self, Reach},
    releases, tier_policy,
};

/// Opens a review of the active release as it stands, with its pins resolved again.
pub async fn request_recertification(
    control: &Control,
    actor: &Actor,
    application: &str,
    body: InEnvironment,
) -> Result<ChangeRequestView> {
    let tx = control.read(actor.project).await?;
    let app = applications::load(&tx, application).await?;
    let mut upstreams = Vec::new();
    if let (Ok(()), Ok(live)) = (actor.require(Role::MAINTAINERS), body.active(&tx, &app).await) {
        let manifest = releases::by_id(&tx, live.release_id).await?.manifest;
        upstreams = Reach::load(&tx, &manifest, &live.environment, Tier::Critical).await?.within;
    }
    drop(tx);
    pins::try_list(control, actor.project, &upstreams).await;

    let mut tx = control.write(actor).await?;
    let result = async {
        let app = applications::concerned(&mut tx, application).await?;
        actor.require(Role::MAINTAINERS)?;
        let (reason, live) = (body.reason()?, body.active(&tx, &app).await?);
        let request = open(&mut tx, &app, live, reason).await?;
        changes::view(&tx, request).await
    }
    .await;
    tx.conclude(Event::new("agent.change.submitted", application), result).await
}

async fn open(
    tx: &mut Write,
    app: &Application,
    live: Deployment,
    reason: Option<String>,
) -> Result<ChangeRequest> {
    let tier = tier_policy::load(tx).await?.tier_in(&live.environment, app.record.tier);
    let release = releases::by_id(tx, live.release_id).await?;
    let pins = repin(tx, &live, &release.manifest, tier).await?;
    let mut candidate = Deployment { overlap: None, certificate: None, ..live.clone() };
    if let Some(pins) = &pins {
        (candidate.tier, candidate.pins) = (tier, pins.clone());
    }
    let (mut diff, mut editors, mut reviewed) = (Diff::default(), Vec::new(), live.pins.clone());
    // At a higher tier than it had, all of the release is new, and its writers cannot judge it.
    if live.tier < candidate.tier {
        diff = widening::manifests(&Manifest::default(), &release.manifest);
        diff.compare("tier", live.tier, tier, true);
        editors = release.editors(tx, None).await?;
        reviewed.clear();
    }
    diff.extend(pins::changes(tx, &reviewed, &candidate.pins).await?);
    let proposal = Proposal::Recertification { target: Target::of(&live), pins };
    let subject = changes::release_subject(app.id, &live.environment);
    let draft = Draft {
        application: Some(app.id),
        environment: Some(live.environment),
        editors,
        reason,
        ..Draft::new(proposal, subject, tier, diff)
    };
    let mut request = changes::open(tx, draft).await?;
    changes::start_gate(tx, &mut request, app, &candidate, None).await?;
    Ok(request)
}

/// The old pins stay if the review is at a lower tier than they had, or a server cannot be listed.
async fn repin(
    tx: &Tx,
    live: &Deployment,
    manifest: &Manifest,
    tier: Tier,
) -> Result<Option<Pins>> {
    if tier < live.tier {
        return Ok(None);
    }
    let reach = Reach::load(tx, manifest, &live.environment, tier).await?;
    match reach.pin(tx, manifest, &Pins::new()).await {
        Err(Error::Denied(_)) => Ok(None),
        pins => pins.map(Some),
    }
}

/// What a recertification's final approval does.
pub(crate) async fn recertify(
    tx: &mut Write,
    id: DeploymentId,
    tier: Tier,
    pins: Option<Pins>,
) -> Result<()> {
    let mut deployment = deployments::by_id(tx, id).await?;
    if let Some(mut pins) = pins {
        // Planned changes stay accepted, unless their review may have been at a lower tier.
        for (name, pin) in pins.iter_mut().filter(|_| deployment.tier == tier) {
            deployment
                .pins
                .get(name)
                .into_iter()
                .for_each(|previous| drift::inherit(pin, previous));
        }
        (deployment.tier, deployment.pins) = (tier, pins);
    }
    let mut certificate =
        Certificate::new(tx.now, &tier_policy::load(tx).await?, tier, deployment.observes);
    if !pins::drift(tx, &deployment.environment, &deployment.pins).await?.is_empty() {
        certificate.marks.insert(DueReason::ReleaseToolkitDrifted);
    }
    deployment.certificate = Some(certificate);
    tx.update("deployments", &deployment).await?;
    let app = applications::by_id(tx, deployment.application_id).await?;
    reconcile(tx, &app).await
}

/// The review that a deployment's certificate rests on: its last recertification, or else its own.
pub(crate) async fn latest_review(tx: &Tx, deployment: &Deployment) -> Result<ChangeRequest> {
    let sql = "SELECT * FROM change_requests
               WHERE application_id = $1 AND state = 'approved' AND kind = 'recertification'
                 AND (proposal #>> '{recertification,target,deployment_id}')::uuid = $2
               ORDER BY id DESC LIMIT 1";
    match tx.first(sql, &[&deployment.application_id, &deployment.id]).await? {
        Some(request) => Ok(request),
        None => changes::load(tx, deployment.approval_id).await,
    }
}
