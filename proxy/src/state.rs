//! The state folder: the sidecar's identity, and the snapshot that it decides from after a restart.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use remit_policy::{
    digest::Digest,
    ids::SidecarId,
    snapshot::{Delta, Snapshot, Version},
};
use serde::{Deserialize, Serialize};

use crate::clock::Freshness;

/// One line for each delta: the SHA-256 of its JSON, a space, and the JSON.
const JOURNAL: &str = "snapshot.journal";
const FRESHNESS: &str = "freshness.json";

pub struct State {
    pub dir: PathBuf,
    pub id: SidecarId,
    _lock: File,
}

/// A snapshot, and the scope of the token that it was made for.
#[derive(Default)]
pub struct Saved {
    pub scope: Option<Digest>,
    pub snapshot: Snapshot,
}

#[derive(Serialize, Deserialize)]
struct Step<D> {
    scope: Option<Digest>,
    delta: D,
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
        let file = dir.join("id");
        if !file.exists() {
            replace(&file, uuid::Uuid::new_v4().to_string().as_bytes())?;
        }
        let id = fs::read_to_string(&file)?.trim().parse().context("its `id` file is damaged")?;
        Ok(Self { dir: dir.into(), id, _lock: lock })
    }

    /// A damaged journal is not used at all, because the lost part may have held a suspension.
    pub fn load(&self) -> Saved {
        let journal = self.dir.join(JOURNAL);
        let Ok(bytes) = fs::read(&journal) else { return Saved::default() };
        replay(&bytes).unwrap_or_else(|error| {
            tracing::error!("not using {}: {error:#}", journal.display());
            Saved::default()
        })
    }

    /// Returns once the delta is on disk.
    pub fn save(&self, scope: Option<Digest>, delta: &Delta) -> Result<()> {
        let json = serde_json::to_vec(&Step { scope, delta })?;
        let line = [Digest::of(&json).to_string().as_bytes(), b" ", &json, b"\n"].concat();
        let path = self.dir.join(JOURNAL);
        // Two processes write here during an upgrade.
        let turn = File::open(&self.dir)?;
        turn.lock()?;
        if delta.from == Version::default() {
            return Ok(replace(&path, &line)?);
        }
        let mut journal = File::options().append(true).open(path)?;
        let length = journal.metadata()?.len();
        let appended = journal.write_all(&line).and_then(|()| journal.sync_data());
        Ok(appended.or_else(|error| journal.set_len(length).and(Err(error)))?)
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

fn replay(journal: &[u8]) -> Result<Saved> {
    let mut saved = Saved::default();
    for line in journal.split_inclusive(|&byte| byte == b'\n') {
        let whole = line.strip_suffix(b"\n").and_then(|line| line.split_at_checked(65));
        let (digest, json) = whole.context("a line is cut short")?;
        ensure!(digest[..64] == *Digest::of(json).to_string().as_bytes(), "a line was altered");
        let Step::<Delta> { scope, mut delta } = serde_json::from_slice(json)?;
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
    Ok(saved)
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    let mut next = tempfile::NamedTempFile::new_in(dir)?;
    next.write_all(bytes)?;
    next.as_file().sync_data()?;
    next.persist(path)?;
    File::open(dir)?.sync_all()
}
