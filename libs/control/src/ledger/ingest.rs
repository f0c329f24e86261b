//! Storing what a sidecar ships. Nothing that is wrong with one batch or record holds up another.

use std::collections::{BTreeSet, HashMap, HashSet};

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use remit_policy::{
    digest::Digest,
    evidence::continuity::{Fault, Position},
    ids::{ChainId, SidecarId},
    ledger::{Batch, Line, Outcome, Seal},
};

use super::{
    columns, plan_each_time, refusals,
    row::{self, Row, json},
    runs, totals,
};
use crate::{Control, Denial, Error, Result, Tx, sidecar_tokens::SidecarToken};

/// A call's time must be this near to its arrival, or a wrong clock could make endless partitions.
const MAX_SKEW: SignedDuration = SignedDuration::from_hours(400 * 24);

/// A batch, read.
struct Received {
    bytes: Bytes,
    seal: Seal,
    intact: bool,
    digest: Digest,
    faults: BTreeSet<Fault>,
    decisions: Vec<Row>,
    outcomes: Vec<Outcome>,
}

/// Stores whole sealed batches. Those that are stored already change nothing.
pub async fn ingest(
    control: &Control,
    token: &SidecarToken,
    sidecar: SidecarId,
    body: Bytes,
) -> Result<()> {
    let _turn = control.hub().ingesting.acquire().await;
    let (covered, now) = (token.clone(), control.now());
    let reading = tokio::task::spawn_blocking(move || read(&body, &covered, now));
    let mut batches = reading.await.map_err(|error| Error::Internal(error.to_string()))??;
    let mut due = false;
    for chain in batches.chunk_by_mut(|a, b| a.seal.chain == b.seal.chain) {
        let tx = plan_each_time(control.transaction(token.project_id).await?).await?;
        store(&tx, sidecar, chain, now).await?;
        due |= refusals::any_due(&tx).await?;
        tx.commit().await?;
    }
    if due {
        // The sidecar does not wait for the audit log's lock.
        let (control, project) = (control.clone(), token.project_id);
        tokio::spawn(async move {
            if let Err(error) = refusals::audit(&control, project).await {
                tracing::warn!(%error, "could not audit refused calls yet");
            }
        });
    }
    Ok(())
}

fn read(body: &Bytes, token: &SidecarToken, now: Timestamp) -> Result<Vec<Received>> {
    let mut rest = body.as_ref();
    let batches = std::iter::from_fn(|| Batch::take(&mut rest));
    let batches = batches.map(|batch| read_batch(body, &batch, token, now)).collect();
    if !rest.is_empty() {
        let length = rest.len();
        return Err(Denial::invalid(format!(
            "The last {length} bytes have no seal. Send whole batches."
        ))
        .into());
    }
    Ok(batches)
}

fn read_batch(body: &Bytes, batch: &Batch, token: &SidecarToken, now: Timestamp) -> Received {
    let (seal, intact) = (batch.seal, batch.is_intact());
    let mut faults = BTreeSet::from_iter((!intact).then_some(Fault::Damaged));
    let (mut decisions, mut outcomes) = (Vec::new(), Vec::new());
    for line in batch.lines() {
        match line {
            Ok(Line::Decision(decision)) => {
                let trusted = match (decision.application, &decision.environment) {
                    (None, None) => true,
                    (Some(id), Some(name)) => !id.0.is_nil() && token.covers(name, Some(id)),
                    _ => false,
                };
                let possible = |at: &Timestamp| now.duration_since(*at).abs() < MAX_SKEW;
                let at = Timestamp::from_microsecond(decision.at).ok().filter(possible);
                faults.extend(at.is_none().then_some(Fault::ImpossibleTime));
                if trusted {
                    let at = at.unwrap_or(now);
                    decisions.push(Row::new(decision, at, seal.batch.cast_signed(), !intact));
                } else {
                    faults.insert(Fault::OutOfScope);
                }
            }
            Ok(Line::Outcome(outcome)) => outcomes.push(outcome),
            Ok(Line::Seal(_)) | Err(_) => drop(faults.insert(Fault::UnreadableRecord)),
        }
    }
    let digest = if intact { seal.hash } else { Digest::of(batch.bytes) };
    Received {
        bytes: body.slice_ref(batch.bytes),
        seal,
        intact,
        digest,
        faults,
        decisions,
        outcomes,
    }
}

async fn store(
    tx: &Tx,
    sidecar: SidecarId,
    batches: &mut [Received],
    now: Timestamp,
) -> Result<()> {
    let Some(id) = batches.first().map(|batch| batch.seal.chain) else { return Ok(()) };
    // Locks the chain, so that two deliveries of one batch take turns.
    let chain = tx
        .query_one(
            "INSERT INTO ledger_chains (project_id, id, sidecar_id, received_at, head_batch,
                 head_hash, pruned_batch, pruned_hash)
             VALUES ($1, $2, $3, $4, 0, $5, 0, $5)
             ON CONFLICT (project_id, id) DO UPDATE SET received_at = $4
             RETURNING head_batch, head_hash, pruned_batch, closed, abandoned, sidecar_id",
            &[&tx.project, &id, &sidecar, &now, &Digest::default()],
        )
        .await?;
    if sidecar != chain.get(5) {
        let message = format!("The chain {id} is another sidecar's.");
        return Err(Denial::forbidden("forbidden", message).into());
    }
    let mut head = Position { batch: chain.get::<_, i64>(0).cast_unsigned(), hash: chain.get(1) };
    let pruned = 1..=chain.get::<_, i64>(2).cast_unsigned();
    let (mut closed, abandoned): (bool, bool) = (chain.get(3), chain.get(4));
    let mut stored = stored(tx, id, batches).await?;
    let mut taken: HashSet<_> = stored.iter().map(|&(number, _)| number).collect();
    let mut open = reopen(tx, id, batches).await?;
    let (mut new, mut finished) = (Vec::new(), Vec::new());

    for batch in batches {
        let number = batch.seal.batch;
        if pruned.contains(&number) || !stored.insert((number, batch.digest)) {
            continue;
        }
        if !taken.insert(number) {
            // Its calls are counted already, from the batch that came first.
            batch.faults.insert(Fault::Conflicting);
        } else {
            // Verification reports a gap from what is stored, so one that is filled later heals.
            head.follow(&batch.seal, batch.intact);
            batch.faults.extend((closed && number >= head.batch).then_some(Fault::AfterClose));
            closed |= batch.seal.last && batch.intact;
            for row in batch.decisions.drain(..) {
                finished.extend(if row.refused.is_some() {
                    Some(row)
                } else {
                    open.insert(row.n, row)
                });
            }
            for outcome in batch.outcomes.drain(..) {
                match open.remove(&outcome.n.cast_signed()) {
                    Some(row) => finished.push(Row { outcome: Some(outcome), ..row }),
                    None => batch.faults.extend((!abandoned).then_some(Fault::UnmatchedOutcome)),
                }
            }
        }
        if !batch.faults.is_empty() {
            tracing::warn!(%sidecar, chain = %id, number, faults = ?batch.faults, "a ledger batch is faulty");
        }
        new.push(&*batch);
    }

    tx.execute(
        "INSERT INTO ledger_batches (project_id, chain_id, received_at, number, digest, faults, bytes)
         SELECT $1, $2, $3, unnest($4::int8[]), unnest($5::bytea[]),
             string_to_array(unnest($6::text[]), ' '), unnest($7::bytea[])",
        columns!(tx.project, id, now; for batch in new =>
            batch.seal.batch.cast_signed(),
            batch.digest,
            batch.faults.iter().map(Fault::to_string).collect::<Vec<_>>().join(" "),
            batch.bytes.as_ref(),
        ),
    )
    .await?;
    tx.execute(
        "UPDATE ledger_chains SET head_batch = $3, head_hash = $4, closed = $5
         WHERE project_id = $1 AND id = $2",
        &[&tx.project, &id, &head.batch.cast_signed(), &head.hash, &closed],
    )
    .await?;
    let mut open: Vec<_> = open.into_values().collect();
    if closed {
        // A process that closes its own chain has stopped, and has left nothing behind.
        let sql = "UPDATE sidecars SET shipped_at = 'infinity' WHERE id = $1 AND chain_id = $2";
        tx.execute(sql, &[&sidecar, &id]).await?;
        finished.append(&mut open);
        finished.extend(take_open(tx, id).await?);
    } else if !open.is_empty() {
        tx.execute(
            "INSERT INTO open_calls SELECT $1, $2, unnest($3::int8[]), unnest($4::text[])
             ON CONFLICT DO NOTHING",
            columns!(tx.project, id; for row in open => row.n, json(row)),
        )
        .await?;
    }
    finish(tx, id, finished, &open).await
}

/// The numbers and digests of stored batches that share a number with one of these.
async fn stored(tx: &Tx, chain: ChainId, batches: &[Received]) -> Result<HashSet<(u64, Digest)>> {
    let rows = tx
        .query(
            "SELECT number, digest FROM ledger_batches
             WHERE project_id = $1 AND chain_id = $2 AND number = ANY($3)",
            columns!(tx.project, chain; for batch in batches => batch.seal.batch.cast_signed()),
        )
        .await?;
    Ok(rows.iter().map(|row| (row.get::<_, i64>(0).cast_unsigned(), row.get(1))).collect())
}

/// Takes out the open calls whose outcomes may be in these batches.
async fn reopen(tx: &Tx, chain: ChainId, batches: &[Received]) -> Result<HashMap<i64, Row>> {
    let outcomes = batches.iter().flat_map(|batch| &batch.outcomes);
    let ended: Vec<_> = outcomes.map(|outcome| outcome.n.cast_signed()).collect();
    let rows = tx
        .query(
            "DELETE FROM open_calls WHERE project_id = $1 AND chain_id = $2 AND n = ANY($3)
             RETURNING call",
            &[&tx.project, &chain, &ended],
        )
        .await?;
    Ok(parse_open(&rows)?.into_iter().map(|row| (row.n, row)).collect())
}

/// Takes out all of a chain's open calls, which will never finish.
pub(super) async fn take_open(tx: &Tx, chain: ChainId) -> Result<Vec<Row>> {
    let sql = "DELETE FROM open_calls WHERE project_id = $1 AND chain_id = $2 RETURNING call";
    parse_open(&tx.query(sql, &[&tx.project, &chain]).await?)
}

fn parse_open(rows: &[tokio_postgres::Row]) -> Result<Vec<Row>> {
    rows.iter().map(|row| Ok(serde_json::from_str(row.get(0))?)).collect()
}

/// Appends calls, and counts them in totals and runs. An open call shows only that its agent is alive.
pub(super) async fn finish(
    tx: &Tx,
    chain: ChainId,
    mut rows: Vec<Row>,
    open: &[Row],
) -> Result<()> {
    if rows.is_empty() && open.is_empty() {
        return Ok(());
    }
    rows.sort_by_cached_key(|row| (row.at, row.n));
    row::insert(tx, chain, &rows).await?;
    // Sidecars share totals and runs, so they take turns from here, after the heavy part.
    tx.execute("SELECT pg_advisory_xact_lock(2, hashtext($1::uuid::text))", &[&tx.project]).await?;
    totals::add(tx, &rows).await?;
    totals::add_last_calls(tx, &rows, open).await?;
    refusals::count(tx, &rows).await?;
    runs::add(tx, &rows).await
}
