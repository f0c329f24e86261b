//! The processes that share a state folder during an upgrade. Admin counts them as one sidecar, and
//! each may hold streams, so a version is acknowledged only once they all have it.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use remit_policy::snapshot::Version;

/// Each has a file, locked while it lives, that holds the version by which it decides.
pub struct Processes {
    dir: PathBuf,
    path: PathBuf,
    own: File,
}

impl Processes {
    pub fn join(state_dir: &Path) -> io::Result<Self> {
        let dir = state_dir.join("processes");
        fs::create_dir_all(&dir)?;
        // The file is locked before others can see it, or they would take it for a dead one's.
        let (own, path) = (
            tempfile::NamedTempFile::new_in(state_dir)?,
            dir.join(uuid::Uuid::new_v4().to_string()),
        );
        own.as_file().lock()?;
        Ok(Self { own: own.persist(&path)?, dir, path })
    }

    /// If it cannot be written, the other process acknowledges less than it might.
    pub fn note(&self, Version { epoch, sequence }: Version) {
        self.own.write_all_at([epoch, sequence].map(i64::to_be_bytes).as_flattened(), 0).ok();
    }

    /// The earliest among this process's version and those of the others.
    pub fn least(&self, own: Version) -> Version {
        let files = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        let others = files.map(|file| file.path()).filter(|path| *path != self.path);
        others.filter_map(|path| version_of(&path)).fold(own, Version::min)
    }
}

/// Nothing, if its process is gone.
fn version_of(path: &Path) -> Option<Version> {
    let mut file = match File::open(path) {
        Ok(file) => file,
        Err(error) => return (error.kind() != io::ErrorKind::NotFound).then(Version::default),
    };
    if file.try_lock_shared().is_ok() {
        fs::remove_file(path).ok();
        return None;
    }
    let mut numbers = [[0; 8]; 2];
    let read = file.read_exact(numbers.as_flattened_mut());
    let [epoch, sequence] = numbers.map(i64::from_be_bytes);
    Some(read.map(|()| Version { epoch, sequence }).unwrap_or_default())
}
