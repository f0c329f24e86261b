//! The database schema, embedded in the binary.

use tokio_postgres::Client;

mod embedded {
    refinery::embed_migrations!("sql");
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("could not take the migration lock")]
    Lock(#[from] tokio_postgres::Error),
    #[error(transparent)]
    Migration(#[from] refinery::Error),
}

/// Brings the schema up to date. The lock that keeps replicas apart ends with the connection.
pub async fn run(mut client: Client) -> Result<(), Error> {
    client.batch_execute("SELECT pg_advisory_lock(hashtext('remit.migrations'))").await?;
    // During a rolling upgrade, an older replica may start on a newer schema.
    embedded::migrations::runner().set_abort_missing(false).run_async(&mut client).await?;
    Ok(())
}
