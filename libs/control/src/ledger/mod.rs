//! The ledger: the batches that sidecars seal, and the calls, totals and runs derived from them.

mod anchors;
pub mod calls;
mod days;
mod ingest;
mod refusals;
pub mod resources;
mod retention;
mod row;
pub mod runs;
pub mod summary;
mod totals;
pub mod verify;

pub use ingest::ingest;
use jiff::Timestamp;
pub use retention::maintain;
pub(crate) use row::{name, text};
pub use totals::last_call;
pub(crate) use totals::start_of_day;

use crate::{Control, ProjectId, Result, Tx};

/// Parameters for a statement over many rows: some single values, then one array for each column.
/// Row security forbids `COPY`, and `unnest` is the next fastest way in.
macro_rules! columns {
    ($($single:expr),*; for $row:pat in $rows:expr => $($column:expr),+ $(,)?) => {
        &[$(&$single,)* $(&{
            let mut column = Vec::with_capacity($rows.len());
            #[allow(unused_variables, reason = "each column uses its own part of the row")]
            for $row in $rows.iter() {
                column.push($column);
            }
            column
        }),+]
    };
}
pub(crate) use columns;

/// A filter's time, within what PostgreSQL can hold. No record is older.
pub(crate) fn bound(time: Option<Timestamp>) -> Option<Timestamp> {
    time.map(|time| time.max(Timestamp::UNIX_EPOCH))
}

/// These tables grow fast and their filters are optional, so no one plan suits every execution.
async fn plan_each_time(tx: Tx) -> Result<Tx> {
    tx.execute("SET LOCAL plan_cache_mode = force_custom_plan", &[]).await?;
    Ok(tx)
}

pub(crate) async fn read(control: &Control, project: ProjectId) -> Result<Tx> {
    plan_each_time(control.read(project).await?).await
}
