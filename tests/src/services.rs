//! Real PostgreSQL and Redis servers. Each test has its own, so it may stop them.

use std::{net::SocketAddr, path::PathBuf, process::Command};

use nix::unistd::Uid;
use remit_postgres::Postgres;
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

use crate::{Process, build_dir, command, free_address};

/// An empty database, owned by a plain role.
pub struct Database {
    pub url: String,
    server: Option<Postgres>,
    port: u16,
    settings: &'static [&'static str],
    dir: TempDir,
}

impl Database {
    pub fn start() -> Self {
        Self::start_with(&["fsync=off", "shared_buffers=16MB"])
    }

    pub fn start_with(settings: &'static [&'static str]) -> Self {
        // Copying a cluster is much quicker than making one.
        let template = build_dir().join(format!("postgres-{}", Uid::effective()));
        remit_postgres::create(&template).unwrap();
        let dir = TempDir::new().unwrap();
        let copied = Command::new("cp").arg("-a").arg(template.join(".")).arg(dir.path()).status();
        assert!(copied.unwrap().success());
        let port = free_address().port();
        let mut database = Self { url: String::new(), server: None, port, settings, dir };
        database.restart();
        database
    }

    pub fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.port).into()
    }

    /// PostgreSQL's data folder.
    pub fn files(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    /// On the same port, with the same data.
    pub fn restart(&mut self) {
        self.stop();
        let server = Postgres::start(self.dir.path(), self.port, self.settings).unwrap();
        self.url = server.url.clone();
        self.server = Some(server);
    }

    /// A connection as the role that Remit uses.
    pub async fn connect(&self) -> Client {
        connect(&self.url).await
    }

    /// A connection that sees through row security.
    pub async fn superuser(&self) -> Client {
        connect(self.superuser_url()).await
    }

    pub fn superuser_url(&self) -> &str {
        &self.server.as_ref().expect("the database is stopped").superuser_url
    }
}

async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// Keeps nothing on disk, so a restart loses everything.
pub struct Redis {
    pub url: String,
    pub process: Process,
    address: SocketAddr,
}

impl Redis {
    pub async fn start() -> Self {
        let address = free_address();
        let mut server = command("redis-server");
        server.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
        let mut process = Process::spawn(server);
        process.listening(address).await;
        Self { url: format!("redis://{address}"), process, address }
    }

    pub async fn restart(&mut self) {
        self.process.respawn();
        self.process.listening(self.address).await;
    }
}
