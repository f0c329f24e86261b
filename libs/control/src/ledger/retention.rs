//! Upkeep: giving up on dead chains, anchoring the others, and removing what is past its time.

use jiff::{SignedDuration, Timestamp};
use remit_policy::ids::ChainId;

use super::{
    anchors,
    ingest::{finish, take_open},
    refusals, start_of_day,
};
use crate::{Control, Denial, ProjectId, Result, calls::leases, projects};

/// Each transaction removes this many batches at most, so that it never holds up a live chain.
const BATCHES_AT_ONCE: i64 = 2000;

/// Keeps at least `days` days of every project's ledger. It is safe to run twice, or twice at once.
pub async fn maintain(control: &Control, days: u32) -> Result<()> {
    let kept = SignedDuration::from_hours(24 * i64::from(days));
    let cutoff = control.now().checked_sub(kept).ok().filter(|_| days > 0);
    let cutoff =
        cutoff.ok_or_else(|| Denial::invalid("The ledger's retention is out of range."))?;
    let cutoff = start_of_day(cutoff.max(Timestamp::UNIX_EPOCH));
    for project in projects::all(control).await? {
        abandon_dead_chains(control, project.id).await?;
        refusals::audit(control, project.id).await?;
        anchors::add(control, project.id).await?;
        prune_batches(control, project.id, cutoff).await?;
        prune_derived(control, project.id, cutoff).await?;
    }
    let sql = "SELECT drop_call_partitions(($1::timestamptz AT TIME ZONE 'UTC')::date)";
    control.client().await?.execute(sql, &[&cutoff]).await?;
    Ok(())
}

/// A sidecar that restarts closes its old chains itself. This is for those that never come back.
async fn abandon_dead_chains(control: &Control, project: ProjectId) -> Result<()> {
    loop {
        let tx = control.transaction(project).await?;
        let sql = "UPDATE ledger_chains SET abandoned = true WHERE id = (
                       SELECT id FROM ledger_chains AS chain
                       WHERE id IN (SELECT chain_id FROM open_calls)
                           AND received_at < $1::timestamptz - interval '1 day'
                           AND NOT EXISTS (SELECT FROM sidecars WHERE id = chain.sidecar_id
                                           AND seen_at > $1::timestamptz - interval '1 day')
                       LIMIT 1 FOR UPDATE SKIP LOCKED)
                   RETURNING id";
        let Some(row) = tx.query_opt(sql, &[&tx.now]).await? else { return Ok(()) };
        finish(&tx, row.get(0), take_open(&tx, row.get(0)).await?, &[]).await?;
        tx.commit().await?;
    }
}

/// Removes the old beginning of each chain, and keeps the hash that the rest must follow.
async fn prune_batches(control: &Control, project: ProjectId, cutoff: Timestamp) -> Result<()> {
    let sql = "SELECT id FROM ledger_chains AS chain WHERE $1 > (
                   SELECT received_at FROM ledger_batches WHERE chain_id = chain.id ORDER BY number LIMIT 1)";
    let chains = control.read(project).await?.query(sql, &[&cutoff]).await?;
    if !chains.is_empty() {
        anchors::release(control, project, cutoff).await?;
    }
    for chain in chains.iter().map(|row| row.get::<_, ChainId>(0)) {
        while prune_chain(control, project, chain, cutoff).await? {}
    }
    Ok(())
}

/// Whether it removed anything.
async fn prune_chain(
    control: &Control,
    project: ProjectId,
    chain: ChainId,
    cutoff: Timestamp,
) -> Result<bool> {
    let tx = control.transaction(project).await?;
    tx.execute("SELECT FROM ledger_chains WHERE id = $1 FOR UPDATE", &[&chain]).await?;
    let sql = "SELECT number, received_at FROM ledger_batches WHERE chain_id = $1 ORDER BY number LIMIT $2";
    let first = tx.query(sql, &[&chain, &BATCHES_AT_ONCE]).await?;
    let old = first.iter().take_while(|batch| batch.get::<_, Timestamp>(1) < cutoff);
    let Some(last) = old.last().map(|batch| batch.get::<_, i64>(0)) else { return Ok(false) };
    let sql = "SELECT bytes FROM ledger_batches WHERE chain_id = $1 AND number = $2
               ORDER BY 'conflicting' = ANY(faults) LIMIT 1";
    let stored = tx.query_one(sql, &[&chain, &last]).await?;
    let hash = remit_policy::ledger::Batch::take(&mut stored.get(0)).map(|batch| batch.seal.hash);
    let sql = "WITH removed AS (DELETE FROM ledger_batches WHERE chain_id = $1 AND number <= $2)
               UPDATE ledger_chains SET pruned_batch = $2, pruned_hash = $3
               WHERE id = $1 AND $2 BETWEEN pruned_batch AND head_batch";
    tx.execute(sql, &[&chain, &last, &hash.unwrap_or_default()]).await?;
    tx.commit().await?;
    Ok(true)
}

async fn prune_derived(control: &Control, project: ProjectId, cutoff: Timestamp) -> Result<()> {
    let tx = control.transaction(project).await?;
    for sql in [
        "DELETE FROM call_totals WHERE start < $1",
        "DELETE FROM call_days WHERE day < $1",
        "DELETE FROM resource_totals WHERE day < $1",
        "DELETE FROM replays WHERE created_at < $1",
        "DELETE FROM runs WHERE started_at < $1 AND last_call_at < $1",
        "DELETE FROM ledger_chains AS chain WHERE received_at < $1 AND pruned_batch = head_batch
             AND closed AND NOT EXISTS (SELECT FROM ledger_batches WHERE chain_id = chain.id)",
        "DELETE FROM sidecars WHERE stale_at < least($1, now())",
    ] {
        tx.execute(sql, &[&cutoff]).await?;
    }
    leases::forget_past_windows(&tx).await?;
    tx.commit().await
}
