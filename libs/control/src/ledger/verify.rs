//! Checking the stored batches against their seals and each other, and then against the audit
//! log, a stretch at a time.

use std::pin::pin;

use futures_util::TryStreamExt;
use jiff::Timestamp;
use remit_policy::{
    digest::Digest,
    evidence::continuity::{Fault, Position},
    ids::{ChainId, SidecarId},
    ledger::Batch,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{anchors, read};
use crate::{Actor, Control, Denial, Paging, Params, Result, Tx};

/// One request reads about this much.
const STRETCH_BYTES: usize = 64 << 20;
const STRETCH_CHAINS: i64 = 500;
const BATCHES_AT_ONCE: i64 = 500;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = LedgerFinding)]
pub struct Finding {
    pub sidecar_id: SidecarId,
    pub sidecar: Option<String>,
    pub chain: ChainId,
    pub batch: u64,
    pub fault: Fault,
    pub detail: String,
    /// When the batch, or the one after a gap, arrived.
    pub received_at: Timestamp,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = LedgerVerification)]
pub struct Verification {
    /// How many were checked to their end.
    pub chains: u64,
    pub batches: u64,
    pub records: u64,
    pub faults: Vec<Finding>,
    /// Pass it as `after` to go on. Null when the whole ledger has been checked.
    pub next: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum Next {
    Chains(Cursor),
    /// Those after this audit entry.
    Anchors(i64),
}

/// How far a chain has been checked.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Cursor {
    chain: ChainId,
    /// The number and digest of the last row read.
    row: (i64, Digest),
    position: Position,
}

pub async fn verify(control: &Control, actor: &Actor, paging: &Paging) -> Result<Verification> {
    let decode = |text: &String| serde_json::from_slice(&hex::decode(text).ok()?).ok();
    let invalid = || Denial::invalid("after: pass the `next` of the reply before");
    let resume = paging.after.as_ref().map(|text| decode(text).ok_or_else(invalid)).transpose()?;
    let tx = read(control, actor.project).await?;
    let mut check = Check { tx: &tx, bytes: 0, found: Verification::default() };
    let next = match resume {
        None => chains(&mut check, None).await?,
        Some(Next::Chains(cursor)) => chains(&mut check, Some(cursor)).await?,
        Some(anchors) => anchors,
    };
    let next = match next {
        Next::Anchors(after) => {
            anchors::check(&tx, after, &mut check.found.faults).await?.map(Next::Anchors)
        }
        chains => Some(chains),
    };
    let next = next.as_ref().map(serde_json::to_vec).transpose()?.map(hex::encode);
    Ok(Verification { next, ..check.found })
}

async fn chains(check: &mut Check<'_>, resume: Option<Cursor>) -> Result<Next> {
    let sql =
        "SELECT *, (SELECT name FROM sidecars WHERE id = sidecar_id) AS sidecar FROM ledger_chains
               WHERE $1::uuid IS NULL OR id >= $1 ORDER BY id LIMIT $2";
    let chains =
        check.tx.query(sql, &[&resume.map(|cursor| cursor.chain), &(STRETCH_CHAINS + 1)]).await?;
    for (index, chain) in (0..).zip(&chains) {
        let start = position(chain, "pruned_batch", "pruned_hash");
        let fresh =
            Cursor { chain: chain.get("id"), row: (i64::MIN, Digest::default()), position: start };
        let mut cursor = resume.filter(|cursor| cursor.chain == fresh.chain).unwrap_or(fresh);
        if start.batch > cursor.position.batch {
            // Retention has overtaken the check.
            cursor.position = start;
        }
        if index == STRETCH_CHAINS || !check.chain(chain, &mut cursor).await? {
            return Ok(Next::Chains(cursor));
        }
    }
    Ok(Next::Anchors(0))
}

fn position(chain: &tokio_postgres::Row, batch: &str, hash: &str) -> Position {
    Position { batch: chain.get::<_, i64>(batch).cast_unsigned(), hash: chain.get(hash) }
}

struct Check<'a> {
    tx: &'a Tx,
    bytes: usize,
    found: Verification,
}

impl Check<'_> {
    /// False if the stretch ended before the chain did.
    async fn chain(&mut self, chain: &tokio_postgres::Row, cursor: &mut Cursor) -> Result<bool> {
        let sql = "SELECT number, digest, received_at, faults, bytes FROM ledger_batches
                   WHERE chain_id = $1 AND (number, digest) > ($2, $3) ORDER BY number, digest LIMIT $4";
        loop {
            let (from, mut read) = (*cursor, 0);
            let params: Params = &[&from.chain, &from.row.0, &from.row.1, &BATCHES_AT_ONCE];
            let mut rows = pin!(self.tx.client().query_raw(sql, params.iter().copied()).await?);
            while let Some(row) = rows.try_next().await? {
                for (batch, fault) in self.batch(&row, cursor) {
                    self.report(chain, batch, fault, row.get("received_at"));
                }
                read += 1;
                if self.bytes >= STRETCH_BYTES {
                    return Ok(false);
                }
            }
            if read < BATCHES_AT_ONCE {
                break;
            }
        }
        let (head, end) = (position(chain, "head_batch", "head_hash"), cursor.position);
        if end.batch < head.batch {
            self.report(chain, end.batch + 1, Fault::Missing, chain.get("received_at"));
        } else if end.batch == head.batch && end.hash != head.hash {
            self.report(chain, end.batch, Fault::Damaged, chain.get("received_at"));
        }
        self.found.chains += 1;
        Ok(true)
    }

    fn batch(&mut self, row: &tokio_postgres::Row, cursor: &mut Cursor) -> Vec<(u64, Fault)> {
        cursor.row = (row.get("number"), row.get("digest"));
        let (number, mut bytes): (_, &[u8]) = (cursor.row.0.cast_unsigned(), row.get("bytes"));
        self.bytes += bytes.len();
        self.found.batches += 1;
        let noted =
            row.get::<_, Vec<&str>>("faults").into_iter().filter_map(|name| name.parse().ok());
        let mut faults: Vec<_> = noted.map(|fault| (number, fault)).collect();
        // Its place was taken when it arrived, so it is no link in the chain.
        if faults.contains(&(number, Fault::Conflicting)) {
            return faults;
        }
        let batch = Batch::take(&mut bytes);
        let sound = batch.is_some_and(|Batch { seal, .. }| {
            bytes.is_empty()
                && (seal.chain, seal.batch, seal.hash) == (cursor.chain, number, cursor.row.1)
        }) && batch.is_some_and(|batch| batch.is_intact());
        faults.extend((!sound).then_some((number, Fault::Damaged)));
        if let Some(batch) = batch {
            self.found.records += memchr::memchr_iter(b'\n', batch.records).count() as u64;
            faults.extend(cursor.position.follow(&batch.seal, sound));
        }
        faults.sort_unstable();
        faults.dedup();
        faults
    }

    fn report(
        &mut self,
        chain: &tokio_postgres::Row,
        batch: u64,
        fault: Fault,
        received_at: Timestamp,
    ) {
        self.found.faults.push(Finding {
            sidecar_id: chain.get("sidecar_id"),
            sidecar: chain.get("sidecar"),
            chain: chain.get("id"),
            batch,
            fault,
            detail: fault.describe().into(),
            received_at,
        });
    }
}
