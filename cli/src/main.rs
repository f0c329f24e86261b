//! The one binary: the three servers, a local stack, and the client commands.

mod client;
mod demo;
mod dev;
mod document;
mod evidence;
mod gate;
mod logging;
mod operations;
mod output;
mod project;
mod suites;

use std::{env, fmt, io, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use operations::Operations;
use remit_control::{Clock, Control, DatabaseArgs};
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
    /// Watch Remit govern a sample agent. Needs no account or key
    Demo,
    /// Run the whole of Remit on this machine, with a private PostgreSQL
    Dev(dev::Args),
    #[command(flatten)]
    Project(project::Command),
    /// Run the admin service: the API and the link to sidecars
    Admin(remit_admin::Args),
    /// Run a sidecar, which checks and forwards an agent's calls
    Proxy(Box<remit_proxy::Args>),
    /// Run gates, re-evaluation, recertification and retention
    Worker(remit_worker::Args),
    /// Bring the database's schema up to date. Admin and workers also do so as they start
    Migrate(DatabaseArgs),
    #[command(flatten)]
    Evidence(evidence::Command),
    /// Bring in the test cases that gates run
    Suite(suites::Args),
    /// Follow a gate
    Gate(gate::Args),
    /// Print the script that completes these commands in a shell
    #[command(alias = "completion")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Ends a command with this code, and no more words than it has printed.
#[derive(Debug)]
struct Exit(u8);

impl Exit {
    /// The command worked, and the answer is no: a gate failed, or a file differs.
    const NO: Self = Self(3);
    const AWAITING_APPROVAL: Self = Self(4);
}

impl std::error::Error for Exit {}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit code {}", self.0)
    }
}

fn main() -> ExitCode {
    // Before anything builds a TLS configuration. It fails only if one is installed already.
    #[expect(deprecated, reason = "pingora is built on ring")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let Err(error) = run() else { return ExitCode::SUCCESS };
    if let Some(Exit(code)) = error.downcast_ref() {
        return ExitCode::from(*code);
    }
    if reader_left(&error) {
        // What a shell reports for SIGPIPE.
        return ExitCode::from(141);
    }
    eprintln!("error: {}", in_commands(&format!("{error:#}")));
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    // Servers start sooner, and smaller, without the commands for the API.
    let serves = env::args_os()
        .nth(1)
        .is_some_and(|first| ["proxy", "admin", "worker"].iter().any(|name| first == *name));
    let mut operations = if serves { Operations::none() } else { Operations::of(&api()?) };
    let mut root = operations.extend(Cli::command());
    let matches = root.get_matches_mut();
    logging::Args::from_arg_matches(&matches)?.start(matches.subcommand_name() == Some("demo"))?;
    let server = matches.subcommand_name().filter(|&name| serves || name == "dev");
    let _traces = server.and_then(|name| remit_telemetry::traces::start(&format!("remit-{name}")));
    if let Some((operation, matches)) = operations.chosen(&matches) {
        return client(operation.run(matches));
    }
    match Cli::from_arg_matches(&matches)?.command {
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut root, "remit", &mut script);
            output::line(String::from_utf8(script)?)
        }
        Command::Project(command) => client(project::run(command)),
        Command::Demo => service(demo::run),
        Command::Dev(args) => service(|stop| dev::run(args, stop)),
        Command::Admin(args) => service(|stop| remit_admin::run(args, stop)),
        Command::Proxy(args) => remit_proxy::run(*args),
        Command::Worker(args) => service(|stop| remit_worker::run(args, stop)),
        Command::Migrate(args) => client(migrate(args)),
        Command::Evidence(command) => client(evidence::run(command)),
        Command::Suite(args) => client(suites::run(args)),
        Command::Gate(args) => client(gate::run(args)),
    }
}

async fn migrate(database: DatabaseArgs) -> Result<()> {
    Control::connect(&database, Clock::system()).await?;
    output::line("The schema is up to date.")
}

/// The admin API's OpenAPI description.
fn api() -> Result<serde_json::Value> {
    Ok(serde_json::to_value(remit_admin::openapi())?)
}

/// Admin's advice names routes, where someone at a terminal needs commands.
fn in_commands(advice: &str) -> String {
    let api = advice.contains(" /v1/").then(api).and_then(Result::ok);
    api.map_or_else(|| advice.into(), |api| Operations::of(&api).reword(advice))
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
