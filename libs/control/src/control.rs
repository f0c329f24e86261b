//! The handle that every operation starts from.

use std::{sync::Arc, time::Duration};

use deadpool_postgres::{Manager, Pool, Runtime};
use jiff::Timestamp;
use tokio_postgres::{Client, Config, Connection, Socket, tls::MakeTlsConnect};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Actor, Error, ProjectId, Result, Tx, Write, link};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, clap::Args)]
pub struct DatabaseArgs {
    /// PostgreSQL URL, for a role that is neither a superuser nor BYPASSRLS. Add `sslmode=require`
    /// for verified TLS.
    #[arg(long, env = "REMIT_DATABASE_URL", hide_env_values = true)]
    pub database_url: String,
    /// The most pooled connections to open.
    #[arg(long, env = "REMIT_DATABASE_CONNECTIONS", default_value_t = 16, value_parser = clap::value_parser!(u16).range(2..))]
    pub database_connections: u16,
}

impl DatabaseArgs {
    pub fn new(url: impl Into<String>) -> Self {
        Self { database_url: url.into(), database_connections: 16 }
    }
}

#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> Timestamp + Send + Sync>);

impl Clock {
    pub fn new(now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self(Arc::new(now))
    }

    pub fn system() -> Self {
        Self::new(Timestamp::now)
    }

    /// In whole microseconds, which is all that PostgreSQL keeps.
    pub fn now(&self) -> Timestamp {
        let now = self.0();
        Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("the database URL is not valid")]
    Url(#[source] tokio_postgres::Error),
    #[error("could not set up TLS for the database")]
    Tls(#[from] rustls::Error),
    #[error("could not set up the connection pool")]
    Pool(#[from] deadpool_postgres::BuildError),
    #[error("could not connect to the database")]
    Connect(#[from] Error),
    #[error(
        "the database role {0} is a superuser or has BYPASSRLS, so projects would not be kept apart; \
         connect as a plain role that owns the database"
    )]
    Privileged(String),
    #[error("could not migrate the database")]
    Migrate(#[from] remit_migrations::Error),
}

#[derive(Clone)]
pub struct Control(Arc<Shared>);

struct Shared {
    pool: Pool,
    config: Config,
    tls: MakeRustlsConnect,
    clock: Clock,
    hub: link::Hub,
}

type TlsStream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

impl Control {
    /// Connects, checks the role and migrates.
    pub async fn connect(args: &DatabaseArgs, clock: Clock) -> Result<Self, StartError> {
        let mut config: Config = args.database_url.parse().map_err(StartError::Url)?;
        config.application_name("remit").connect_timeout(TIMEOUT);
        let tls = tls()?;
        let pool = Pool::builder(Manager::new(config.clone(), tls.clone()))
            .max_size(args.database_connections.into())
            .runtime(Runtime::Tokio1)
            .wait_timeout(Some(TIMEOUT))
            .create_timeout(Some(TIMEOUT))
            .build()?;
        let control =
            Self(Arc::new(Shared { pool, config, tls, clock, hub: link::Hub::default() }));

        let (client, connection) = control.dedicated().await?;
        tokio::spawn(connection);
        let sql = "SELECT rolname::text FROM pg_roles
                   WHERE rolname = current_user AND (rolsuper OR rolbypassrls)";
        if let Some(role) = client.query_opt(sql, &[]).await.map_err(Error::from)? {
            return Err(StartError::Privileged(role.get(0)));
        }
        remit_migrations::run(client).await?;
        Ok(control)
    }

    /// A connection outside the pool, for `LISTEN`. The caller drives its second half.
    pub async fn dedicated(&self) -> Result<(Client, Connection<Socket, TlsStream>)> {
        Ok(self.0.config.connect(self.0.tls.clone()).await?)
    }

    /// A pooled connection, in no project. It sees only tables that belong to none.
    pub async fn client(&self) -> Result<deadpool_postgres::Client> {
        Ok(self.0.pool.get().await?)
    }

    pub fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    pub fn hub(&self) -> &link::Hub {
        &self.0.hub
    }

    /// A consistent, read-only view of one project. Dropping it ends it.
    pub async fn read(&self, project: ProjectId) -> Result<Tx> {
        Tx::begin(self, project, "ISOLATION LEVEL REPEATABLE READ READ ONLY").await
    }

    /// A transaction that may write but takes no lock, for what is not governance.
    pub async fn transaction(&self, project: ProjectId) -> Result<Tx> {
        Tx::begin(self, project, "ISOLATION LEVEL READ COMMITTED").await
    }

    /// A governance write. The project's writes run one at a time, so it should wait for nothing else.
    pub async fn write(&self, actor: &Actor) -> Result<Write> {
        Write::begin(self, actor).await
    }
}

#[expect(deprecated, reason = "pingora allows no provider but ring")]
fn tls() -> Result<MakeRustlsConnect, rustls::Error> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(MakeRustlsConnect::new(config))
}
