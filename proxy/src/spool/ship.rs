//! Sends sealed batches to admin, and deletes them once they are stored.
//!
//! Progress is kept only in memory. After a restart a segment is sent again from its start, and
//! admin ignores the batches that it has.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use remit_policy::{ledger::Batch, link::LEDGER_PATH};
use tokio::time::{sleep, timeout};

use super::{Spool, segment};
use crate::admin::Admin;

/// Room for a few batches, even with the longest lines.
const POST_BYTES: u64 = 6 << 20;
const PATIENCE: Duration = Duration::from_secs(30);
/// Each POST costs admin a transaction.
const PAUSE: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(1);
const LOOK_FOR_ORPHANS: Duration = Duration::from_secs(5);

pub struct Shipper {
    spool: &'static Spool,
    admin: &'static Admin,
    /// How far this process's chain has been shipped.
    shipped: (PathBuf, u64),
}

impl Shipper {
    pub fn new(spool: &'static Spool, admin: &'static Admin) -> Self {
        Self { spool, admin, shipped: Default::default() }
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
        anyhow::ensure!(self.spool.sync(true), "the spool cannot be written");
        self.ship_own().await?;
        Ok(fs::remove_dir_all(&self.spool.dir)?)
    }

    async fn ship_own(&mut self) -> Result<()> {
        // A sync holds this lock while it waits for the disk.
        let spool = self.spool;
        let (newest, synced) = tokio::task::spawn_blocking(|| spool.synced.lock().clone()).await?;
        for path in segment::list(&spool.dir)?.into_iter().filter(|path| *path <= newest) {
            if self.shipped.0 != path {
                self.shipped = (path.clone(), 0);
            }
            let end = if path == newest { synced } else { path.metadata()?.len() };
            ship(self.admin, &path, &mut self.shipped.1, end).await?;
            if path != newest {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// Ships the chains that earlier processes left. One that fails holds up no other.
    async fn ship_orphans(&self) -> Result<()> {
        let mut result = Ok(());
        for dir in segment::list(&self.spool.root)? {
            let shipped = self.ship_orphan(&dir).await;
            result = result.and(shipped.with_context(|| dir.display().to_string()));
        }
        result
    }

    async fn ship_orphan(&self, dir: &Path) -> Result<()> {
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
            ship(self.admin, &path, &mut 0, path.metadata()?.len()).await?;
            fs::remove_file(path)?;
        }
        closed?;
        Ok(fs::remove_dir(dir)?)
    }
}

async fn ship(admin: &Admin, segment: &Path, shipped: &mut u64, end: u64) -> Result<()> {
    while *shipped < end {
        let length = (end - *shipped).min(POST_BYTES);
        let (mut file, mut bytes) = (File::open(segment)?, Vec::with_capacity(length as usize));
        file.seek(SeekFrom::Start(*shipped))?;
        file.take(length).read_to_end(&mut bytes)?;
        let mut rest = bytes.as_slice();
        while Batch::take(&mut rest).is_some() {}
        let whole = bytes.len() - rest.len();
        if whole == 0 {
            // Somebody has altered the file. Admin will show the gap; the rest must still go.
            tracing::error!("skipping {length} unsealed bytes of {}", segment.display());
            *shipped += length;
            continue;
        }
        bytes.truncate(whole);
        admin.post(LEDGER_PATH, "application/jsonl", bytes.into(), PATIENCE).await?;
        *shipped += whole as u64;
    }
    Ok(())
}
