//! An application's suites. Tightening one is free; loosening one is reviewed.

use jiff::Timestamp;
use remit_policy::evaluation::{MAX_SUITES, Suite, loosenings};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    SuiteChange, SuiteSummary, apply_suite_change,
    versions::{self, Version},
};
use crate::{
    Actor, Control, Denial, Error, Event, Page, Result, Role, Tx, Write,
    applications::{self, Application},
    changes::{self, ChangeRequestView},
    input::{self, Reason},
    tier_policy,
};

/// Who may save a suite, and have it run on a schedule.
pub(super) const EDITORS: &[Role] = &[Role::Developer, Role::Governance];

#[derive(Debug, Serialize, ToSchema)]
pub struct SavedSuite {
    #[serde(flatten)]
    pub record: SuiteRecord,
    #[serde(flatten)]
    pub suite: Suite,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SuiteRecord {
    pub id: Uuid,
    pub name: String,
    pub digest: String,
    pub saved_by: String,
    pub saved_at: Timestamp,
}

/// A suite to save. What a read adds to a suite is ignored, so that it can be edited and sent back.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(try_from = "Map<String, Value>")]
pub struct SuiteInput {
    #[serde(flatten)]
    pub suite: Suite,
    /// For the reviewers, if this loosens the suite.
    pub reason: Option<String>,
}

impl TryFrom<Map<String, Value>> for SuiteInput {
    type Error = Denial;

    fn try_from(mut fields: Map<String, Value>) -> Result<Self, Denial> {
        for field in ["id", "name", "digest", "saved_by", "saved_at"] {
            fields.remove(field);
        }
        let reason = Reason { reason: input::read(fields.remove("reason").unwrap_or_default())? };
        Ok(Self { suite: input::read(fields.into())?, reason: reason.optional()? })
    }
}

pub enum Change<T> {
    Applied(T),
    /// It loosens the gate, so it waits for this request.
    Proposed(Box<ChangeRequestView>),
}

pub async fn list(control: &Control, actor: &Actor, app: &str) -> Result<Page<SuiteSummary>> {
    let tx = control.read(actor.project).await?;
    let items = versions::current(&tx, applications::load(&tx, app).await?.id).await?;
    Ok(Page { items, next: None })
}

pub async fn get(control: &Control, actor: &Actor, app: &str, name: &str) -> Result<SavedSuite> {
    let tx = control.read(actor.project).await?;
    let record = record(&tx, &applications::load(&tx, app).await?, name).await?;
    Ok(SavedSuite { suite: versions::load(&tx, &record.digest).await?, record })
}

/// A suite as a gate ran it, or as a change request proposes it.
pub async fn version(control: &Control, actor: &Actor, digest: &str) -> Result<Suite> {
    versions::load(&control.read(actor.project).await?, digest).await
}

pub async fn put(
    control: &Control,
    actor: &Actor,
    app: &str,
    name: &str,
    SuiteInput { suite, reason }: SuiteInput,
) -> Result<Change<SavedSuite>> {
    let prepared = prepare(actor, name, suite).await;
    let mut tx = control.write(actor).await?;
    let result = async {
        let app = applications::concerned(&mut tx, app).await?;
        let (suite, version) = prepared?;
        if let Some(request) = change(&mut tx, &app, name, Some((&suite, version)), reason).await? {
            return Ok(Change::Proposed(request.into()));
        }
        Ok(Change::Applied(SavedSuite { record: record(&tx, &app, name).await?, suite }))
    }
    .await;
    tx.conclude(Event::new("agent.gate_suite.updated", name), result).await
}

/// Compiles every pattern and schema, which can take seconds, before the project's lock is taken.
async fn prepare(actor: &Actor, name: &str, suite: Suite) -> Result<(Suite, Version)> {
    actor.require(EDITORS)?;
    input::label("name", name)?;
    let checked = tokio::task::spawn_blocking(|| {
        suite.validate().map_err(Denial::invalid)?;
        Version::of(&suite).map(|version| (suite, version))
    });
    checked.await.map_err(|error| Error::Internal(error.to_string()))?
}

pub async fn remove(
    control: &Control,
    actor: &Actor,
    app: &str,
    name: &str,
    reason: Reason,
) -> Result<Change<SuiteRecord>> {
    let reason = reason.optional()?;
    let mut tx = control.write(actor).await?;
    let result = async {
        let app = applications::concerned(&mut tx, app).await?;
        actor.require(EDITORS)?;
        let removed = record(&tx, &app, name).await?;
        let request = change(&mut tx, &app, name, None, reason).await?;
        Ok(request.map_or(Change::Applied(removed), |request| Change::Proposed(request.into())))
    }
    .await;
    tx.conclude(Event::new("agent.gate_suite.updated", name), result).await
}

/// Applies the change, or gives the request that will.
async fn change(
    tx: &mut Write,
    app: &Application,
    name: &str,
    new: Option<(&Suite, Version)>,
    reason: Option<String>,
) -> Result<Option<ChangeRequestView>> {
    app.may_edit(&tx.actor)?;
    app.unretired()?;
    let suites = versions::current(tx, app.id).await?;
    let from = suites.iter().find(|suite| suite.name == name).map(|suite| suite.digest.clone());
    let loosenings = match &from {
        Some(digest) => {
            loosenings(&versions::load(tx, digest).await?, new.as_ref().map(|(suite, _)| *suite))
        }
        None if suites.len() < MAX_SUITES => Vec::new(),
        None => {
            let message = format!("An application has at most {MAX_SUITES} suites.");
            return Err(Denial::invalid(message).into());
        }
    };
    if let Some((_, version)) = &new {
        version.store(tx).await?;
    }
    let change = SuiteChange {
        application: app.id,
        name: name.into(),
        from,
        to: new.map(|(_, version)| version.digest),
        author: tx.actor.name.clone(),
        loosenings,
    };
    if change.loosenings.is_empty() || !tier_policy::load(tx).await?.needs_approval(app.record.tier)
    {
        return apply_suite_change(tx, &change).await.map(|()| None);
    }
    let reason = reason.unwrap_or_else(|| format!("Loosen the suite {name}."));
    changes::open_suite_change(tx, app, change, reason).await.map(Some)
}

async fn record(tx: &Tx, app: &Application, name: &str) -> Result<SuiteRecord> {
    let sql = "SELECT * FROM suites WHERE application_id = $1 AND name = $2";
    tx.first(sql, &[&app.id, &name]).await?.ok_or_else(|| {
        Denial::not_found("suite_not_found", format!("{} has no suite called {name}.", app.name))
            .into()
    })
}
