//! Codes by which admin knows a hold or a revocation as its own, when a sidecar hands it back.

use ed25519_dalek::SigningKey;
use hmac::{Hmac, KeyInit, Mac};
use remit_policy::{digest::Digest, restore::Receipts, snapshot::Entry};
use sha2::Sha256;
use uuid::Uuid;

use crate::{Error, ProjectId, Result, evidence::signing::KeyFile};

/// One code for each audit key. The first issues, and all are honoured.
pub struct Issuer(Vec<Hmac<Sha256>>);

impl Issuer {
    pub fn new(keys: &KeyFile, project: ProjectId) -> Result<Self> {
        let start = |key: &SigningKey| {
            let code = Hmac::new_from_slice(key.as_bytes());
            let code = code.map_err(|error| Error::Internal(error.to_string()))?;
            Ok(code.chain_update(format!("remit receipt {project} ")))
        };
        keys.read()?.iter().map(start).collect::<Result<_>>().map(Self)
    }

    /// For the stops among these entries, which are JSON.
    pub fn issue<'a>(&self, entries: impl Iterator<Item = &'a str>) -> Result<Receipts> {
        let is_stop =
            |text: &&str| text.starts_with(r#"{"hold""#) || text.starts_with(r#"{"revocation""#);
        let mut receipts = Receipts::new();
        for text in entries.filter(is_stop) {
            let entry: Entry = serde_json::from_str(text)?;
            let code = self.0[0].clone().chain_update(serde_json::to_vec(&entry)?).finalize();
            receipts.extend(id(&entry).map(|id| (id, Digest(code.into_bytes().into()))));
        }
        Ok(receipts)
    }

    pub fn honours(&self, receipts: &Receipts, entry: &Entry) -> bool {
        let receipt = id(entry).and_then(|id| receipts.get(&id));
        let (Some(receipt), Ok(text)) = (receipt, serde_json::to_vec(entry)) else { return false };
        self.0.iter().any(|code| code.clone().chain_update(&text).verify_slice(&receipt.0).is_ok())
    }
}

fn id(entry: &Entry) -> Option<Uuid> {
    match entry {
        Entry::Hold(hold) => Some(hold.id.0),
        Entry::Revocation(revocation) => Some(revocation.id),
        _ => None,
    }
}
