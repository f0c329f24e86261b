//! The keys that sign checkpoints. They live in a file, so the database alone cannot forge one.

use std::{io::Write, path::PathBuf};

use ed25519_dalek::SigningKey;
use remit_policy::evidence::checkpoint::PublicKey;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Error, Result};

/// One secret key a line, in hex. The first signs, and the others are still trusted. It is read at
/// each use, so a new key needs no restart.
#[derive(Clone)]
pub struct KeyFile(PathBuf);

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PublicKeys {
    /// The key that signs now.
    pub public_key: PublicKey,
    /// That one, and those that signed before it.
    pub trusted: Vec<PublicKey>,
}

impl KeyFile {
    /// Makes the file if it is missing.
    pub fn open(path: PathBuf) -> Result<Self> {
        let file = Self(path);
        if !file.0.exists() {
            match file.create() {
                Ok(()) => {
                    tracing::info!(file = %file.0.display(), "made a key for audit checkpoints")
                }
                // Another replica was first.
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(file.fault(format!("cannot be created: {error}"))),
            }
        }
        file.read().map(|_| file)
    }

    fn create(&self) -> std::io::Result<()> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(|error| std::io::Error::other(error.to_string()))?;
        let path = std::path::absolute(&self.0)?;
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        writeln!(file, "{}", hex::encode(secret))?;
        file.as_file().sync_all()?;
        file.persist_noclobber(&path).map(drop).map_err(|error| error.error)
    }

    pub(super) fn signing_key(&self) -> Result<SigningKey> {
        Ok(self.read()?.swap_remove(0))
    }

    pub fn public_keys(&self) -> Result<PublicKeys> {
        let trusted: Vec<_> = self.read()?.iter().map(PublicKey::from).collect();
        Ok(PublicKeys { public_key: trusted[0], trusted })
    }

    /// At least one.
    pub(crate) fn read(&self) -> Result<Vec<SigningKey>> {
        let text = std::fs::read_to_string(&self.0)
            .map_err(|error| self.fault(format!("cannot be read: {error}")))?;
        let key =
            |word| hex::FromHex::from_hex(word).ok().map(|secret| SigningKey::from_bytes(&secret));
        let keys: Option<Vec<_>> =
            text.trim_start_matches('\u{feff}').split_whitespace().map(key).collect();
        keys.filter(|keys| !keys.is_empty())
            .ok_or_else(|| self.fault("must hold keys of 64 hex digits, one a line".into()))
    }

    fn fault(&self, what: String) -> Error {
        Error::Internal(format!("the audit key file {} {what}", self.0.display()))
    }
}
