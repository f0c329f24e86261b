//! What sidecars last saw each MCP server and agent offer.

use jiff::Timestamp;
use remit_policy::{catalog::Catalog, digest::Digest, link::Listing, upstream::Upstream};

use crate::{Actor, Control, ProjectId, Result, Tx, Write, certification, upstreams};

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

/// What an upstream offers, if it has been listed as it is now configured.
pub(crate) async fn current(tx: &Tx, upstream: &Upstream) -> Result<Option<Catalog>> {
    if !upstream.protocol.has_catalog() {
        return Ok(None);
    }
    let listed = load(tx, &upstream.environment, &upstream.name).await?;
    Ok(listed.filter(|listed| listed.config == upstream.digest()).and_then(|listed| listed.catalog))
}

/// Stores a sidecar's listing, and makes due the deployments that it shows to have drifted.
pub async fn record(control: &Control, project: ProjectId, mut listing: Listing) -> Result<()> {
    // PostgreSQL cannot hold such a name, so the tool is never pinned, and never passes.
    listing
        .catalog
        .iter_mut()
        .for_each(|catalog| catalog.tools.retain(|name, _| !name.contains('\0')));
    let tx = control.transaction(project).await?;
    let upstream = upstreams::in_environment(&tx, &listing.environment, &listing.upstream).await?;
    // A listing that crossed a change of configuration describes what is no longer there.
    let Some(upstream) = upstream.filter(|upstream| upstream.digest() == listing.config) else {
        return Ok(());
    };
    if listing.catalog.is_err()
        || current(&tx, &upstream).await?.as_ref() == listing.catalog.as_ref().ok()
    {
        store(&tx, &listing).await?;
        return tx.commit().await;
    }
    let mut tx = Write::lock(control, tx, &Actor::system(project)).await?;
    store(&tx, &listing).await?;
    certification::mark_drift(&mut tx, &listing.environment, &listing.upstream).await?;
    tx.commit_now().await.map(drop)
}

async fn store(
    tx: &Tx,
    Listing { environment, upstream, config, catalog }: &Listing,
) -> Result<()> {
    let text = catalog.as_ref().ok().map(serde_json::to_string).transpose()?;
    let error = catalog.as_ref().err().map(|error| error.replace('\0', " "));
    let sql = "INSERT INTO catalogs AS old (environment, upstream, config, catalog, error, listed_at)
               VALUES ($1, $2, $3, $4, $5, $6)
               ON CONFLICT (project_id, environment, upstream) DO UPDATE
               SET config = $3, catalog = coalesce($4, CASE WHEN old.config = $3 THEN old.catalog END),
                   error = $5, listed_at = $6, listings = old.listings + 1";
    tx.execute(sql, &[environment, upstream, config, &text, &error, &tx.now]).await.map(drop)
}
