//! Sums over calls. Whole hours come from the totals, and only the ends of a period from calls.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    read,
    totals::{EVERY_APPLICATION, HOUR, floor},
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
    let (earliest, latest) = (Timestamp::UNIX_EPOCH, floor(Timestamp::MAX, HOUR));
    let [since, until] = [filter.since.unwrap_or(earliest), filter.until.unwrap_or(latest)]
        .map(|time| time.clamp(earliest, latest));
    let just_under_an_hour = SignedDuration::from_hours(1) - SignedDuration::from_nanos(1);
    let first_hour =
        floor(since.checked_add(just_under_an_hour).unwrap_or(latest), HOUR).min(until);
    let last_hour = floor(until, HOUR).max(first_hour);
    let part_of_hour = |from: &str, to: &str| {
        format!(
            "SELECT at, coalesce(refused, ''), observed IS NOT NULL, calls, input_tokens, output_tokens
             FROM calls WHERE ($1::uuid IS NULL OR application_id = $1)
                 AND ($2::text IS NULL OR environment = $2) AND at >= {from} AND at < {to}"
        )
    };
    let sql = format!(
        "SELECT day::text, refused, observed, calls, input, output FROM (
             SELECT (hour AT TIME ZONE 'UTC')::date AS day, refused, observed, sum(calls)::int8 AS calls,
                 coalesce(sum(input_tokens), 0)::int8 AS input, coalesce(sum(output_tokens), 0)::int8 AS output
             FROM (SELECT hour, refused, observed <> '' AS observed, calls, input_tokens, output_tokens
                   FROM call_totals WHERE application_id = $3 AND ($2::text IS NULL OR environment = $2)
                       AND hour >= $5 AND hour < $6
                   UNION ALL {} UNION ALL {}) AS parts
             GROUP BY 1, 2, 3) AS sums",
        part_of_hour("$4", "$5"),
        part_of_hour("$6", "$7"),
    );
    let whose = application.unwrap_or(EVERY_APPLICATION);
    let environment = &filter.environment;
    let rows = tx
        .query(&sql, &[&application, environment, &whose, &since, &first_hour, &last_hour, &until])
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
