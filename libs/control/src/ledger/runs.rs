//! Keeping and listing runs.

use std::collections::HashMap;

use jiff::Timestamp;
use remit_policy::{
    digest::Digest,
    evidence::runs::{GAP, LONGEST, Tally, place},
    ids::{ApplicationId, KeyId},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::{
    columns, read,
    row::{Row, json, name},
};
use crate::{Actor, Control, Denial, Error, Page, Paging, Result, Tx, applications};

/// A row of `runs`.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Stored {
    pub id: Uuid,
    pub application_id: ApplicationId,
    pub environment: String,
    /// Absent when the caller gave none, and the run is a spell of one key's calls.
    pub name: Option<String>,
    pub key_id: KeyId,
    #[serde(flatten)]
    pub tally: Tally,
}

impl Stored {
    pub(crate) fn read(row: &tokio_postgres::Row) -> Result<Self> {
        let end_state = row.get::<_, &str>("end_state").parse();
        Ok(Self {
            id: row.get("id"),
            application_id: row.get("application_id"),
            environment: row.get("environment"),
            name: row.get("name"),
            key_id: row.get("key_id"),
            tally: Tally {
                started_at: row.get("started_at"),
                last_call_at: row.get("last_call_at"),
                end_state: end_state.map_err(|_| Error::Internal("an unknown end state".into()))?,
                calls: row.get("calls"),
                denied: row.get("denied"),
                input_tokens: row.get("input_tokens"),
                output_tokens: row.get("output_tokens"),
                tools: serde_json::from_str(row.get("tools"))?,
            },
        })
    }

    /// The caller's own id for it, or else Remit's.
    pub(crate) fn label(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.id.to_string())
    }

    fn begin(row: &Row, id: Uuid) -> Option<Self> {
        let ((application_id, environment), key_id) = row.agent().zip(row.key)?;
        let (environment, name) = (environment.to_owned(), row.run.clone());
        Some(Self { id, application_id, environment, name, key_id, tally: row.tally() })
    }
}

/// Counts calls, which are in order of time, in their runs.
pub(super) async fn add(tx: &Tx, rows: &[Row]) -> Result<()> {
    let (named, unnamed): (Vec<_>, Vec<_>) =
        rows.iter().filter(|row| row.is_step()).partition(|row| row.run.is_some());
    let mut runs = add_named(tx, &named).await?;
    runs.extend(add_unnamed(tx, &unnamed).await?);
    tx.execute(
        "INSERT INTO runs SELECT $1, unnest($2::uuid[]), unnest($3::uuid[]), unnest($4::text[]),
             unnest($5::text[]), unnest($6::uuid[]), unnest($7::timestamptz[]),
             unnest($8::timestamptz[]), unnest($9::text[]), unnest($10::int8[]), unnest($11::int8[]),
             unnest($12::int8[]), unnest($13::int8[]), unnest($14::text[])
         ON CONFLICT ON CONSTRAINT runs_pkey DO UPDATE SET
             (started_at, last_call_at, end_state, calls, denied, input_tokens, output_tokens, tools) =
             (excluded.started_at, excluded.last_call_at, excluded.end_state, excluded.calls,
              excluded.denied, excluded.input_tokens, excluded.output_tokens, excluded.tools)",
        columns!(tx.project; for run in runs =>
            run.id,
            run.application_id,
            run.environment.as_str(),
            run.name.as_deref(),
            run.key_id,
            run.tally.started_at,
            run.tally.last_call_at,
            <&str>::from(run.tally.end_state),
            run.tally.calls,
            run.tally.denied,
            run.tally.input_tokens,
            run.tally.output_tokens,
            json(&run.tally.tools),
        ),
    )
    .await?;
    Ok(())
}

async fn add_named(tx: &Tx, rows: &[&Row]) -> Result<Vec<Stored>> {
    let mut runs = HashMap::<Uuid, Stored>::new();
    for row in rows {
        let id = Digest::of(json(&(row.agent(), &row.run))).uuid();
        match runs.get_mut(&id) {
            Some(run) => run.tally.absorb(row.tally()),
            None => runs.extend(Stored::begin(row, id).map(|run| (id, run))),
        }
    }
    let ids: Vec<_> = runs.keys().copied().collect();
    // A join would scan the whole table while its statistics lag behind its growth.
    let sql = "SELECT run.* FROM unnest($1::uuid[]) AS wanted,
               LATERAL (SELECT * FROM runs WHERE id = wanted LIMIT 1) AS run";
    for row in tx.query(sql, &[&ids]).await? {
        let mut run = Stored::read(&row)?;
        if let Some(more) = runs.remove(&run.id) {
            run.tally.absorb(more.tally);
            runs.insert(run.id, run);
        }
    }
    Ok(runs.into_values().collect())
}

async fn add_unnamed(tx: &Tx, rows: &[&Row]) -> Result<Vec<Stored>> {
    let (Some(first), Some(last)) = (rows.first(), rows.last()) else { return Ok(Vec::new()) };
    let mut by_key: HashMap<_, Vec<(Stored, bool)>> =
        rows.iter().filter_map(|row| Some((row.key?, Vec::new()))).collect();
    let keys: Vec<_> = by_key.keys().copied().collect();
    let sql = "SELECT * FROM runs WHERE name IS NULL AND key_id = ANY($1)
               AND started_at BETWEEN $2 AND $3 ORDER BY started_at";
    for row in tx.query(sql, &[&keys, &(first.at - LONGEST), &(last.at + GAP)]).await? {
        let run = Stored::read(&row)?;
        by_key.entry(run.key_id).or_default().push((run, false));
    }
    for row in rows {
        let Some(runs) = row.key.and_then(|key| by_key.get_mut(&key)) else { continue };
        match place(runs, |(run, _)| &run.tally, row.at) {
            Ok(index) => {
                let (run, changed) = &mut runs[index];
                run.tally.absorb(row.tally());
                *changed = true;
            }
            Err(index) => {
                runs.splice(
                    index..index,
                    Stored::begin(row, Uuid::now_v7()).map(|run| (run, true)),
                );
            }
        }
    }
    Ok(by_key.into_values().flatten().filter_map(|(run, changed)| changed.then_some(run)).collect())
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Run {
    /// The caller's own id for it, or else `id`.
    pub run: String,
    pub application: Option<String>,
    /// It has called in the last two minutes, so its end state may yet change.
    pub open: bool,
    #[serde(flatten)]
    pub stored: Stored,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// An id or a name.
    pub application: Option<String>,
    pub environment: Option<String>,
    /// The caller's own id for the run.
    pub run: Option<String>,
    #[param(inline)]
    pub end_state: Option<remit_policy::evidence::runs::EndState>,
    /// Runs that started at this time or later.
    pub since: Option<Timestamp>,
    /// Runs that started before this time.
    pub until: Option<Timestamp>,
}

/// Newest first.
pub async fn list(
    control: &Control,
    actor: &Actor,
    filter: &Filter,
    paging: &Paging,
) -> Result<Page<Run>> {
    let tx = read(control, actor.project).await?;
    let application = applications::filter(&tx, filter.application.as_deref()).await?;
    let after = match paging.after()? {
        Some(id) => {
            Some(find(&tx, id).await?.ok_or_else(|| Denial::invalid("after: no such run"))?)
        }
        None => None,
    };
    let rows = tx
        .query(
            "SELECT *, (SELECT name FROM applications WHERE id = application_id) AS application FROM runs
             WHERE ($1::uuid IS NULL OR application_id = $1) AND ($2::text IS NULL OR environment = $2)
                 AND ($3::text IS NULL OR name = $3) AND ($4::text IS NULL OR end_state = $4)
                 AND ($5::timestamptz IS NULL OR started_at >= $5)
                 AND ($6::timestamptz IS NULL OR started_at < $6)
                 AND ($7::timestamptz IS NULL OR started_at <= $7 AND (started_at, id) < ($7, $8))
             ORDER BY started_at DESC, id DESC LIMIT $9",
            &[
                &application,
                &filter.environment,
                &filter.run.as_deref().map(|run| name(run.into())),
                &filter.end_state.map(<&str>::from),
                &super::bound(filter.since),
                &super::bound(filter.until),
                &after.as_ref().map(|run| run.tally.started_at),
                &after.as_ref().map(|run| run.id),
                &paging.fetch()?,
            ],
        )
        .await?;
    let runs = rows.iter().map(|row| {
        let stored = Stored::read(row)?;
        let open = tx.now.duration_since(stored.tally.last_call_at) < GAP;
        Ok(Run { run: stored.label(), application: row.get("application"), open, stored })
    });
    Ok(paging.page(runs.collect::<Result<_>>()?, |run| run.stored.id))
}

pub(crate) async fn find(tx: &Tx, id: Uuid) -> Result<Option<Stored>> {
    tx.query_opt("SELECT * FROM runs WHERE id = $1", &[&id])
        .await?
        .as_ref()
        .map(Stored::read)
        .transpose()
}
