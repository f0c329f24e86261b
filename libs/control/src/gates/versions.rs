//! A suite's contents, kept by digest, and the step that makes one of them current.

use postgres_types::Json;
use remit_policy::{
    digest::Digest,
    evaluation::{Criterion, Suite, SuiteKind},
    ids::ApplicationId,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{Denial, Event, Result, Tx, Write};

/// A suite without its cases.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SuiteSummary {
    pub name: String,
    /// Read the whole suite at `/v1/suite-versions/{digest}`.
    pub digest: String,
    pub kind: SuiteKind,
    pub scored_cases: usize,
    pub criteria: Vec<Criterion>,
    pub regression: bool,
    pub every_days: Option<u16>,
}

/// A suite going from one version to another. `None` is no suite.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SuiteChange {
    pub application: ApplicationId,
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
    pub author: String,
    pub loosenings: Vec<String>,
}

/// A suite, ready to store. Making one takes long enough to do before taking the project's lock.
pub(super) struct Version {
    pub digest: String,
    summary: serde_json::Value,
    definition: String,
}

impl Version {
    pub fn of(suite: &Suite) -> Result<Self> {
        let definition = serde_json::to_string(suite)?;
        let digest = Digest::of(&definition).to_string();
        let summary = serde_json::json!({
            "digest": digest,
            "kind": suite.kind,
            "scored_cases": suite.cases.iter().filter(|case| case.is_scored()).count(),
            "criteria": suite.criteria,
            "regression": suite.regression,
            "every_days": suite.every_days,
        });
        Ok(Self { digest, summary, definition })
    }

    pub async fn store(&self, tx: &Tx) -> Result<()> {
        let sql = "INSERT INTO suite_versions (digest, summary, definition)
                   VALUES ($1, $2, $3::text::json) ON CONFLICT DO NOTHING";
        tx.execute(sql, &[&self.digest, &self.summary, &self.definition]).await.map(drop)
    }
}

pub(super) async fn load(tx: &Tx, digest: &str) -> Result<Suite> {
    let sql = "SELECT definition FROM suite_versions WHERE digest = $1";
    let missing =
        || Denial::not_found("suite_not_found", format!("No suite has the digest {digest}."));
    let row = tx.query_opt(sql, &[&digest]).await?.ok_or_else(missing)?;
    Ok(row.try_get::<_, Json<Suite>>(0)?.0)
}

/// An application's suites, by name.
pub(super) async fn current(tx: &Tx, application: ApplicationId) -> Result<Vec<SuiteSummary>> {
    let sql = "SELECT summary || jsonb_build_object('name', name)
               FROM suites JOIN suite_versions USING (project_id, digest)
               WHERE application_id = $1 ORDER BY name";
    let rows = tx.query(sql, &[&application]).await?;
    rows.iter().map(|row| Ok(row.try_get::<_, Json<_>>(0)?.0)).collect()
}

impl SuiteChange {
    /// The digest that its suite has now.
    pub(crate) async fn present(&self, tx: &Tx) -> Result<Option<String>> {
        let suites = current(tx, self.application).await?;
        Ok(suites.into_iter().find(|suite| suite.name == self.name).map(|suite| suite.digest))
    }
}

pub async fn apply_suite_change(tx: &mut Write, change: &SuiteChange) -> Result<()> {
    let SuiteChange { application, name, to, author, .. } = change;
    if let Some(digest) = to {
        let sql = "INSERT INTO suites (id, application_id, name, digest, saved_by, saved_at)
                   VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (application_id, name)
                   DO UPDATE SET digest = $4, saved_by = $5, saved_at = $6";
        tx.execute(sql, &[&Uuid::now_v7(), application, name, digest, author, &tx.now]).await?;
    } else {
        let sql = "DELETE FROM suites WHERE application_id = $1 AND name = $2";
        tx.execute(sql, &[application, name]).await?;
    }
    let event = Event::new("agent.gate_suite.updated", name).application(*application);
    tx.audit(event.detail(change)).await
}
