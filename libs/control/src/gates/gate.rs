//! A gate's life: started, read, and settled once.

use std::collections::BTreeMap;

use jiff::Timestamp;
use postgres_types::Json;
use remit_policy::{
    evaluation::{Failure, FailureCode, GateStatus, Run},
    evidence::replay::Report,
    ids::{ApplicationId, GateId},
    snapshot::Deployment,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    SuiteSummary, identities,
    jobs::{self, Job},
    versions,
};
use crate::{Denial, Event, Result, Tx, Write};

/// What a gate tests, copied when it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    pub application: ApplicationId,
    pub name: String,
    pub environment: String,
    pub candidate: Deployment,
    pub baseline: Option<Deployment>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Gate {
    /// Null where the tier asks for no gate.
    pub id: Option<GateId>,
    pub status: GateStatus,
    pub application_id: Option<ApplicationId>,
    pub environment: Option<String>,
    /// The candidate's.
    pub version: Option<String>,
    pub baseline_version: Option<String>,
    /// The suite whose `every_days` started it.
    pub schedule: Option<String>,
    /// As they stood when it started.
    pub suites: Vec<SuiteSummary>,
    #[serde(flatten)]
    pub outcome: Outcome,
    pub created_at: Option<Timestamp>,
    pub settled_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = GateOutcome)]
pub struct Outcome {
    pub failures: Vec<Failure>,
    pub runs: Vec<Run>,
    /// The report of each suite of kind `replay`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub replays: BTreeMap<String, Report>,
    /// It failed only because calls would now need approval, which an approver may accept.
    pub only_tightens: bool,
    pub progress: Progress,
    pub usage: Usage,
}

/// In cases.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = GateProgress)]
pub struct Progress {
    pub done: usize,
    pub total: usize,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = GateUsage)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// At the upstreams' prices, where they have any.
    pub usd: f64,
}

impl Gate {
    pub fn not_run() -> Self {
        Self {
            id: None,
            status: GateStatus::NotRun,
            application_id: None,
            environment: None,
            version: None,
            baseline_version: None,
            schedule: None,
            suites: Vec::new(),
            outcome: Outcome::default(),
            created_at: None,
            settled_at: None,
        }
    }

    pub fn only_tightens(&self) -> bool {
        self.outcome.only_tightens
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self { failures: vec![failure], ..Self::default() }
    }
}

/// Runs all of the application's suites. Without any, the gate is `not_run` at once.
pub async fn start(tx: &Tx, subject: Subject) -> Result<GateId> {
    let suites = versions::current(tx, subject.application).await?;
    open(tx, &subject, &suites, None).await
}

pub(super) async fn open(
    tx: &Tx,
    subject: &Subject,
    suites: &[SuiteSummary],
    schedule: Option<&str>,
) -> Result<GateId> {
    let (id, Subject { application, environment, candidate, baseline, .. }) =
        (GateId(Uuid::now_v7()), subject);
    let status = if suites.is_empty() { GateStatus::NotRun } else { GateStatus::Pending };
    tx.execute(
        "INSERT INTO gates (id, application_id, environment, deployment_id, version, baseline_version,
                            schedule, subject, suites, status, created_at, settled_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
        &[
            &id,
            application,
            environment,
            &candidate.id,
            &candidate.version,
            &baseline.as_ref().map(|baseline| &baseline.version),
            &schedule,
            &Json(subject),
            &Json(suites),
            &status,
            &tx.now,
            &suites.is_empty().then_some(tx.now),
        ],
    )
    .await?;
    if status == GateStatus::Pending {
        jobs::enqueue(tx, Job::Gate { project: tx.project, id }).await?;
    }
    Ok(id)
}

pub async fn state(tx: &Tx, id: GateId) -> Result<Gate> {
    #[derive(Deserialize)]
    struct Row {
        #[serde(flatten)]
        gate: Gate,
        outcome: Option<Outcome>,
    }
    let sql = "SELECT id, status, application_id, environment, version, baseline_version, schedule,
                      suites, outcome, created_at, settled_at FROM gates WHERE id = $1";
    let missing = || Denial::not_found("gate_not_found", format!("No gate has the id {id}."));
    let Row { mut gate, outcome } = tx.first(sql, &[&id]).await?.ok_or_else(missing)?;
    gate.outcome = outcome.unwrap_or_default();
    if gate.status == GateStatus::Pending {
        let sql = "SELECT count(*) FILTER (WHERE done), coalesce(sum(input_tokens), 0)::bigint,
                          coalesce(sum(output_tokens), 0)::bigint, coalesce(sum(usd), 0)
                   FROM gate_cases WHERE gate_id = $1";
        let row = tx.query_one(sql, &[&id]).await?;
        let count = |column: usize| row.get::<_, i64>(column).unsigned_abs();
        let total = gate.suites.iter().map(|suite| suite.scored_cases).sum();
        gate.outcome.progress = Progress { done: count(0) as usize, total };
        gate.outcome.usage =
            Usage { input_tokens: count(1), output_tokens: count(2), usd: row.get(3) };
    }
    Ok(gate)
}

/// Whether the application's suites are no longer those that the gate ran.
pub async fn suites_changed(tx: &Tx, id: GateId) -> Result<bool> {
    let row =
        tx.query_one("SELECT application_id, suites FROM gates WHERE id = $1", &[&id]).await?;
    let Json(ran) = row.try_get::<_, Json<Vec<SuiteSummary>>>(1)?;
    Ok(versions::current(tx, row.get(0)).await? != ran)
}

/// Stops a gate that is still running, so that no more of it is paid for.
pub async fn cancel(tx: &mut Write, id: GateId) -> Result<()> {
    let message = "Its change request was closed before it finished.";
    settle(tx, id, FailureCode::GateRunCancelled.because(message).into()).await.map(drop)
}

/// Records the outcome, and ends the gate's keys and its job. False if it was settled already.
pub(super) async fn settle(tx: &mut Write, id: GateId, outcome: Outcome) -> Result<bool> {
    jobs::remove(tx, Job::Gate { project: tx.project, id }).await?;
    let gate = state(tx, id).await?;
    if gate.status != GateStatus::Pending {
        return Ok(false);
    }
    identities::withdraw(tx, id).await?;
    let outcome = Outcome { progress: gate.outcome.progress, usage: gate.outcome.usage, ..outcome };
    let status = if outcome.failures.is_empty() { GateStatus::Passed } else { GateStatus::Failed };
    let sql =
        "UPDATE gates SET status = $2, outcome = $3, settled_at = $4, keys = '[]' WHERE id = $1";
    tx.execute(sql, &[&id, &status, &Json(&outcome), &tx.now]).await?;
    let failures: Vec<_> = outcome.failures.iter().map(|failure| failure.code).collect();
    let detail = json!({
        "status": status,
        "environment": gate.environment,
        "version": gate.version,
        "failures": failures,
        "runs": outcome.runs,
    });
    let event = Event::new("agent.gate.settled", id).application(gate.application_id);
    tx.audit(event.detail(detail)).await.map(|()| true)
}
