//! Reading calls.

use std::{fmt, str::FromStr};

use jiff::{SignedDuration, Timestamp};
use remit_policy::{
    call::Resource,
    evidence::runs::label,
    ids::{ApplicationId, ChainId, GateId, KeyId, ReleaseId},
    ledger::{Batch, End, Line},
    refusal::Code,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::{days, read, row::name, runs, totals::DAY};
use crate::{Actor, Control, Denial, Page, Paging, Result, Tx, applications};

/// Each day that a query reads locks a table and its indexes, and PostgreSQL has room for only some
/// thousands of locks in all. So a list reads this many seconds at most before it lets them go.
const WIDEST_WINDOW: i64 = 16 * DAY;

/// A call's time, chain and number. The time finds its partition, and makes the id a cursor too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CallId {
    at: Timestamp,
    chain: ChainId,
    n: i64,
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.at.as_microsecond(), self.chain.0.simple(), self.n)
    }
}

impl FromStr for CallId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let mut parts = text.splitn(3, '-');
        let mut parse = || {
            let at = Timestamp::from_microsecond(parts.next()?.parse().ok()?).ok()?;
            Some(Self { at, chain: parts.next()?.parse().ok()?, n: parts.next()?.parse().ok()? })
        };
        parse().ok_or(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = CallVerdict)]
pub enum Verdict {
    #[serde(alias = "allow")]
    Allowed,
    #[serde(alias = "deny", alias = "refused")]
    Denied,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Call {
    pub id: String,
    pub at: Timestamp,
    /// Null, like the environment, when the key was not recognised.
    pub application: Option<String>,
    pub application_id: Option<ApplicationId>,
    pub environment: Option<String>,
    /// The version of the release that governed it.
    pub release: Option<String>,
    pub release_id: Option<ReleaseId>,
    pub key_id: Option<KeyId>,
    /// The gate that made it.
    pub gate_id: Option<GateId>,
    pub run: Option<String>,
    pub upstream: String,
    /// Of the main thing that it asked for: `model`, `tool`, `route` and so on.
    pub kind: Option<&'static str>,
    /// That thing, as a grant spells it.
    pub resource: Option<String>,
    #[schema(value_type = Vec<Object>)]
    pub uses: Vec<Resource<'static>>,
    pub verdict: Verdict,
    /// Why it was denied.
    pub code: Option<Code>,
    /// In observe mode, why it would have been denied.
    pub observed: Option<Code>,
    pub detail: Option<String>,
    pub approval_id: Option<Uuid>,
    /// How an allowed call ended.
    pub end: Option<End>,
    /// The upstream's HTTP status.
    pub status: Option<i32>,
    pub duration_ms: Option<f64>,
    pub input_tokens: Option<i64>,
    pub output_tokens: Option<i64>,
    /// The upstream reported no usage, so the tokens are estimated from sizes.
    pub estimated: bool,
    /// More than 1 when it stands for a flood of like refusals.
    pub count: i64,
    /// It came in a batch that does not match its seal.
    pub suspect: bool,
    /// JSON text, if the release records arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<String>,
    /// The request body, if the release records prompts. Lists leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
}

const SELECT: &str =
    "SELECT *, (SELECT name FROM applications WHERE id = application_id) AS application,
    (SELECT version FROM releases WHERE id = release_id) AS release FROM calls";

impl Call {
    fn read(row: &tokio_postgres::Row) -> Result<Self> {
        let (at, upstream): (_, String) = (row.get("at"), row.get("upstream"));
        let uses: Vec<Resource> = serde_json::from_str(row.get("uses"))?;
        let refused: Option<&str> = row.get("refused");
        Ok(Self {
            id: CallId { at, chain: row.get("chain_id"), n: row.get("n") }.to_string(),
            at,
            application: row.get("application"),
            application_id: row.get("application_id"),
            environment: row.get("environment"),
            release: row.get("release"),
            release_id: row.get("release_id"),
            key_id: row.get("key_id"),
            gate_id: row.get("gate_id"),
            run: row.get("run"),
            kind: uses.first().map(Resource::kind),
            resource: uses.first().and_then(|used| label(&upstream, used)),
            upstream,
            uses,
            verdict: if refused.is_some() { Verdict::Denied } else { Verdict::Allowed },
            code: word(row, "refused"),
            observed: word(row, "observed"),
            detail: row.get("detail"),
            approval_id: row.get("approval_id"),
            end: word(row, "ended"),
            status: row.get("status"),
            duration_ms: row.get::<_, Option<i64>>("micros").map(|micros| micros as f64 / 1000.0),
            input_tokens: row.get("input_tokens"),
            output_tokens: row.get("output_tokens"),
            estimated: row.get("estimated"),
            count: row.get("calls"),
            suspect: row.get("suspect"),
            arguments: row.get("arguments"),
            prompt: None,
        })
    }
}

/// A column that holds an enum's name, or null.
pub(crate) fn word<T: FromStr>(row: &tokio_postgres::Row, column: &str) -> Option<T> {
    row.get::<_, Option<&str>>(column)?.parse().ok()
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// An id or a name.
    pub application: Option<String>,
    pub environment: Option<String>,
    pub upstream: Option<String>,
    /// The `run` of a run.
    pub run: Option<String>,
    #[param(inline)]
    #[serde(alias = "decision")]
    pub verdict: Option<Verdict>,
    /// Calls that were denied with this code.
    #[param(inline)]
    pub code: Option<Code>,
    /// Calls made at this time or later.
    pub since: Option<Timestamp>,
    /// Calls made before this time.
    pub until: Option<Timestamp>,
}

/// Finished calls, newest first.
pub async fn list(
    control: &Control,
    actor: &Actor,
    filter: &Filter,
    paging: &Paging,
) -> Result<Page<Call>> {
    let tx = read(control, actor.project).await?;
    let after = paging.after::<CallId>()?;
    let spell = match filter.run.as_deref().and_then(|run| run.parse().ok()) {
        Some(id) => runs::find(&tx, id).await?.filter(|run| run.name.is_none()),
        None => None,
    };
    let application = applications::filter(&tx, filter.application.as_deref()).await?;
    let (mut since, mut until) =
        (filter.since.unwrap_or(Timestamp::MIN), filter.until.unwrap_or(Timestamp::MAX));
    let just_after = |at: Timestamp| at.checked_add(SignedDuration::from_micros(1)).unwrap_or(at);
    if let Some(run) = &spell {
        since = since.max(run.tally.started_at);
        until = until.min(just_after(run.tally.last_call_at));
    }
    until = after.map_or(until, |id| until.min(just_after(id.at)));
    let [since, until] = [since, until].map(|time| time.max(Timestamp::UNIX_EPOCH));
    let sql = format!(
        "{SELECT} WHERE ($1::uuid IS NULL OR application_id = $1)
             AND ($2::text IS NULL OR environment = $2) AND ($3::text IS NULL OR upstream = $3)
             AND ($4::text IS NULL OR run = $4)
             AND ($5::uuid IS NULL OR key_id = $5 AND step AND run IS NULL)
             AND ($6::bool IS NULL OR (refused IS NOT NULL) = $6) AND ($7::text IS NULL OR refused = $7)
             AND at >= $8 AND at < $9
             AND ($10::timestamptz IS NULL OR at < $10 OR (chain_id, n) < ($11, $12))
         ORDER BY at DESC, chain_id DESC, n DESC LIMIT $13"
    );
    let run = filter.run.as_deref().filter(|_| spell.is_none()).map(|run| name(run.into()));
    let days = days::matching(&tx, application, filter, (since, until)).await?;
    let (mut rows, mut days, mut window) = (Vec::new(), days.as_slice(), DAY);
    tx.client().batch_execute("SAVEPOINT unlocked").await?;
    // Most pages fill from one day, and a query over every partition is slow even to plan.
    while let (wanted @ 1.., &[newest, ..]) = (paging.fetch()? - rows.len() as i64, days) {
        let end = newest + SignedDuration::from_secs(DAY);
        let start = end - SignedDuration::from_secs(window);
        days = &days[days.partition_point(|&day| day >= start)..];
        let found = tx
            .query(
                &sql,
                &[
                    &application,
                    &filter.environment,
                    &filter.upstream,
                    &run,
                    &spell.as_ref().map(|run| run.key_id),
                    &filter.verdict.map(|verdict| verdict == Verdict::Denied),
                    &filter.code.map(<&str>::from),
                    &since.max(start),
                    &until.min(end),
                    &after.map(|id| id.at),
                    &after.map(|id| id.chain),
                    &after.map(|id| id.n),
                    &wanted,
                ],
            )
            .await?;
        rows.extend(found);
        window = WIDEST_WINDOW.min(window * 2);
        tx.client().batch_execute("ROLLBACK TO unlocked").await?;
    }
    Ok(paging.page(rows.iter().map(Call::read).collect::<Result<_>>()?, |call| call.id.clone()))
}

pub async fn get(control: &Control, actor: &Actor, id: &str) -> Result<Call> {
    load(&read(control, actor.project).await?, id).await
}

pub(crate) async fn load(tx: &Tx, id: &str) -> Result<Call> {
    let missing = || Denial::not_found("call_not_found", format!("The ledger has no call {id}."));
    let CallId { at, chain, n } = id.parse().map_err(|()| missing())?;
    let sql = format!("{SELECT} WHERE at = $1 AND chain_id = $2 AND n = $3 LIMIT 1");
    let row = tx.query_opt(&sql, &[&at, &chain, &n]).await?.ok_or_else(missing)?;
    let sql = "SELECT bytes FROM ledger_batches WHERE chain_id = $1 AND number = $2
               ORDER BY received_at LIMIT 1";
    let stored = tx.query_opt(sql, &[&chain, &row.get::<_, i64>("batch")]).await?;
    let batch = stored.as_ref().and_then(|stored| Batch::take(&mut stored.get(0)));
    let prompt = batch.iter().flat_map(Batch::lines).find_map(|line| match line {
        Ok(Line::Decision(decision)) if decision.n.cast_signed() == n => decision.prompt,
        _ => None,
    });
    Ok(Call { prompt: prompt.map(Into::into), ..Call::read(&row)? })
}
