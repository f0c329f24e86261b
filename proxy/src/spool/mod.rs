//! The ledger on its way to admin. A call is forwarded only once its decision has been written
//! here, so a killed process loses none; syncs follow within 50 ms.

mod backlog;
mod refusals;
mod segment;
pub mod ship;

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use remit_policy::{
    ids::ChainId,
    ledger::{Decision, Line, Outcome, Sealer},
    refusal::{Code, Refusal},
};
use tokio::sync::Notify;

use self::{backlog::Shipped, refusals::Refusals};

const SYNC_EVERY: Duration = Duration::from_millis(50);
const BATCH_BYTES: usize = 256 << 10;
/// What the write buffer keeps after a burst or a long prompt.
const BUFFER_BYTES: usize = 64 << 10;
const SEGMENT_BYTES: u64 = 8 << 20;

pub struct Spool {
    root: PathBuf,
    dir: PathBuf,
    pub chain: ChainId,
    /// Tells other processes that this chain is alive.
    _lock: File,
    writer: Mutex<Writer>,
    /// The newest segment, and how much of it is sealed and synced. Only that much is shipped, so
    /// that admin never holds a batch that a power cut could make us seal differently.
    synced: Mutex<Synced>,
    shipped: Mutex<Shipped>,
    written: Notify,
    shippable: Notify,
}

#[derive(Clone)]
struct Synced {
    segment: PathBuf,
    length: u64,
    at: Instant,
}

struct Writer {
    path: PathBuf,
    file: Arc<File>,
    length: u64,
    /// Lines that wait for the next write. They stay here while the disk refuses them.
    buffer: Vec<u8>,
    flush_scheduled: bool,
    failure: Option<String>,
    sealer: Sealer,
    unsealed: usize,
    /// The last call's number, and that of the last one whose decision is in the file.
    calls: u64,
    calls_written: u64,
    refusals: Refusals,
}

impl Writer {
    fn append(&mut self, line: &Line) {
        let start = self.buffer.len();
        line.write_to(&mut self.buffer);
        self.sealer.add(&self.buffer[start..]);
        self.unsealed += self.buffer.len() - start;
        if self.unsealed >= BATCH_BYTES {
            self.seal(false);
        }
    }

    fn append_decision(&mut self, mut decision: Decision) -> u64 {
        self.calls += 1;
        decision.n = self.calls;
        self.append(&Line::Decision(decision));
        self.calls
    }

    fn seal(&mut self, last: bool) {
        let seal = self.sealer.seal(last);
        Line::Seal(seal).write_to(&mut self.buffer);
        (self.sealer, self.unsealed) = (Sealer::after(&seal), 0);
    }

    fn flush(&mut self) {
        if self.buffer.is_empty() {
            return;
        }
        // A write that failed may have left part of itself.
        let repaired = if self.failure.is_some() { self.file.set_len(self.length) } else { Ok(()) };
        match repaired.and_then(|()| self.file.write_all(&self.buffer)) {
            Ok(()) => {
                self.length += self.buffer.len() as u64;
                self.calls_written = self.calls;
                self.buffer.clear();
                self.buffer.shrink_to(BUFFER_BYTES);
                if self.failure.take().is_some() {
                    tracing::info!("the spool can be written again");
                }
            }
            Err(error) => {
                if self.failure.replace(error.to_string()).is_none() {
                    tracing::error!("refusing calls until the spool can be written: {error}");
                }
            }
        }
    }

    fn health(&self) -> Result<(), Refusal> {
        self.failure.as_ref().map_or(Ok(()), |cause| {
            Err(Code::LedgerUnavailable.because(format!(
                "The call could not be recorded, so it was not made: {cause}. Free space in the sidecar's state folder."
            )))
        })
    }
}

impl Spool {
    pub fn open(state_dir: &Path) -> io::Result<Self> {
        let (root, chain) = (state_dir.join("spool"), ChainId(uuid::Uuid::now_v7()));
        // The folder gets its name only once it is locked, or another process might adopt it.
        let (unnamed, dir) = (root.join(format!(".{chain}")), root.join(chain.to_string()));
        fs::create_dir_all(&unnamed)?;
        let lock = File::open(&unnamed)?;
        lock.lock()?;
        fs::rename(unnamed, &dir)?;
        let sealer = Sealer::new(chain);
        let (path, file) = segment::create(&dir, &sealer)?;
        let writer = Writer {
            path: path.clone(),
            file: file.into(),
            length: 0,
            buffer: Vec::new(),
            flush_scheduled: false,
            failure: None,
            sealer,
            unsealed: 0,
            calls: 0,
            calls_written: 0,
            refusals: Refusals::default(),
        };
        let (shipped, written, shippable) = Default::default();
        let synced = Synced { segment: path, length: 0, at: Instant::now() }.into();
        let writer = writer.into();
        Ok(Self { root, dir, chain, _lock: lock, writer, synced, shipped, written, shippable })
    }

    pub fn health(&self) -> Result<(), Refusal> {
        self.writer.lock().health()
    }

    /// Numbers an allowed call. It may be forwarded once [`Self::commit`] succeeds.
    pub fn allowed(&self, decision: Decision) -> Result<u64, Refusal> {
        let mut writer = self.writer.lock();
        writer.health()?;
        Ok(writer.append_decision(decision))
    }

    pub async fn commit(&self, call: u64) -> Result<(), Refusal> {
        // The other calls that are ready on this thread run first, and share the write.
        tokio::task::yield_now().await;
        let mut writer = self.writer.lock();
        if writer.calls_written < call {
            self.flush(&mut writer);
            writer.health()?;
        }
        Ok(())
    }

    pub fn refused(&self, decision: Decision) {
        let mut writer = self.writer.lock();
        let has_room = writer.failure.is_none();
        if writer.refusals.deserves_a_line(&decision, has_room) {
            writer.append_decision(decision);
            self.flush(&mut writer);
        }
    }

    /// Written once this thread has nothing more urgent to do, such as sending the reply.
    pub fn finished(&'static self, outcome: Outcome) {
        let mut writer = self.writer.lock();
        writer.append(&Line::Outcome(outcome));
        if std::mem::replace(&mut writer.flush_scheduled, true) {
            return;
        }
        drop(writer);
        tokio::spawn(async {
            tokio::task::yield_now().await;
            let mut writer = self.writer.lock();
            writer.flush_scheduled = false;
            self.flush(&mut writer);
        });
    }

    fn flush(&self, writer: &mut Writer) {
        writer.flush();
        self.written.notify_one();
    }

    /// Writes the counts of refusals that got no line of their own.
    pub fn count_refusals(&self, shipped: bool) {
        let mut writer = self.writer.lock();
        if writer.failure.is_none() {
            for decision in writer.refusals.take_counted(shipped) {
                writer.append_decision(decision);
                self.written.notify_one();
            }
        }
    }

    pub async fn keep_synced(&'static self) {
        loop {
            self.written.notified().await;
            tokio::time::sleep(SYNC_EVERY).await;
            if !tokio::task::spawn_blocking(|| self.sync(false)).await.unwrap_or(false) {
                self.written.notify_one();
            }
        }
    }

    /// Seals what has been written and makes it durable. `last` closes the chain.
    pub fn sync(&self, last: bool) -> bool {
        // One sync at a time, so that what counts as synced only moves forward.
        let mut synced = self.synced.lock();
        let mut writer = self.writer.lock();
        if writer.unsealed > 0 || last {
            writer.seal(last);
        }
        writer.flush();
        if writer.failure.is_some() {
            return false;
        }
        let (file, length) = (writer.file.clone(), writer.length);
        let reached = Synced { segment: writer.path.clone(), length, at: Instant::now() };
        if length >= SEGMENT_BYTES
            && !last
            && let Ok((path, next)) = segment::create(&self.dir, &writer.sealer)
        {
            (writer.path, writer.file, writer.length) = (path, next.into(), 0);
        }
        drop(writer);
        let is_new = synced.length == 0 || synced.segment != reached.segment;
        let named =
            if is_new { File::open(&self.dir).and_then(|dir| dir.sync_all()) } else { Ok(()) };
        if let Err(error) = named.and_then(|()| file.sync_data()) {
            tracing::error!("cannot sync the spool: {error}");
            return false;
        }
        *synced = reached;
        self.shippable.notify_one();
        true
    }
}
