//! Which days hold which kinds of call, so that a list reads only the days that it can fill from.

use std::collections::HashSet;

use jiff::Timestamp;
use remit_policy::{ids::ApplicationId, refusal::Code};

use super::{
    calls::{Filter, Verdict},
    columns,
    row::Row,
    start_of_day,
    totals::EVERY_APPLICATION,
};
use crate::{Result, Tx};

pub(super) async fn add(tx: &Tx, rows: &[Row]) -> Result<()> {
    let mut kinds = HashSet::new();
    for row in rows {
        // A caller can make up endless names, so those that no upstream may have all count as one.
        let unchecked = row.key.is_none()
            || matches!(row.refused, Some(Code::InvalidKey | Code::UpstreamNotFound));
        let upstream = if unchecked { "" } else { row.upstream.as_str() };
        let environment = row.environment.as_deref().unwrap_or_default();
        for application in row.application.into_iter().chain([EVERY_APPLICATION]) {
            kinds.insert((application, start_of_day(row.at), environment, upstream, row.refused));
        }
    }
    tx.execute(
        "INSERT INTO call_days SELECT $1, unnest($2::uuid[]), unnest($3::timestamptz[]),
             unnest($4::text[]), unnest($5::text[]), unnest($6::text[])
         ON CONFLICT DO NOTHING",
        columns!(tx.project; for kind in kinds =>
            kind.0, kind.1, kind.2, kind.3, kind.4.map_or("", <&str>::from)),
    )
    .await?;
    Ok(())
}

/// The days of a period that may hold a call which passes the filter, newest first.
pub(super) async fn matching(
    tx: &Tx,
    application: Option<ApplicationId>,
    filter: &Filter,
    (since, until): (Timestamp, Timestamp),
) -> Result<Vec<Timestamp>> {
    let sql = "SELECT start FROM
            (SELECT min(day), max(day) FROM call_days WHERE application_id = $1 AND day >= $2 AND day < $3) AS ends,
            generate_series(max, min, interval '-24 hours') AS start,
            LATERAL (SELECT FROM call_days WHERE application_id = $1 AND day = start
                AND ($4::text IS NULL OR environment = $4) AND ($5::text IS NULL OR upstream IN ($5, ''))
                AND ($6::bool IS NULL OR (refused <> '') = $6) AND ($7::text IS NULL OR refused = $7)
                LIMIT 1) AS found
        ORDER BY start DESC";
    let days = tx
        .query(
            sql,
            &[
                &application.unwrap_or(EVERY_APPLICATION),
                &start_of_day(since),
                &until,
                &filter.environment,
                &filter.upstream,
                &filter.verdict.map(|verdict| verdict == Verdict::Denied),
                &filter.code.map(<&str>::from),
            ],
        )
        .await?;
    Ok(days.iter().map(|row| row.get(0)).collect())
}
