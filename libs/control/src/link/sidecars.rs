//! The sidecars that a project has, and how far behind each is.

use jiff::Timestamp;
use remit_policy::{
    ids::{ApplicationId, SidecarId},
    snapshot::Version,
    tier::Tier,
};
use serde::{Deserialize, Serialize};
use strum::VariantArray;
use utoipa::ToSchema;

use super::{SILENCE, head};
use crate::{Actor, Control, Denial, Event, Page, Paging, Result, Role, Tx, tier_policy};

/// SQL. A replica that dies cannot clear its connections, so they also lapse with [`SILENCE`].
pub(super) const CONNECTED: &str = "(connection IS NOT NULL AND seen_at > now() - interval '15 s')";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = SidecarStatus)]
pub enum Status {
    /// Connected, with the newest snapshot.
    Current,
    /// It lacks a change, and may be deciding calls without it.
    Pending,
    /// It has the newest snapshot, and may be deciding calls from it.
    Disconnected,
    /// It has been away for so long that it refuses every call.
    Stale,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sidecar {
    pub id: SidecarId,
    pub name: String,
    pub status: Status,
    pub connected: bool,
    pub software: String,
    /// The snapshot that it has acknowledged.
    pub version: Version,
    pub last_seen_at: Timestamp,
    /// Null for all.
    pub environments: Option<Vec<String>>,
    /// Null for all.
    pub applications: Option<Vec<ApplicationId>>,
}

/// How long after its last heartbeat a sidecar may still decide some call.
pub(super) async fn deciding_seconds(tx: &Tx) -> Result<f64> {
    let policy = tier_policy::load(tx).await?;
    let longest = Tier::VARIANTS.iter().map(|&tier| policy.rule(tier).stale_after_seconds).max();
    Ok(f64::from(longest.unwrap_or_default()) + SILENCE.as_secs_f64())
}

async fn select(tx: &Tx, rest: &str, id: Option<SidecarId>, limit: i64) -> Result<Vec<Sidecar>> {
    let sql = format!(
        "SELECT id, name, software, environments, applications, seen_at AS last_seen_at,
             {CONNECTED} AS connected, json_build_object('epoch', epoch, 'sequence', sequence) AS version,
             CASE WHEN stale_at <= now() THEN 'stale'
                 WHEN (epoch, sequence) < ($3, $4) THEN 'pending'
                 WHEN {CONNECTED} THEN 'current' ELSE 'disconnected' END AS status
         FROM sidecars WHERE {rest} ORDER BY name, id LIMIT $2"
    );
    let head = head(tx).await?;
    tx.all(&sql, &[&id, &limit, &head.epoch, &head.sequence]).await
}

pub async fn list(control: &Control, actor: &Actor, paging: &Paging) -> Result<Page<Sidecar>> {
    let after = "$1::uuid IS NULL OR (name, id) > (SELECT name, id FROM sidecars WHERE id = $1)";
    let tx = control.read(actor.project).await?;
    Ok(paging
        .page(select(&tx, after, paging.after()?, paging.fetch()?).await?, |sidecar| sidecar.id))
}

/// Stops counting a sidecar that is known to be gone for good.
pub async fn forget(control: &Control, actor: &Actor, id: SidecarId) -> Result<Sidecar> {
    let event = Event::new("sidecar.forgotten", id);
    let mut tx = control.write(actor).await?;
    let result = async {
        actor.require(&[Role::Admin])?;
        let missing =
            || Denial::not_found("sidecar_not_found", format!("No sidecar has the id {id}."));
        let sidecar = select(&tx, "id = $1", Some(id), 1).await?.pop().ok_or_else(missing)?;
        let sql = format!("DELETE FROM sidecars WHERE id = $1 AND NOT {CONNECTED}");
        if tx.execute(&sql, &[&id]).await? == 0 {
            let message = format!("{} is connected. Stop it first.", sidecar.name);
            return Err(Denial::conflict("conflict", message).into());
        }
        tx.audit(event.clone().detail(&sidecar)).await?;
        Ok(sidecar)
    }
    .await;
    tx.conclude(event, result).await
}
