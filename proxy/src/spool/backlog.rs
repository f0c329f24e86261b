//! How much of the spool admin has yet to receive.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use super::{Spool, segment};

/// How far this process's chain has been shipped.
#[derive(Default)]
pub(super) struct Shipped {
    pub segment: PathBuf,
    pub length: u64,
    /// Admin has every call from before this, of any process.
    pub until: Option<Instant>,
    /// Admin has lost what it was sent.
    pub lost: bool,
}

impl Spool {
    /// What is on disk and not yet with admin, from earlier starts too.
    pub fn backlog_bytes(&self) -> u64 {
        let shipped = self.shipped.lock();
        let chains = segment::list(&self.root).unwrap_or_default();
        let segments = chains.iter().flat_map(|chain| segment::list(chain).unwrap_or_default());
        let unshipped = |segment: PathBuf| {
            let done = if segment == shipped.segment { shipped.length } else { 0 };
            segment.metadata().map_or(0, |file| file.len().saturating_sub(done))
        };
        segments.map(unshipped).sum()
    }

    /// How old a call that admin lacks can be, if that is known.
    pub fn behind(&self) -> Option<Duration> {
        if self.backlog_bytes() == 0 {
            return Some(Duration::ZERO);
        }
        self.shipped.lock().until.map(|until| until.elapsed())
    }

    /// Ships once more what is still on disk.
    pub fn ship_again(&self) {
        self.shipped.lock().lost = true;
        self.shippable.notify_one();
    }
}
