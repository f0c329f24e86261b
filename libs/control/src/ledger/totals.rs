//! Running sums, so that a summary never has to read every call.

use std::collections::HashMap;

use jiff::Timestamp;
use remit_policy::{digest::Digest, ids::ApplicationId, refusal::Code};
use uuid::Uuid;

use super::{
    columns,
    row::{Row, json},
};
use crate::{Result, Tx};

/// The totals of a whole project stand under this id.
pub(super) const EVERY_APPLICATION: ApplicationId = ApplicationId(Uuid::nil());
pub(super) const DAY: i64 = 86_400;
/// In seconds. Any period is a few totals of each, and two parts of a minute.
pub(super) const SPANS: [i64; 3] = [60, 3600, DAY];

pub(super) async fn add(tx: &Tx, rows: &[Row]) -> Result<()> {
    add_calls(tx, rows).await?;
    super::days::add(tx, rows).await?;
    add_resources(tx, rows).await
}

/// The start of the minute, hour or day, in UTC, that holds `at`.
pub(super) fn floor(at: Timestamp, seconds: i64) -> Timestamp {
    Timestamp::from_second(at.as_second().div_euclid(seconds) * seconds).unwrap_or(at)
}

pub(crate) fn start_of_day(at: Timestamp) -> Timestamp {
    floor(at, DAY)
}

async fn add_calls(tx: &Tx, rows: &[Row]) -> Result<()> {
    let add = |sum: &mut [i64; 3], more: [i64; 3]| *sum = [0, 1, 2].map(|i| sum[i] + more[i]);
    let (mut minutes, mut sums) = (HashMap::new(), HashMap::new());
    for row in rows {
        let (input, output) = row.tokens().unwrap_or_default();
        let kind = (row.environment.as_deref().unwrap_or_default(), row.refused, row.observed);
        let key = (row.application, floor(row.at, SPANS[0]), kind);
        add(minutes.entry(key).or_default(), [row.calls, input, output]);
    }
    for ((application, minute, kind), sum) in minutes {
        for application in application.into_iter().chain([EVERY_APPLICATION]) {
            for span in SPANS {
                add(sums.entry((application, span, floor(minute, span), kind)).or_default(), sum);
            }
        }
    }
    let code = |code: Option<Code>| code.map_or("", <&str>::from);
    tx.execute(
        "INSERT INTO call_totals AS old
         SELECT $1, unnest($2::uuid[]), unnest($3::int8[]), unnest($4::timestamptz[]),
             unnest($5::text[]), unnest($6::text[]), unnest($7::text[]), unnest($8::int8[]),
             unnest($9::int8[]), unnest($10::int8[])
         ON CONFLICT ON CONSTRAINT call_totals_pkey DO UPDATE SET calls = old.calls + excluded.calls,
             input_tokens = old.input_tokens + excluded.input_tokens,
             output_tokens = old.output_tokens + excluded.output_tokens",
        columns!(tx.project; for (key, sum) in sums =>
            key.0, key.1, key.2, key.3.0, code(key.3.1), code(key.3.2), sum[0], sum[1], sum[2]),
    )
    .await?;
    Ok(())
}

async fn add_resources(tx: &Tx, rows: &[Row]) -> Result<()> {
    let mut sums = HashMap::<_, [i64; 2]>::new();
    for row in rows {
        let Some((application, environment)) = row.agent() else { continue };
        for used in &row.uses {
            let key =
                (application, start_of_day(row.at), (environment, row.upstream.as_str(), used));
            sums.entry(key).or_default()[usize::from(row.refused.is_some())] += row.calls;
        }
    }
    tx.execute(
        "INSERT INTO resource_totals AS old
         SELECT $1, unnest($2::uuid[]), unnest($3::timestamptz[]), unnest($4::bytea[]),
             unnest($5::text[]), unnest($6::text[]), unnest($7::text[]), unnest($8::int8[]),
             unnest($9::int8[])
         ON CONFLICT ON CONSTRAINT resource_totals_pkey DO UPDATE
         SET allowed = old.allowed + excluded.allowed, denied = old.denied + excluded.denied",
        columns!(tx.project; for (key, sum) in sums =>
            key.0, key.1, Digest::of(json(&key.2)), key.2.0, key.2.1, json(key.2.2), sum[0], sum[1]),
    )
    .await?;
    Ok(())
}

pub(super) async fn add_last_calls(tx: &Tx, finished: &[Row], open: &[Row]) -> Result<()> {
    // An application that was turned away at the door has not run.
    let admitted =
        |row: &&Row| !matches!(row.refused, Some(Code::ApplicationSuspended | Code::InvalidKey));
    let mut last = HashMap::new();
    let rows = finished.iter().chain(open).filter(admitted);
    for (agent, at) in rows.filter_map(|row| Some((row.agent()?, row.at))) {
        last.entry(agent).and_modify(|last| *last = at.max(*last)).or_insert(at);
    }
    tx.execute(
        "INSERT INTO last_calls AS old
         SELECT $1, unnest($2::uuid[]), unnest($3::text[]), unnest($4::timestamptz[])
         ON CONFLICT ON CONSTRAINT last_calls_pkey DO UPDATE SET at = greatest(old.at, excluded.at)",
        columns!(tx.project; for (agent, at) in last => agent.0, agent.1, *at),
    )
    .await?;
    Ok(())
}

/// When an application last called, in any environment. Its gates do not count.
pub async fn last_call(tx: &Tx, application: ApplicationId) -> Result<Option<Timestamp>> {
    let sql = "SELECT max(at) FROM last_calls WHERE project_id = $1 AND application_id = $2";
    Ok(tx.query_one(sql, &[&tx.project, &application]).await?.get(0))
}
