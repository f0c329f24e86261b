//! Reading gates, and each case's replies.

use std::collections::{BTreeMap, btree_map::Entry};

use postgres_types::Json;
use remit_policy::{
    evaluation::{Case, Trials},
    ids::GateId,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Gate, execution::stored_trials, junit, state, versions};
use crate::{Actor, Control, Denial, Page, Paging, Result, applications};

/// A case, with what each release replied.
#[derive(Debug, Serialize, ToSchema)]
pub struct CaseResult {
    pub suite: String,
    #[serde(skip)]
    position: i32,
    #[serde(flatten)]
    pub case: Case,
    /// Whether the candidate passed its first trial.
    pub passed: bool,
    #[serde(flatten)]
    pub trials: Trials,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct CaseFilter {
    pub suite: Option<String>,
    /// Only the cases that the candidate passed, or only the others.
    pub passed: Option<bool>,
}

pub async fn get(control: &Control, actor: &Actor, id: GateId) -> Result<Gate> {
    state(&control.read(actor.project).await?, id).await
}

/// Newest first.
pub async fn list(
    control: &Control,
    actor: &Actor,
    app: &str,
    paging: &Paging,
) -> Result<Page<Gate>> {
    let tx = control.read(actor.project).await?;
    let app = applications::load(&tx, app).await?;
    let sql = "SELECT id FROM gates WHERE application_id = $1 AND ($2::uuid IS NULL OR id < $2)
               ORDER BY id DESC LIMIT $3";
    let rows = tx.query(sql, &[&app.id, &paging.after::<GateId>()?, &paging.fetch()?]).await?;
    let ids = paging.page(rows.iter().map(|row| row.get(0)).collect(), |id: &GateId| *id);
    let mut items = Vec::new();
    for id in ids.items {
        items.push(state(&tx, id).await?);
    }
    Ok(Page { items, next: ids.next })
}

pub async fn cases(
    control: &Control,
    actor: &Actor,
    id: GateId,
    filter: &CaseFilter,
    paging: &Paging,
) -> Result<Page<CaseResult>> {
    let tx = control.read(actor.project).await?;
    let gate = state(&tx, id).await?;
    let after = paging.after.as_deref().unwrap_or("-1:").split_once(':');
    let (position, suite) = after
        .and_then(|(position, suite)| Some((position.parse::<i32>().ok()?, suite)))
        .ok_or_else(|| Denial::invalid("after: pass the `next` of the page before"))?;
    let sql = "SELECT suite, position, passed, trials FROM gate_cases
               WHERE gate_id = $1 AND (suite, position) > ($2, $3) AND done
                 AND suite = coalesce($4, suite) AND passed = coalesce($5, passed)
               ORDER BY suite, position LIMIT $6";
    let fetch = paging.fetch()?;
    let rows =
        tx.query(sql, &[&id, &suite, &position, &filter.suite, &filter.passed, &fetch]).await?;
    let (mut suites, mut items) = (BTreeMap::new(), Vec::new());
    for row in rows {
        let (suite, position): (String, i32) = (row.get(0), row.get(1));
        let Some(ran) = gate.suites.iter().find(|ran| ran.name == suite) else { continue };
        let cases = match suites.entry(&ran.name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(versions::load(&tx, &ran.digest).await?.cases),
        };
        let (case, Json(trials)) = (cases[position as usize].clone(), row.try_get(3)?);
        items.push(CaseResult { suite, position, case, passed: row.get(2), trials });
    }
    Ok(paging.page(items, |last| format!("{}:{}", last.position, last.suite)))
}

/// The gate as JUnit XML.
pub async fn junit(control: &Control, actor: &Actor, id: GateId) -> Result<String> {
    let tx = control.read(actor.project).await?;
    let gate = state(&tx, id).await?;
    let mut report = junit::Report::of(&gate);
    for ran in &gate.suites {
        let suite = versions::load(&tx, &ran.digest).await?;
        report.add(&ran.name, &suite, &stored_trials(&tx, id, &ran.name, &suite).await?);
    }
    report.finish()
}
