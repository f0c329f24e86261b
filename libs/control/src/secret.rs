//! Tokens and keys: shown once, and stored as a hash.

use std::fmt;

use remit_policy::digest::Digest;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Error, Result};

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Secret(String);

impl Secret {
    /// The prefix tells people and secret scanners what it opens.
    pub fn generate(prefix: &str) -> Result<Self> {
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes).map_err(|error| Error::Internal(error.to_string()))?;
        Ok(Self(format!("{prefix}_{}", hex::encode(bytes))))
    }

    /// A new identity for an agent.
    pub fn key() -> Result<Self> {
        Self::generate("remit_key")
    }

    pub fn hash(&self) -> Digest {
        Digest::of(&self.0)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// A row as it is stored, with the hash of its secret.
#[derive(Serialize)]
pub(crate) struct Hashed<'a, T> {
    #[serde(flatten)]
    pub row: &'a T,
    pub hash: Digest,
}

/// Finds a bearer's unrevoked row in a table of tokens, in whichever project it is.
pub(crate) async fn find<T: serde::de::DeserializeOwned>(
    control: &crate::Control,
    table: &str,
    bearer: &Secret,
) -> Result<(crate::Tx, T)> {
    row(control, table, "revoked_at IS NULL", bearer).await
}

/// Finds the row that has a bearer's hash and meets an SQL condition.
pub(crate) async fn row<T: serde::de::DeserializeOwned>(
    control: &crate::Control,
    table: &str,
    condition: &str,
    bearer: &Secret,
) -> Result<(crate::Tx, T)> {
    let hash = bearer.hash().to_string();
    let tx = control.read(crate::ProjectId(uuid::Uuid::nil())).await?;
    tx.execute("SELECT set_config('remit.bearer', $1, true)", &[&hash]).await?;
    let sql = format!("SELECT * FROM {table} WHERE hash = $1 AND {condition}");
    let row = tx.first(&sql, &[&hash]).await?.ok_or_else(unauthenticated)?;
    Ok((tx, row))
}

/// Opens the rest of the project that a bearer's row was found in.
pub(crate) async fn enter(tx: &crate::Tx, project: crate::ProjectId) -> Result<()> {
    let sql = "SELECT set_config('remit.project', $1, true)";
    tx.execute(sql, &[&project.to_string()]).await.map(drop)
}

pub fn unauthenticated() -> Error {
    let message = "Send a valid token, as `Authorization: Bearer` or `X-API-Key`.";
    let kind = remit_policy::governance::denial::Kind::Unauthenticated;
    crate::Denial::new(kind, "unauthenticated", message).into()
}
