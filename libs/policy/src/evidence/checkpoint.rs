//! Admin's signed statement of how far an audit chain had come.

use std::{fmt, str::FromStr};

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{digest::Digest, governance::ProjectId};

/// An Ed25519 public key, written in hex.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String)]
pub struct PublicKey(#[serde(with = "hex")] [u8; 32]);

impl From<&SigningKey> for PublicKey {
    fn from(key: &SigningKey) -> Self {
        Self(key.verifying_key().to_bytes())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    pub project: ProjectId,
    /// The number of the last entry.
    pub sequence: i64,
    /// The hash of that entry, which covers all before it.
    pub hash: Digest,
    pub signed_at: Timestamp,
    pub public_key: PublicKey,
    #[serde(with = "hex")]
    #[schema(value_type = String)]
    pub signature: Vec<u8>,
}

impl Checkpoint {
    pub fn sign(
        key: &SigningKey,
        project: ProjectId,
        sequence: i64,
        hash: Digest,
        now: Timestamp,
    ) -> Self {
        let (public_key, signature) = (key.into(), Vec::new());
        let unsigned = Self { project, sequence, hash, signed_at: now, public_key, signature };
        Self { signature: key.sign(unsigned.statement().as_bytes()).to_bytes().into(), ..unsigned }
    }

    /// Whether its own key signed it. Whether that key is admin's is another question.
    pub fn is_signed(&self) -> bool {
        let verify = || {
            let signature = Signature::from_slice(&self.signature)?;
            VerifyingKey::from_bytes(&self.public_key.0)?
                .verify_strict(self.statement().as_bytes(), &signature)
        };
        verify().is_ok()
    }

    fn statement(&self) -> String {
        let Self { project, sequence, hash, signed_at, .. } = self;
        format!("remit audit checkpoint {project} {sequence} {hash} {signed_at}")
    }
}
