//! The one binary: the three servers, a local stack, and the client commands.

mod client;
mod dev;
mod evidence;
mod logging;
mod output;
mod suites;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Keeps every AI agent inside what its owners approved.
#[derive(Parser)]
#[command(name = "remit", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Run the admin service: the API and the link to sidecars
    Admin(remit_admin::Args),
    /// Run a sidecar, which checks and forwards an agent's calls
    Proxy(Box<remit_proxy::Args>),
    #[command(flatten)]
    Evidence(evidence::Command),
    #[command(flatten)]
    Suites(suites::Command),
}

fn main() -> ExitCode {
    // Before anything builds a TLS configuration. It fails only if one is installed already.
    #[expect(deprecated, reason = "pingora is built on ring")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if reader_left(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    cli.logging.start()?;
    match cli.command {
        Command::Admin(args) => service(|stop| remit_admin::run(args, stop)),
        Command::Proxy(args) => remit_proxy::run(*args),
        Command::Evidence(command) => client(evidence::run(command)),
        Command::Suites(command) => client(suites::run(command)),
    }
}

/// Runs a service, which should wind down when SIGINT or SIGTERM cancels its token.
fn service<F: Future<Output = Result<()>>>(run: impl FnOnce(CancellationToken) -> F) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let stop = CancellationToken::new();
        for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
            let (mut signal, stop) = (signal(kind)?, stop.clone());
            tokio::spawn(async move {
                signal.recv().await;
                stop.cancel();
            });
        }
        run(stop).await
    })
}

/// A client command waits on one thing at a time, so it starts no threads.
fn client(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// As in `remit … | head`.
fn reader_left(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
