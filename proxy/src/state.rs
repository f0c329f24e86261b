//! The state folder: the sidecar's identity, and the snapshot that it decides from after a restart.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, BufRead, BufReader, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use remit_policy::{
    digest::Digest,
    ids::SidecarSecret,
    snapshot::{Delta, Entry, Snapshot, Version},
};
use serde::{Deserialize, Serialize};

use crate::{clock::Freshness, processes::Processes};

/// One line for each [`Record`]: the SHA-256 of its JSON, a space, and the JSON.
const JOURNAL: &str = "snapshot.journal";
const FRESHNESS: &str = "freshness.json";
/// A whole snapshot takes many lines, so that it is never all in memory as text.
const ENTRIES_A_LINE: usize = 128;

pub struct State {
    pub dir: PathBuf,
    pub secret: SidecarSecret,
    pub processes: Processes,
    _lock: File,
}

/// A snapshot, and the scope of the token that it was made for.
#[derive(Default)]
pub struct Saved {
    pub scope: Option<Digest>,
    pub snapshot: Snapshot,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    /// Entries of the next step.
    Part(Vec<Entry>),
    Step {
        scope: Option<Digest>,
        delta: Delta,
    },
}

impl Record {
    fn write_to(&self, file: &mut File) -> io::Result<()> {
        let json = serde_json::to_vec(self)?;
        file.write_all(&[Digest::of(&json).to_string().as_bytes(), b" ", &json, b"\n"].concat())
    }
}

impl State {
    /// Only a sidecar that is taking over from another may share the folder.
    pub fn open(dir: &Path, upgrading: bool) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let lock = File::create(dir.join("lock"))?;
        if !upgrading && lock.try_lock().is_err() {
            bail!("another sidecar is using it; give each its own, or pass --upgrade to take over");
        }
        lock.lock_shared()?;
        let file = dir.join("identity");
        if !file.exists() {
            replace(&file, |file| write!(file, "{}", uuid::Uuid::new_v4()))?;
        }
        let secret = fs::read_to_string(&file)?.trim().parse();
        let secret = secret.context("its `identity` file is damaged")?;
        Ok(Self { dir: dir.into(), secret, processes: Processes::join(dir)?, _lock: lock })
    }

    /// A damaged journal is not used at all, because the lost part may have held a suspension.
    pub fn load(&self) -> Saved {
        let journal = self.dir.join(JOURNAL);
        let Ok(file) = File::open(&journal) else { return Saved::default() };
        self.turn().map_err(Into::into).and_then(|_turn| replay(file)).unwrap_or_else(|error| {
            tracing::error!("not using {}: {error:#}", journal.display());
            Saved::default()
        })
    }

    /// Returns once the delta is on disk.
    pub fn save(&self, scope: Option<Digest>, mut delta: Delta) -> Result<()> {
        let (path, _turn) = (self.dir.join(JOURNAL), self.turn()?);
        if delta.from == Version::default() {
            return Ok(replace(&path, |file| {
                for part in std::mem::take(&mut delta.put).chunks(ENTRIES_A_LINE) {
                    Record::Part(part.into()).write_to(file)?;
                }
                Record::Step { scope, delta }.write_to(file)
            })?);
        }
        let mut journal = File::options().append(true).open(path)?;
        let length = journal.metadata()?.len();
        let step = Record::Step { scope, delta };
        let appended = step.write_to(&mut journal).and_then(|()| journal.sync_data());
        Ok(appended.or_else(|error| journal.set_len(length).and(Err(error)))?)
    }

    /// Two processes use the journal during an upgrade.
    fn turn(&self) -> io::Result<File> {
        let turn = File::open(&self.dir)?;
        turn.lock().map(|()| turn)
    }

    /// Makes sure that the next start waits for admin. It needs no free space.
    pub fn discard(&self) -> io::Result<()> {
        match fs::remove_file(self.dir.join(JOURNAL)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => File::open(&self.dir)?.sync_all(),
        }
    }

    pub fn freshness(&self) -> Freshness {
        let bytes = fs::read(self.dir.join(FRESHNESS)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    /// Not synced, so that it never delays a delta. If it is lost, the next start waits for admin.
    pub fn save_freshness(&self, freshness: Freshness) -> Result<()> {
        let mut next = tempfile::NamedTempFile::new_in(&self.dir)?;
        next.write_all(&serde_json::to_vec(&freshness)?)?;
        next.persist(self.dir.join(FRESHNESS))?;
        Ok(())
    }
}

fn replay(journal: File) -> Result<Saved> {
    let (mut saved, mut journal) = (Saved::default(), BufReader::new(journal));
    let (mut line, mut parts) = (Vec::new(), Vec::new());
    while journal.read_until(b'\n', &mut line)? > 0 {
        let whole = line.strip_suffix(b"\n").and_then(|line| line.split_at_checked(65));
        let (digest, json) = whole.context("a line is cut short")?;
        ensure!(digest[..64] == *Digest::of(json).to_string().as_bytes(), "a line was altered");
        let record = serde_json::from_slice(json)?;
        line.clear();
        let (scope, mut delta) = match record {
            Record::Step { scope, delta } => (scope, delta),
            Record::Part(entries) => {
                parts.extend(entries);
                continue;
            }
        };
        delta.put.append(&mut parts);
        let version = saved.snapshot.version;
        // Deltas from the two processes of an upgrade overlap. Each carries whole entries, so
        // one that starts earlier is as good.
        if delta.to > version {
            if Version::default() < delta.from && delta.from < version {
                delta.from = version;
            }
            saved.snapshot.apply(delta)?;
        }
        saved.scope = scope;
    }
    ensure!(parts.is_empty(), "it is cut short");
    Ok(saved)
}

fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    let mut next = tempfile::NamedTempFile::new_in(dir)?;
    write(next.as_file_mut())?;
    next.as_file().sync_data()?;
    next.persist(path)?;
    File::open(dir)?.sync_all()
}
