//! Sends sealed batches to admin, and deletes them once they are stored.
//!
//! Progress is kept only in memory. After a restart a segment is sent again from its start, and
//! admin ignores the batches that it has.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use bytes::BytesMut;
use remit_policy::{ledger::Batch, link::LEDGER_PATH};
use tokio::time::{sleep, timeout};

use super::{Spool, segment};
use crate::admin::Admin;

/// Enough to keep up with a saturated core. Only a batch that is larger makes a larger shipment.
const POST_BYTES: u64 = 1 << 20;
/// More than any batch, even with the longest lines.
const MAX_POST_BYTES: u64 = 8 << 20;
const PATIENCE: Duration = Duration::from_secs(30);
/// Each POST costs admin a transaction.
const PAUSE: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(1);
const LOOK_FOR_ORPHANS: Duration = Duration::from_secs(5);

pub struct Shipper {
    spool: &'static Spool,
    admin: &'static Admin,
    /// Serves one shipment after another.
    buffer: BytesMut,
}

impl Shipper {
    pub fn new(spool: &'static Spool, admin: &'static Admin) -> Self {
        Self { spool, admin, buffer: BytesMut::new() }
    }

    pub async fn run(&mut self) {
        let mut next_look = Instant::now();
        loop {
            let mut orphans = Ok(());
            if next_look <= Instant::now() {
                orphans = self.ship_orphans().await;
                next_look = Instant::now() + if orphans.is_ok() { LOOK_FOR_ORPHANS } else { RETRY };
            }
            let own = self.ship_own().await;
            if own.is_ok() {
                self.spool.count_refusals(true);
            }
            if let Err(error) = own.and(orphans) {
                tracing::warn!("the ledger waits in the spool: {error:#}");
                sleep(RETRY).await;
                continue;
            }
            sleep(PAUSE).await;
            timeout(LOOK_FOR_ORPHANS, self.spool.shippable.notified()).await.ok();
        }
    }

    /// Closes the chain and ships the rest of it.
    pub async fn finish(&mut self) -> Result<()> {
        self.spool.count_refusals(false);
        // Admin takes the end of this chain to mean that nothing is left.
        let orphans = self.ship_orphans().await;
        anyhow::ensure!(self.spool.sync(orphans.is_ok()), "the spool cannot be written");
        self.ship_own().await.and(orphans)?;
        Ok(fs::remove_dir_all(&self.spool.dir)?)
    }

    async fn ship_own(&mut self) -> Result<()> {
        // A sync holds this lock while it waits for the disk.
        let spool = self.spool;
        let synced = tokio::task::spawn_blocking(|| spool.synced.lock().clone()).await?;
        for path in segment::list(&spool.dir)?.into_iter().filter(|path| *path <= synced.segment) {
            let is_newest = path == synced.segment;
            let end = if is_newest { synced.length } else { path.metadata()?.len() };
            let mut start = {
                let mut shipped = spool.shipped.lock();
                if std::mem::take(&mut shipped.lost) || shipped.segment != path {
                    (shipped.segment, shipped.length) = (path.clone(), 0);
                }
                shipped.length
            };
            while start < end {
                start += self.ship(&path, start, end).await?;
                spool.shipped.lock().length = start;
            }
            if !is_newest {
                fs::remove_file(path)?;
            }
        }
        if segment::list(&spool.root)?.len() == 1 {
            spool.shipped.lock().until = Some(synced.at);
        }
        Ok(())
    }

    /// Ships the chains that earlier processes left. One that fails holds up no other.
    async fn ship_orphans(&mut self) -> Result<()> {
        let mut result = Ok(());
        for dir in segment::list(&self.spool.root)? {
            let shipped = self.ship_orphan(&dir).await;
            result = result.and(shipped.with_context(|| dir.display().to_string()));
        }
        result
    }

    async fn ship_orphan(&mut self, dir: &Path) -> Result<()> {
        let Some(chain) = dir.file_name().and_then(|name| name.to_str()?.parse().ok()) else {
            return Ok(());
        };
        let lock = File::open(dir)?;
        if lock.try_lock().is_err() {
            return Ok(());
        }
        let folder = dir.to_owned();
        // On a full disk this fails until shipping the earlier segments has made room.
        let closed =
            tokio::task::spawn_blocking(move || segment::close_chain(chain, &folder)).await?;
        let mut segments = segment::list(dir)?;
        if closed.is_err() {
            segments.pop();
        }
        for path in segments {
            let (mut start, end) = (0, path.metadata()?.len());
            while start < end {
                start += self.ship(&path, start, end).await?;
            }
            fs::remove_file(path)?;
        }
        closed?;
        Ok(fs::remove_dir(dir)?)
    }

    /// Makes one shipment from a stretch of a segment, and says how many bytes that dealt with.
    async fn ship(&mut self, segment: &Path, start: u64, end: u64) -> Result<u64> {
        let file = File::open(segment)?;
        for most in [POST_BYTES, MAX_POST_BYTES] {
            self.buffer.clear();
            self.buffer.resize((end - start).min(most) as usize, 0);
            file.read_exact_at(&mut self.buffer, start)?;
            let mut rest = &self.buffer[..];
            while Batch::take(&mut rest).is_some() {}
            let whole = self.buffer.len() - rest.len();
            if whole > 0 {
                let batches = self.buffer.split_to(whole).freeze();
                if most > POST_BYTES {
                    self.buffer = BytesMut::new();
                }
                self.admin.post(LEDGER_PATH, "application/jsonl", batches, PATIENCE).await?;
                return Ok(whole as u64);
            }
        }
        // Somebody has altered the file. Admin will show the gap; the rest must still go.
        let length = std::mem::take(&mut self.buffer).len();
        tracing::error!("skipping {length} unsealed bytes of {}", segment.display());
        Ok(length as u64)
    }
}
