//! Remit's own servers, as processes.

use std::{
    net::SocketAddr,
    ops::{Deref, DerefMut},
    process::Command,
};

use http::Method;
use tempfile::TempDir;

use crate::{Api, Process, free_address};

/// A process that serves `/-/ready`. It keeps its address when it restarts.
pub struct Server {
    pub url: String,
    pub address: SocketAddr,
    pub process: Process,
}

impl Server {
    /// The address goes in `REMIT_LISTEN`, so a `--listen` flag wins.
    pub fn spawn(mut command: Command, address: SocketAddr) -> Self {
        command.env("REMIT_LISTEN", address.to_string());
        Self { url: format!("http://{address}"), address, process: Process::spawn(command) }
    }

    pub async fn start(command: Command, address: SocketAddr) -> Self {
        let mut server = Self::spawn(command, address);
        if server.command.get_args().any(|flag| flag == "--tls-cert") {
            server.url = format!("https://{address}");
            server.listening(address).await;
        } else {
            server.ready().await;
        }
        server
    }

    pub async fn ready(&mut self) {
        let anyone = Api::new(&self.url, "");
        let ready = async || {
            let reply = anyone.request(Method::GET, "/-/ready").send().await;
            reply.is_ok_and(|reply| reply.status() == 200)
        };
        self.process.until("it is ready", ready).await;
    }

    /// Kills it if it still runs, starts it again, and waits until it is ready.
    pub async fn restart(&mut self) {
        self.process.respawn();
        self.ready().await;
    }
}

pub struct Sidecar {
    pub server: Server,
    /// Its `--state-dir`.
    pub state: TempDir,
}

impl Sidecar {
    pub(crate) fn spawn(mut command: Command) -> Self {
        let state = TempDir::new().unwrap();
        command.env("REMIT_STATE_DIR", state.path());
        Self { server: Server::spawn(command, free_address()), state }
    }

    /// An agent that calls through it with this key.
    pub fn agent(&self, key: &str) -> Api {
        Api::new(&self.url, key)
    }
}

macro_rules! is_a {
    ($outer:ty, $field:ident: $inner:ty) => {
        impl Deref for $outer {
            type Target = $inner;

            fn deref(&self) -> &$inner {
                &self.$field
            }
        }

        impl DerefMut for $outer {
            fn deref_mut(&mut self) -> &mut $inner {
                &mut self.$field
            }
        }
    };
}

is_a!(Server, process: Process);
is_a!(Sidecar, server: Server);
