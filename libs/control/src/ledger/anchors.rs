//! Anchors: the newest batch of each chain, named in the audit log. A chain that is deleted or
//! rewritten whole agrees with itself, but no longer with the log, which is signed and exported.

use jiff::Timestamp;
use remit_policy::{
    digest::Digest,
    evidence::continuity::Fault,
    ids::{ChainId, SidecarId},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{columns, verify::Finding};
use crate::{Actor, Control, Event, ProjectId, Result, Tx};

const ANCHORED: &str = "ledger.anchored";
const PRUNED: &str = "ledger.pruned";
const CHAINS_AN_ENTRY: i64 = 500;
const ENTRIES_AT_ONCE: i64 = 100;

#[derive(Serialize, Deserialize)]
struct Anchor {
    sidecar_id: SidecarId,
    chain: ChainId,
    batch: i64,
    digest: Digest,
    received_at: Timestamp,
}

#[derive(Deserialize)]
struct Entry<T> {
    detail: T,
}

#[derive(Deserialize)]
struct Anchors {
    heads: Vec<Anchor>,
}

#[derive(Serialize, Deserialize)]
struct Pruning {
    before: Timestamp,
}

/// Anchors the chains that have grown since they last were.
pub(super) async fn add(control: &Control, project: ProjectId) -> Result<()> {
    let mut after = ChainId(uuid::Uuid::nil());
    loop {
        let sql =
            "SELECT sidecar_id, id AS chain, number AS batch, encode(digest, 'hex') AS digest,
                       newest.received_at
                   FROM ledger_chains AS chain, LATERAL (SELECT * FROM ledger_batches
                       WHERE chain_id = chain.id AND number = head_batch LIMIT 1) AS newest
                   WHERE head_batch <> anchored AND id > $1 ORDER BY id LIMIT $2";
        let heads: Vec<Anchor> =
            control.read(project).await?.all(sql, &[&after, &CHAINS_AN_ENTRY]).await?;
        let Some(last) = heads.last() else { return Ok(()) };
        after = last.chain;
        let mut tx = control.write(&Actor::system(project)).await?;
        tx.audit(Event::new(ANCHORED, project).detail(json!({"heads": heads}))).await?;
        tx.commit().await?;
        // Apart from the write, whose lock must not wait for ingest.
        let tx = control.transaction(project).await?;
        let sql = "UPDATE ledger_chains SET anchored = batch
                   FROM unnest($1::uuid[], $2::int8[]) AS head (chain, batch) WHERE id = chain";
        tx.execute(sql, columns!(; for head in heads => head.chain, head.batch)).await?;
        tx.commit().await?;
    }
}

/// Says in the audit log that batches from before this time are about to be removed.
pub(super) async fn release(
    control: &Control,
    project: ProjectId,
    before: Timestamp,
) -> Result<()> {
    let mut tx = control.write(&Actor::system(project)).await?;
    if kept_since(&tx).await? < before {
        tx.audit(Event::new(PRUNED, project).detail(Pruning { before })).await?;
    }
    tx.commit().await
}

async fn kept_since(tx: &Tx) -> Result<Timestamp> {
    let sql = "SELECT entry FROM audit_entries WHERE action = $1 ORDER BY sequence DESC LIMIT 1";
    let Some(row) = tx.query_opt(sql, &[&PRUNED]).await? else { return Ok(Timestamp::UNIX_EPOCH) };
    Ok(serde_json::from_slice::<Entry<Pruning>>(row.get(0))?.detail.before)
}

/// Checks some of the anchors that follow an audit entry. Gives the last entry, unless all are done.
pub(super) async fn check(tx: &Tx, after: i64, found: &mut Vec<Finding>) -> Result<Option<i64>> {
    let kept_since = kept_since(tx).await?;
    let sql = "SELECT sequence, entry FROM audit_entries
               WHERE action = $1 AND sequence > $2 AND at >= $3 ORDER BY sequence LIMIT $4";
    let entries = tx.query(sql, &[&ANCHORED, &after, &kept_since, &ENTRIES_AT_ONCE]).await?;
    for entry in &entries {
        let mut heads = serde_json::from_slice::<Entry<Anchors>>(entry.get(1))?.detail.heads;
        heads.retain(|head| head.received_at >= kept_since);
        let sql = "SELECT place, (SELECT name FROM sidecars WHERE id = sidecar)
                   FROM unnest($1::uuid[], $2::uuid[], $3::int8[], $4::bytea[])
                       WITH ORDINALITY AS head (sidecar, chain, batch, hash, place)
                   WHERE NOT EXISTS (SELECT FROM ledger_batches
                       WHERE (chain_id, number, digest) = (chain, batch, hash) OFFSET 0)";
        let erased = tx.query(
            sql,
            columns!(; for head in heads => head.sidecar_id, head.chain, head.batch, head.digest),
        ).await?;
        for row in erased {
            let head = &heads[row.get::<_, i64>(0) as usize - 1];
            found.push(Finding {
                sidecar_id: head.sidecar_id,
                sidecar: row.get(1),
                chain: head.chain,
                batch: head.batch.cast_unsigned(),
                fault: Fault::Erased,
                detail: Fault::Erased.describe().into(),
                received_at: head.received_at,
            });
        }
    }
    Ok(entries.get(ENTRIES_AT_ONCE as usize - 1).map(|last| last.get(0)))
}
