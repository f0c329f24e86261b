//! Keeping each active deployment's certificate true: its deadline, and the marks that make it due.

mod renewal;

use std::collections::BTreeSet;

use remit_policy::{
    governance::{
        certification::{Certificate, Certification, DueReason, WINDOW},
        drift,
    },
    ids::{ApplicationId, DeploymentId},
};
use serde_json::json;

pub use self::renewal::request_recertification;
pub(crate) use self::renewal::{latest_review, recertify};
use crate::{
    Actor, Control, Denial, Event, ProjectId, Result, Role, Write,
    applications::{self, Application, ApplicationView},
    catalogs,
    deployments::{self, Deployment, DeploymentStatus, InEnvironment},
    input::Reason,
    pins, tier_policy, upstreams,
    webhooks::events::{EventType, announce},
};

/// Applications in one transaction of a sweep, so that a hold never waits long for the lock.
const BATCH: usize = 50;

/// Brings an application's certificates up to date, and tells sidecars what it may now do.
pub(crate) async fn reconcile(tx: &mut Write, app: &Application) -> Result<()> {
    let policy = tier_policy::load(tx).await?;
    for mut deployment in deployments::all_active(tx, app.id).await? {
        let (tier, observes) =
            (policy.tier_in(&deployment.environment, app.record.tier), deployment.observes);
        amend(tx, &mut deployment, None, |certificate| {
            certificate.set_terms(&policy, tier, observes)
        })
        .await?;
    }
    for environment in &app.record.environments {
        deployments::publish(tx, &policy, app, environment).await?;
    }
    Ok(())
}

/// Changes a certificate, and audits the state that it is then in, if that is news.
async fn amend(
    tx: &mut Write,
    deployment: &mut Deployment,
    note: Option<String>,
    change: impl FnOnce(&mut Certificate),
) -> Result<()> {
    let Some(certificate) = &mut deployment.certificate else { return Ok(()) };
    let before = certificate.clone();
    change(certificate);
    let state = certificate.state(tx.now);
    let is_news = state != certificate.announced || !certificate.marks.is_subset(&before.marks);
    certificate.announced = state;
    if *certificate != before {
        tx.execute(
            "UPDATE deployments SET certificate = $2 WHERE id = $1",
            &[&deployment.id, &json!(certificate)],
        )
        .await?;
    }
    let actions: &[_] = match state {
        _ if !is_news => &[],
        Certification::Uncertified | Certification::Certified => &["agent.certification.certified"],
        Certification::Due => &["agent.certification.due"],
        Certification::Lapsed => &["agent.certification.lapsed"],
        Certification::Suspended if before.announced >= Certification::Lapsed => {
            &["agent.certification.suspended"]
        }
        Certification::Suspended => {
            &["agent.certification.lapsed", "agent.certification.suspended"]
        }
    };
    let reasons = certificate.due_reasons(tx.now);
    let mut codes: Vec<_> = reasons.iter().map(DueReason::to_string).collect();
    if before.announced > Certification::Certified
        && certificate.recertify_by.is_none()
        && before.recertify_by.is_some()
    {
        codes.push("tier_without_cadence".into());
    }
    let detail = json!({
        "environment": deployment.environment, "version": deployment.version,
        "recertify_by": certificate.recertify_by, "reasons": codes, "note": note,
    });
    for &action in actions {
        let reason = (!codes.is_empty()).then(|| codes.join(", "));
        tx.audit(
            Event::new(action, deployment.id)
                .application(deployment.application_id)
                .reason(reason)
                .detail(&detail),
        )
        .await?;
    }
    Ok(())
}

/// After a change of tier. One that has no cadence also forgives whatever made a certificate due.
pub(crate) async fn follow_tier(tx: &mut Write, app: &Application) -> Result<()> {
    let policy = tier_policy::load(tx).await?;
    for mut deployment in deployments::all_active(tx, app.id).await? {
        // Time may have moved it since the last sweep, and the log should show that first.
        amend(tx, &mut deployment, None, |_| {}).await?;
        let (tier, observes) =
            (policy.tier_in(&deployment.environment, app.record.tier), deployment.observes);
        amend(tx, &mut deployment, None, |certificate| {
            let had_deadline = certificate.recertify_by.is_some();
            certificate.set_terms(&policy, tier, observes);
            if had_deadline && certificate.recertify_by.is_none() {
                certificate.marks.clear();
            }
        })
        .await?;
    }
    reconcile(tx, app).await
}

/// Records what time or a new policy has done to a project's certificates. Safe to run at any time.
pub async fn sweep(control: &Control, project: ProjectId) -> Result<()> {
    let sql = "SELECT DISTINCT application_id FROM deployments,
                   LATERAL (SELECT (certificate ->> 'recertify_by')::timestamptz, certificate ->> 'announced') c (deadline, announced)
               WHERE status = 'active' AND (certificate ->> 'policy' <> $1
                   OR (deadline <= $2 AND announced IN ('certified', 'due')) OR (deadline < $3 AND announced = 'certified'))";
    let tx = control.read(project).await?;
    let terms = tier_policy::load(&tx).await?.terms_digest();
    let rows = tx.query(sql, &[&terms.to_string(), &tx.now, &(tx.now + WINDOW)]).await?;
    drop(tx);
    for batch in rows.chunks(BATCH) {
        let mut tx = control.write(&Actor::system(project)).await?;
        let ids: Vec<ApplicationId> = batch.iter().map(|row| row.get(0)).collect();
        let sql = "SELECT * FROM deployments WHERE application_id = ANY ($1) AND status = 'active'";
        let mut outdated = BTreeSet::new();
        for mut deployment in tx.all::<Deployment>(sql, &[&ids]).await? {
            // Sidecars know each deadline, so time alone changes nothing that they hold.
            if deployment.certificate.as_ref().is_some_and(|one| one.policy == terms) {
                amend(&mut tx, &mut deployment, None, |_| {}).await?;
            } else {
                outdated.insert(deployment.application_id);
            }
        }
        for id in outdated {
            let app = applications::by_id(&tx, id).await?;
            reconcile(&mut tx, &app).await?;
        }
        tx.commit().await?;
    }
    Ok(())
}

/// Makes a deployment due, if it is still the active one.
pub async fn make_due(tx: &mut Write, id: DeploymentId, reason: DueReason) -> Result<()> {
    let mut deployment = deployments::by_id(tx, id).await?;
    if deployment.status != DeploymentStatus::Active {
        return Ok(());
    }
    amend(tx, &mut deployment, None, |certificate| certificate.marks.extend([reason])).await
}

/// Makes due each active deployment whose pin on this upstream no longer holds.
pub(crate) async fn mark_drift(tx: &mut Write, environment: &str, name: &str) -> Result<()> {
    let upstream = upstreams::in_environment(tx, environment, name).await?;
    let catalog = match &upstream {
        Some(upstream) => catalogs::current(tx, upstream).await?,
        None => None,
    };
    for mut deployment in deployments::pinning(tx, name, environment, &["active"]).await? {
        let drifted =
            drift::drift(name, &deployment.pins[name], upstream.as_ref(), catalog.as_ref());
        if !drifted.is_empty() {
            let (note, mut is_news) = (drifted.join("; "), false);
            let mark = |certificate: &mut Certificate| {
                is_news = certificate.marks.insert(DueReason::ReleaseToolkitDrifted);
            };
            amend(tx, &mut deployment, Some(note.clone()), mark).await?;
            if is_news {
                let Deployment { id, application_id, version, .. } = deployment;
                let data = json!({
                    "id": id, "environment": environment, "version": version, "upstream": name, "note": note,
                });
                announce(tx, EventType::ReleaseDrifted, Some(application_id), data).await?;
            }
        }
    }
    Ok(())
}

/// Stores pins that gained successors. If nothing differs from them any more, that drift is over.
pub(crate) async fn repinned(tx: &mut Write, mut deployment: Deployment) -> Result<()> {
    tx.update("deployments", &json!({"id": deployment.id, "pins": deployment.pins})).await?;
    if deployment.status != DeploymentStatus::Active {
        return Ok(());
    }
    let drifted = DueReason::ReleaseToolkitDrifted;
    let marked = deployment
        .certificate
        .as_ref()
        .is_some_and(|certificate| certificate.marks.contains(&drifted));
    if marked && pins::drift(tx, &deployment.environment, &deployment.pins).await?.is_empty() {
        amend(tx, &mut deployment, None, |certificate| {
            certificate.marks.retain(|&mark| mark != drifted)
        })
        .await?;
    }
    let (policy, app) =
        (tier_policy::load(tx).await?, applications::by_id(tx, deployment.application_id).await?);
    deployments::publish(tx, &policy, &app, &deployment.environment).await
}

/// Marks due the application's certified deployments: in one environment, or in all.
pub async fn mark_due(
    control: &Control,
    actor: &Actor,
    application: &str,
    body: InEnvironment,
) -> Result<ApplicationView> {
    let mut tx = control.write(actor).await?;
    let result = async {
        let app = applications::concerned(&mut tx, application).await?;
        actor.require(&[Role::Operator, Role::Governance])?;
        let reason = Reason { reason: body.reason }.required()?;
        let only = body.environment.as_deref().map(|one| app.environment(Some(one))).transpose()?;
        let mut live = deployments::all_active(&tx, app.id).await?;
        live.retain(|one| only.as_ref().is_none_or(|only| *only == one.environment));
        live.retain(|one| {
            one.certificate.as_ref().is_some_and(|it| it.state(tx.now) == Certification::Certified)
        });
        if live.is_empty() {
            return Err(Denial::conflict(
                "agent_not_certified",
                "Only a certified application can be marked due.",
            )
            .into());
        }
        for deployment in &mut live {
            amend(&mut tx, deployment, Some(reason.clone()), |certificate| {
                certificate.marks.extend([DueReason::ExternalMark])
            })
            .await?;
        }
        applications::view(&tx, app).await
    }
    .await;
    tx.conclude(Event::new("agent.certification.due", application), result).await
}
