//! Sums over calls. Whole days, hours and minutes come from the totals, and only the rest from calls.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    columns, read,
    totals::{DAY, EVERY_APPLICATION, SPANS, floor},
};
use crate::{Actor, Control, Result, Tx, applications};

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// An id or a name.
    pub application: Option<String>,
    pub environment: Option<String>,
    /// Calls made at this time or later.
    pub since: Option<Timestamp>,
    /// Calls made before this time.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
#[schema(as = CallCounts)]
pub struct Counts {
    pub calls: i64,
    pub allowed: i64,
    pub denied: i64,
    /// Of the allowed, those that only observe mode let through.
    pub observed: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
}

#[derive(Debug, Default, Serialize, ToSchema)]
#[schema(as = CallSummary)]
pub struct Summary {
    #[serde(flatten)]
    pub counts: Counts,
    /// The denied, by code.
    pub refusals: BTreeMap<String, i64>,
    /// By date in UTC.
    pub days: BTreeMap<String, Counts>,
}

pub async fn get(control: &Control, actor: &Actor, filter: &Filter) -> Result<Summary> {
    load(&read(control, actor.project).await?, filter).await
}

pub(crate) async fn load(tx: &Tx, filter: &Filter) -> Result<Summary> {
    let application = applications::filter(tx, filter.application.as_deref()).await?;
    // No call is this old or this new, and unlike the ends of time these can be rounded.
    let (earliest, latest) = (Timestamp::UNIX_EPOCH, floor(Timestamp::MAX, DAY));
    let [since, until] = [filter.since.unwrap_or(earliest), filter.until.unwrap_or(latest)]
        .map(|time| time.clamp(earliest, latest));
    let minutes = whole(SPANS[0], (since, until));
    let hours = whole(SPANS[1], minutes);
    let days = whole(SPANS[2], hours);
    let stretches = [
        (SPANS[0], minutes.0, hours.0),
        (SPANS[1], hours.0, days.0),
        (SPANS[2], days.0, days.1),
        (SPANS[1], days.1, hours.1),
        (SPANS[0], hours.1, minutes.1),
    ];
    let part_of_minute = |from: &str, to: &str| {
        format!(
            "SELECT at, coalesce(refused, ''), observed IS NOT NULL, calls, input_tokens, output_tokens
             FROM calls WHERE ($1::uuid IS NULL OR application_id = $1)
                 AND ($2::text IS NULL OR environment = $2) AND at >= {from} AND at < {to}"
        )
    };
    let sql = format!(
        "SELECT day::text, refused, observed, calls, input, output FROM (
             SELECT (start AT TIME ZONE 'UTC')::date AS day, refused, observed, sum(calls)::int8 AS calls,
                 coalesce(sum(input_tokens), 0)::int8 AS input, coalesce(sum(output_tokens), 0)::int8 AS output
             FROM (SELECT start, refused, observed <> '' AS observed, calls, input_tokens, output_tokens
                   FROM unnest($8::int8[], $9::timestamptz[], $10::timestamptz[]) AS it (length, since, until),
                       LATERAL (SELECT * FROM call_totals WHERE application_id = $3 AND span = length
                           AND start >= since AND start < until OFFSET 0) AS totals
                   WHERE $2::text IS NULL OR environment = $2
                   UNION ALL {} UNION ALL {}) AS parts
             GROUP BY 1, 2, 3) AS sums",
        part_of_minute("$4", "$5"),
        part_of_minute("$6", "$7"),
    );
    let whose = application.unwrap_or(EVERY_APPLICATION);
    let environment = &filter.environment;
    let rows = tx
        .query(
            &sql,
            columns!(application, environment, whose, since, minutes.0, minutes.1, until;
            for stretch in stretches => stretch.0, stretch.1, stretch.2),
        )
        .await?;

    let mut summary = Summary::default();
    for row in rows {
        let (refused, observed, calls): (&str, bool, i64) = (row.get(1), row.get(2), row.get(3));
        for counts in [&mut summary.counts, summary.days.entry(row.get(0)).or_default()] {
            counts.calls += calls;
            *if refused.is_empty() { &mut counts.allowed } else { &mut counts.denied } += calls;
            counts.observed += if observed && refused.is_empty() { calls } else { 0 };
            counts.input_tokens += row.get::<_, i64>(4);
            counts.output_tokens += row.get::<_, i64>(5);
        }
        if !refused.is_empty() {
            *summary.refusals.entry(refused.into()).or_default() += calls;
        }
    }
    Ok(summary)
}

/// The part of a period that is whole spans. If none is, an empty part of it.
fn whole(span: i64, (since, until): (Timestamp, Timestamp)) -> (Timestamp, Timestamp) {
    let almost = SignedDuration::from_secs(span) - SignedDuration::from_nanos(1);
    let first = floor(since.checked_add(almost).unwrap_or(until), span).min(until);
    (first, floor(until, span).max(first))
}
