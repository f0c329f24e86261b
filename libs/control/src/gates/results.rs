//! Reading gates, and each case's replies.

use std::collections::{BTreeMap, HashSet, btree_map::Entry};

use postgres_types::Json;
use remit_policy::{
    evaluation::{Case, FailureCode, Trials},
    ids::GateId,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Gate, SuiteSummary, execution::stored_trials, junit, state, versions};
use crate::{Actor, Control, Denial, Page, Paging, Result, Tx, applications};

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
        let cases = cases_of(&tx, ran, &mut suites).await?;
        let (case, Json(trials)) = (cases[position as usize].clone(), row.try_get(3)?);
        items.push(CaseResult { suite, position, case, passed: row.get(2), trials });
    }
    Ok(paging.page(items, |last| format!("{}:{}", last.position, last.suite)))
}

/// The first of the cases that a gate's failures name. Those that the candidate broke come first.
pub async fn at_fault(
    control: &Control,
    actor: &Actor,
    gate: &Gate,
    limit: usize,
) -> Result<Vec<CaseResult>> {
    let tx = control.read(actor.project).await?;
    let mut failures = Vec::from_iter(&gate.outcome.failures);
    failures.sort_by_key(|failure| {
        !matches!(failure.code, FailureCode::GateRegression | FailureCode::GateScoreRegressed)
    });
    let (mut seen, mut suites, mut found) = (HashSet::new(), BTreeMap::new(), Vec::new());
    // A replay's failures name runs, which are no cases of a suite.
    let scored = |name| gate.suites.iter().find(|ran| ran.name == name && ran.scored_cases > 0);
    let named: Vec<_> = (failures.into_iter())
        .filter_map(|failure| Some((scored(failure.suite.as_deref()?)?, &failure.cases)))
        .flat_map(|(ran, ids)| ids.iter().map(move |id| (ran, id)))
        .filter(|&(ran, id)| seen.insert((&ran.name, id)))
        .take(limit)
        .collect();
    for (ran, id) in named {
        let cases = cases_of(&tx, ran, &mut suites).await?;
        let Some((position, case)) = (0_i32..).zip(cases).find(|(_, case)| case.id == *id) else {
            continue;
        };
        let sql =
            "SELECT passed, trials FROM gate_cases WHERE (gate_id, suite, position) = ($1, $2, $3)";
        if let Some(row) = tx.query_opt(sql, &[&gate.id, &ran.name, &position]).await? {
            let (suite, case, Json(trials)) = (ran.name.clone(), case.clone(), row.try_get(1)?);
            found.push(CaseResult { suite, position, case, passed: row.get(0), trials });
        }
    }
    Ok(found)
}

/// A suite's cases, which are loaded only once into `loaded`.
async fn cases_of<'a>(
    tx: &Tx,
    ran: &SuiteSummary,
    loaded: &'a mut BTreeMap<String, Vec<Case>>,
) -> Result<&'a [Case]> {
    Ok(match loaded.entry(ran.name.clone()) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(unknown) => unknown.insert(versions::load(tx, &ran.digest).await?.cases),
    })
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
