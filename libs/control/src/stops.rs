//! What someone who stops an agent needs to see: what to stop, and whether it has stopped.

use jiff::Timestamp;
use remit_policy::{ids::HoldId, snapshot::EntryId};
use serde::Deserialize;

use crate::{Actor, Control, Denial, Page, Paging, Result, holds::Hold, ledger};

const SELECT: &str =
    "SELECT *, (SELECT name FROM applications WHERE id = application_id) AS application FROM holds";

#[derive(Debug, Deserialize)]
pub struct Candidate {
    pub name: String,
    pub last_call: Option<Timestamp>,
}

/// A few unretired applications whose names hold this text, those that called last first.
pub async fn candidates(control: &Control, actor: &Actor, search: &str) -> Result<Vec<Candidate>> {
    let sql = "SELECT name, (SELECT max(at) FROM last_calls WHERE application_id = id) AS last_call
               FROM applications WHERE stage <> 'retired' AND strpos(name, $1) > 0
               ORDER BY name <> $1, last_call DESC NULLS LAST, name LIMIT 6";
    let tx = ledger::read(control, actor.project).await?;
    tx.all(sql, &[&search.trim().to_lowercase()]).await
}

#[derive(Debug, Deserialize)]
pub struct Stop {
    #[serde(flatten)]
    pub hold: Hold,
    /// The name of the application, if the hold is on one.
    pub application: Option<String>,
}

/// Those in force, or those lifted. Newest first.
pub async fn list(
    control: &Control,
    actor: &Actor,
    in_force: bool,
    paging: &Paging,
) -> Result<Page<Stop>> {
    let sql = format!("{SELECT} WHERE id < $1 AND $2 = (lifted IS NULL) ORDER BY id DESC LIMIT $3");
    let tx = control.read(actor.project).await?;
    let rows = tx.all(&sql, &[&paging.before_id()?, &in_force, &paging.fetch()?]).await?;
    Ok(paging.page(rows, |stop: &Stop| stop.hold.id))
}

#[derive(Debug, Deserialize)]
pub struct Confirmation {
    pub name: String,
    /// It has stored the hold, and cut the streams that it stops.
    pub confirmed: bool,
    pub seen_at: Timestamp,
    /// When it refuses every call by itself, unless it hears from admin.
    pub stale_at: Timestamp,
}

/// A hold and, while it is in force, each sidecar that could carry a call which it stops.
pub async fn get(
    control: &Control,
    actor: &Actor,
    id: HoldId,
) -> Result<(Stop, Vec<Confirmation>)> {
    let tx = control.read(actor.project).await?;
    let stop = tx.first(&format!("{SELECT} WHERE id = $1"), &[&id]).await?;
    let missing = || Denial::not_found("hold_not_found", format!("No hold has the id {id}."));
    let sql = "SELECT name, seen_at, stale_at,
                   (sidecars.epoch, sidecars.sequence) >= (heads.epoch, hold.sequence) AS confirmed
               FROM sidecars, heads, snapshot_entries hold
               WHERE hold.id = $1 AND hold.entry IS NOT NULL AND stale_at > now()
                   AND coalesce(hold.environment = ANY (environments), true)
                   AND coalesce(hold.application_id = ANY (applications), true)
               ORDER BY confirmed, name";
    let sidecars = tx.all(sql, &[&serde_json::to_string(&EntryId::Hold(id))?]).await?;
    Ok((stop.ok_or_else(missing)?, sidecars))
}
