//! What an application has asked for, from the daily totals.

use jiff::Timestamp;
use remit_policy::{call::Resource, ids::ApplicationId};

use super::start_of_day;
use crate::{Result, Tx};

pub struct Used {
    pub upstream: String,
    pub resource: Resource<'static>,
    pub allowed: i64,
    pub denied: i64,
}

/// From the start of the day that holds `since`, the most used first. Gates do not count.
pub async fn used(
    tx: &Tx,
    application: ApplicationId,
    environment: Option<&str>,
    since: Option<Timestamp>,
    most: Option<i64>,
) -> Result<Vec<Used>> {
    let sql =
        "SELECT upstream, resource, sum(allowed)::int8, sum(denied)::int8 FROM resource_totals
               WHERE application_id = $1 AND ($2::text IS NULL OR environment = $2)
                   AND ($3::timestamptz IS NULL OR day >= $3)
               GROUP BY 1, 2 ORDER BY sum(allowed + denied) DESC, 1, 2 LIMIT $4";
    let rows =
        tx.query(sql, &[&application, &environment, &since.map(start_of_day), &most]).await?;
    let used = |row: &tokio_postgres::Row| {
        let resource = serde_json::from_str(row.get(1))?;
        Ok(Used { upstream: row.get(0), resource, allowed: row.get(2), denied: row.get(3) })
    };
    rows.iter().map(used).collect()
}
