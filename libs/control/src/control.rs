//! The handle that every operation starts from.

use std::{net::IpAddr, path::PathBuf, sync::Arc, time::Duration};

use deadpool_postgres::{Manager, Pool, Runtime};
use jiff::Timestamp;
use tokio_postgres::{
    Client, Config, Connection, Socket,
    config::{Host, SslMode},
    tls::MakeTlsConnect,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Actor, Error, ProjectId, Result, Tx, Write, link};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, clap::Args)]
pub struct DatabaseArgs {
    /// PostgreSQL URL, for a role that is neither a superuser nor BYPASSRLS. Another machine is
    /// reached over verified TLS, unless the URL has `sslmode=disable`.
    #[arg(long, env = "REMIT_DATABASE_URL", hide_env_values = true)]
    pub database_url: String,
    /// PEM certificates to trust for the database, besides the system's.
    #[arg(long, env = "REMIT_DATABASE_CA_FILE")]
    pub database_ca_file: Option<PathBuf>,
    /// The most pooled connections to open.
    #[arg(long, env = "REMIT_DATABASE_CONNECTIONS", default_value_t = 16, value_parser = clap::value_parser!(u16).range(2..))]
    pub database_connections: u16,
}

impl DatabaseArgs {
    pub fn new(url: impl Into<String>) -> Self {
        Self { database_url: url.into(), database_ca_file: None, database_connections: 16 }
    }

    fn config(&self) -> Result<Config, StartError> {
        let mut config: Config = self.database_url.parse().map_err(StartError::Url)?;
        let is_local = |host: &Host| match host {
            Host::Tcp(name) => remit_host::is_loopback(name),
            Host::Unix(_) => true,
        };
        // The default would let whoever is in between choose plain text.
        if config.get_ssl_mode() == SslMode::Prefer {
            let local = config.get_hosts().iter().all(is_local)
                && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
            let plain = local && self.database_ca_file.is_none();
            config.ssl_mode(if plain { SslMode::Disable } else { SslMode::Require });
        }
        config.application_name("remit").connect_timeout(TIMEOUT);
        // Otherwise a connection whose packets are dropped would be waited on for hours.
        config
            .keepalives_idle(TIMEOUT)
            .keepalives_interval(TIMEOUT / 2)
            .tcp_user_timeout(TIMEOUT * 3);
        Ok(config)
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
    #[error("could not set up TLS for the database: {0}")]
    Tls(String),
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
        let config = args.config()?;
        let trust = remit_host::tls::client(args.database_ca_file.as_deref());
        let trust = trust.map_err(|error| StartError::Tls(format!("{error:#}")))?;
        let tls = MakeRustlsConnect::new(trust.with_no_client_auth());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_machine_is_reached_over_tls_unless_the_url_says_not() {
        for (url, mode) in [
            ("postgres://db.example/remit", SslMode::Require),
            ("postgres://localhost,db.example/remit", SslMode::Require),
            ("postgres://db.example/remit?sslmode=disable", SslMode::Disable),
            ("postgres://127.0.0.1/remit", SslMode::Disable),
            ("postgres:///remit?host=/run/postgresql", SslMode::Disable),
            ("postgres://localhost/remit?sslmode=require", SslMode::Require),
        ] {
            assert_eq!(DatabaseArgs::new(url).config().unwrap().get_ssl_mode(), mode, "{url}");
        }
    }
}
