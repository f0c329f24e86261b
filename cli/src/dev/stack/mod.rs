//! Admin, a worker and a sidecar in this process, on a private PostgreSQL.

mod tokens;

use std::{
    ffi::OsStr,
    fs::{DirBuilder, File},
    net::{SocketAddr, TcpListener},
    os::unix::fs::DirBuilderExt,
    path::Path,
    pin::pin,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::{FutureExt, future::FusedFuture};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use remit_control::{Clock, principals, secret::Secret};
use remit_postgres::Postgres;
use tokens::Tokens;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::Session;
use crate::client::http_client;

/// How long each part may take to finish its work when told to stop.
const GRACE: Duration = Duration::from_secs(5);

/// How upstreams and webhooks are reached. These still come from variables, as secrets do.
const OUTBOUND_SETTINGS: [&str; 9] = [
    "secrets-dir",
    "ca-file",
    "client-cert",
    "client-key",
    "egress-proxy",
    "no-proxy",
    "upstream-timeout",
    "webhook-allow-host",
    "webhook-proxy",
];

/// Starts everything, runs `work` once it is ready, and stops when that ends or `stop` is cancelled.
pub async fn run(
    dir: &Path,
    admin_listen: SocketAddr,
    proxy_listen: SocketAddr,
    stop: CancellationToken,
    work: impl AsyncFnOnce(&Session) -> Result<()>,
) -> Result<()> {
    let _lock = lock(dir)?;
    Session::remove(dir);
    let (admin_listen, proxy_listen) = available(admin_listen, proxy_listen)?;
    let mut postgres = Postgres::start(&dir.join("postgres"), 0, &[])?;

    let first_token = Secret::generate(principals::TOKEN_PREFIX)?;
    let admin = isolated::<remit_admin::Args>(&[
        ("--database-url", &postgres.url),
        ("--listen", &admin_listen.to_string()),
        ("--bootstrap-token", &first_token.expose()),
        ("--audit-key-file", &dir.join("audit.key")),
    ])?;
    let admin = remit_admin::Server::bind(&admin, Clock::system()).await?;
    let Tokens { sidecar, roles } = Tokens::restore(dir, &admin.control, first_token).await?;
    let session = Session {
        admin_url: url(admin_listen),
        proxy_url: url(proxy_listen),
        database_url: postgres.url.clone(),
        sidecar_token: sidecar,
        tokens: roles,
    };
    let worker = isolated(&[
        ("--database-url", &postgres.url),
        ("--proxy-url", &session.proxy_url),
        ("--public-url", &session.admin_url),
    ])?;
    let sidecar = isolated(&[
        ("--drain-timeout", &"2"),
        ("--admin-url", &session.admin_url),
        ("--token", &session.sidecar_token),
        ("--listen", &proxy_listen.to_string()),
        ("--state-dir", &dir.join("sidecar")),
    ])?;

    let (stop_admin, stop_worker) = (CancellationToken::new(), CancellationToken::new());
    let admin = tokio::spawn(admin.serve(stop_admin.clone()));
    let mut worker = pin!(remit_worker::run(worker, stop_worker.clone()).fuse());
    let mut sidecar = pin!(run_sidecar(sidecar).fuse());
    let ready_then_work = async {
        sidecar_ready(&session.proxy_url).await?;
        session.write(dir)?;
        work(&session).await
    };
    let outcome = tokio::select! {
        () = stop.cancelled() => Ok(()),
        outcome = ready_then_work => outcome,
        outcome = &mut sidecar => outcome.context("the sidecar failed"),
        outcome = &mut worker => outcome.context("the worker failed"),
        () = exit_of(&mut postgres) => Err(anyhow!("PostgreSQL stopped; its log is in {}", dir.join("postgres").display())),
    };

    // Callers go first, and admin last, so that the sidecar can ship its ledger.
    Session::remove(dir);
    stop_worker.cancel();
    wind_down(worker).await;
    // The sidecar listens for signals itself, and has heard the one that cancelled `stop`.
    if !stop.is_cancelled() && !sidecar.is_terminated() {
        kill(Pid::this(), Signal::SIGTERM)?;
    }
    wind_down(sidecar).await;
    stop_admin.cancel();
    wind_down(admin.fuse()).await;
    outcome
}

async fn wind_down(part: impl FusedFuture) {
    if !part.is_terminated() {
        let _ = timeout(GRACE, part).await;
    }
}

fn lock(dir: &Path) -> Result<File> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    let lock = made.and_then(|()| File::create(dir.join("lock")));
    let lock = lock.with_context(|| format!("cannot write in {}", dir.display()))?;
    if lock.try_lock().is_err() {
        bail!("another `remit dev` is using {}", dir.display());
    }
    Ok(lock)
}

/// Finds a port in use before anything slow starts, and turns port 0 into a real one.
fn available(admin: SocketAddr, proxy: SocketAddr) -> Result<(SocketAddr, SocketAddr)> {
    let bind = |address, flag| {
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address} ({flag})"))
    };
    let (admin, proxy) = (bind(admin, "--admin-listen")?, bind(proxy, "--proxy-listen")?);
    Ok((admin.local_addr()?, proxy.local_addr()?))
}

fn url(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip([127, 0, 0, 1].into());
    }
    format!("http://{address}")
}

type Flags<'a> = [(&'a str, &'a dyn AsRef<OsStr>)];

/// A part's settings, deaf to variables that were meant for a real installation.
fn isolated<T: clap::Args>(flags: &Flags) -> Result<T> {
    let adjust = |flag: clap::Arg| match flag.get_long() {
        Some(name) if OUTBOUND_SETTINGS.contains(&name) => flag,
        _ => flag.env(None),
    };
    let command =
        T::augment_args(clap::Command::new("remit")).no_binary_name(true).mut_args(adjust);
    let words = flags.iter().flat_map(|(name, value)| [OsStr::new(name), value.as_ref()]);
    Ok(T::from_arg_matches(&command.try_get_matches_from(words)?)?)
}

/// On a thread of its own, since it builds its own runtimes.
async fn run_sidecar(args: remit_proxy::Args) -> Result<()> {
    let (finished, outcome) = oneshot::channel();
    thread::spawn(|| finished.send(remit_proxy::run(args)));
    outcome.await?
}

async fn sidecar_ready(url: &str) -> Result<()> {
    let probe = http_client(&url.parse()?)?;
    let probe = || probe.get(format!("{url}/-/ready")).send();
    while !probe().await.is_ok_and(|reply| reply.status().is_success()) {
        sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

async fn exit_of(postgres: &mut Postgres) {
    while postgres.is_running() {
        sleep(Duration::from_secs(1)).await;
    }
}
