//! What sidecars last saw each MCP server and agent offer.

use jiff::Timestamp;
use remit_policy::{catalog::Catalog, digest::Digest, link::Listing};

use crate::{Control, ProjectId, Result, Tx};

#[derive(Clone, Debug)]
pub struct Listed {
    /// The digest of the configuration that was listed.
    pub config: Digest,
    /// The last listing of that configuration that worked.
    pub catalog: Option<Catalog>,
    /// Why the latest listing failed, if it did.
    pub error: Option<String>,
    /// Goes up with each listing, changed or not.
    pub listings: i64,
    pub listed_at: Timestamp,
}

pub async fn load(tx: &Tx, environment: &str, upstream: &str) -> Result<Option<Listed>> {
    let sql = "SELECT config, catalog, error, listings, listed_at FROM catalogs
               WHERE environment = $1 AND upstream = $2";
    let Some(row) = tx.query_opt(sql, &[&environment, &upstream]).await? else { return Ok(None) };
    Ok(Some(Listed {
        config: row.get(0),
        catalog: row.get::<_, Option<&str>>(1).map(serde_json::from_str).transpose()?,
        error: row.get(2),
        listings: row.get(3),
        listed_at: row.get(4),
    }))
}

/// Stores a sidecar's listing, and makes due the deployments that it shows to have drifted.
pub async fn record(control: &Control, project: ProjectId, listing: Listing) -> Result<()> {
    let Listing { environment, upstream, config, catalog } = listing;
    let tx = control.transaction(project).await?;
    let text = catalog.as_ref().ok().map(serde_json::to_string).transpose()?;
    let error = catalog.err().map(|error| error.replace('\0', " "));
    let sql = "INSERT INTO catalogs AS old (environment, upstream, config, catalog, error, listed_at)
               VALUES ($1, $2, $3, $4, $5, $6)
               ON CONFLICT (project_id, environment, upstream) DO UPDATE
               SET config = $3, catalog = coalesce($4, CASE WHEN old.config = $3 THEN old.catalog END),
                   error = $5, listed_at = $6, listings = old.listings + 1";
    tx.execute(sql, &[&environment, &upstream, &config, &text, &error, &tx.now]).await?;
    tx.commit().await
}
