//! Runs suites again on active releases, every `every_days`.

use remit_policy::{
    evaluation::FailureCode,
    governance::certification::DueReason,
    ids::{ApplicationId, GateId},
};
use serde::Deserialize;

use super::{Subject, gate, suites::EDITORS, versions};
use crate::{Actor, Control, ProjectId, Result, Tx, Write, certification, deployments, principals};

/// How many are started under one hold of the project's lock.
const BATCH: usize = 50;

#[derive(Deserialize)]
struct Due {
    application_id: ApplicationId,
    application: String,
    environment: String,
    suite: String,
    saved_by: String,
}

/// Starts a gate for each suite whose time has come. Two passes at once start it once.
pub async fn start_due(control: &Control, project: ProjectId) -> Result<()> {
    let all = due(&control.read(project).await?, None).await?;
    for batch in all.chunks(BATCH) {
        let mut tx = control.write(&Actor::system(project)).await?;
        let applications = batch.iter().map(|due| due.application_id).collect();
        for due in due(&tx, Some(applications)).await? {
            start(&mut tx, due).await?;
        }
        tx.commit_now().await?;
    }
    Ok(())
}

async fn due(tx: &Tx, among: Option<Vec<ApplicationId>>) -> Result<Vec<Due>> {
    let sql = "SELECT s.application_id, a.name AS application, d.environment, s.name AS suite, s.saved_by
               FROM suites s JOIN suite_versions v USING (project_id, digest)
               JOIN deployments d ON d.application_id = s.application_id AND d.status = 'active'
               JOIN applications a ON a.id = s.application_id AND a.stage IN ('active', 'deprecated')
               WHERE v.summary->>'every_days' IS NOT NULL
                 AND ($2::uuid[] IS NULL OR s.application_id = ANY ($2))
                 AND greatest(d.activated_at, (SELECT max(created_at) FROM gates
                                               WHERE deployment_id = d.id AND schedule = s.name))
                     + make_interval(hours => 24 * (v.summary->>'every_days')::integer) <= $1";
    tx.all(sql, &[&tx.now, &among]).await
}

async fn start(tx: &mut Write, due: Due) -> Result<()> {
    let Due { application_id: application, application: name, environment, suite, saved_by } = due;
    let Some(candidate) = deployments::live(tx, application, &environment).await? else {
        return Ok(());
    };
    let mut suites = versions::current(tx, application).await?;
    suites.retain(|one| one.name == suite);
    let subject = Subject { application, name, environment, candidate, baseline: None };
    let id = gate::open(tx, &subject, &suites, Some(&suite)).await?;
    let actor = principals::find(tx, &saved_by).await?.filter(|actor| !actor.disabled);
    if !actor.is_some_and(|actor| EDITORS.iter().any(|role| actor.roles.contains(role))) {
        let message = format!(
            "{saved_by}, who last saved the suite, may no longer run it. Have someone else save it."
        );
        let failure = FailureCode::GateScheduleActorRefused.because(message).in_suite(&suite);
        gate::settle(tx, id, failure.into()).await?;
    }
    Ok(())
}

/// If a schedule started this gate, makes the deployment that failed it due.
pub(super) async fn regressed(tx: &mut Write, id: GateId) -> Result<()> {
    let sql = "SELECT deployment_id FROM gates WHERE id = $1 AND schedule IS NOT NULL";
    let Some(row) = tx.query_opt(sql, &[&id]).await? else { return Ok(()) };
    certification::make_due(tx, row.get(0), DueReason::EvaluationRegressed).await
}
