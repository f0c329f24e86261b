//! Loading a sample of recorded runs, and replaying it against a candidate.

use std::{collections::BTreeMap, pin::pin, sync::Arc};

use futures_util::TryStreamExt;
use remit_policy::{
    evidence::{
        replay::{Recorded, Replay, Report, Step},
        sample::{Population, Shape},
    },
    ids::ApplicationId,
    snapshot::{Agent, AgentId, Deployment, Scopes},
};
use uuid::Uuid;

use crate::{
    Params, Result, Tx, applications, keys,
    ledger::{calls::word, runs},
    upstreams,
};

/// Replays `size` of an application's runs in an environment.
pub async fn against(
    tx: &Tx,
    application: ApplicationId,
    environment: &str,
    candidate: &Deployment,
    size: usize,
) -> Result<Report> {
    let population = population(tx, application, environment, size).await?;
    let recorded_runs = population.runs();
    let (mut sample, mut upstreams) = (Vec::new(), BTreeMap::new());
    let picked = population.sample(candidate.manifest.limits.calls_per_run);
    for (id, stratum) in picked.runs {
        let Some(run) = runs::find(tx, id).await? else { continue };
        let steps = steps(tx, &run).await?;
        for Step { upstream, .. } in &steps {
            if !upstreams.contains_key(upstream) {
                let found = upstreams::in_environment(tx, environment, upstream).await?;
                upstreams.extend(found.map(|found| (upstream.clone(), Arc::new(found).into())));
            }
        }
        let (named, calls) = (run.name.is_some(), run.tally.calls);
        sample.push(Recorded { run: run.label(), stratum, named, calls, steps });
    }
    let name = applications::by_id(tx, application).await?.name;
    let agent = Agent {
        id: AgentId { application, environment: environment.into(), gate: None },
        name,
        deployment: Some(Deployment { stops_at: None, ..candidate.clone() }),
        gate_upstreams: Vec::new(),
    };
    let mut replay = Replay::new(&agent, &upstreams, tx.now);
    sample.into_iter().for_each(|run| replay.add(run));
    Ok(replay.report(recorded_runs, picked.uncovered_tools))
}

async fn population(
    tx: &Tx,
    application: ApplicationId,
    environment: &str,
    size: usize,
) -> Result<Population<Uuid>> {
    let sql = "SELECT id, end_state, calls, tools FROM runs WHERE application_id = $1 AND environment = $2
               ORDER BY started_at DESC, id";
    let params: Params = &[&application, &environment];
    let mut rows = pin!(tx.client().query_raw(sql, params.iter().copied()).await?);
    let mut population = Population::for_sample_of(size);
    while let Some(row) = rows.try_next().await? {
        let Some(end_state) = word(&row, "end_state") else { continue };
        let tools = serde_json::from_str(row.get(3))?;
        population.add(row.get(0), Shape { tools, end_state, calls: row.get(2) });
    }
    Ok(population)
}

/// A run's calls, with like ones counted together, in the order that each was first made.
async fn steps(tx: &Tx, run: &runs::Stored) -> Result<Vec<Step>> {
    let (whose, who): (_, &(dyn postgres_types::ToSql + Sync)) = match &run.name {
        Some(name) => ("run = $5", name),
        None => ("run IS NULL AND key_id = $5", &run.key_id),
    };
    let sql = format!(
        "SELECT upstream, uses, arguments, refused, approval_id IS NOT NULL, sum(calls)::int8,
             (SELECT scopes FROM keys WHERE id = key_id)
         FROM calls WHERE application_id = $1 AND environment = $2 AND at BETWEEN $3 AND $4 AND step AND {whose}
         GROUP BY 1, 2, 3, 4, 5, key_id ORDER BY min(at), 1, 2, 3"
    );
    let (from, to) = (&run.tally.started_at, &run.tally.last_call_at);
    // Unprepared, so that the plan is made for this run's times.
    let rows =
        tx.client().query(&sql, &[&run.application_id, &run.environment, from, to, who]).await?;
    let step = |row: &tokio_postgres::Row| {
        Ok(Step {
            upstream: row.get(0),
            uses: serde_json::from_str(row.get(1))?,
            arguments: row.get(2),
            refused: word(row, "refused"),
            had_approval: row.get(4),
            calls: row.get(5),
            scopes: row
                .get::<_, Option<Vec<String>>>(6)
                .map_or(Scopes::ALL, |names| keys::scopes(&names)),
        })
    };
    rows.iter().map(step).collect()
}
