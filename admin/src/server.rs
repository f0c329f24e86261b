//! Starting and stopping the service.

use std::{
    fs::OpenOptions, io::Write as _, net::SocketAddr, os::unix::fs::OpenOptionsExt, path::PathBuf,
    sync::Arc, time::Duration,
};

use anyhow::{Context, ensure};
use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use remit_control::{Clock, Control, DatabaseArgs, principals, projects, secret::Secret};
use remit_host::tls::ServerCertificate;
use remit_telemetry::{Monitor, MonitorArgs};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{App, console::oidc, evidence, link, monitor::Signals};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// Room for a whole fleet to return at once.
const BACKLOG: u32 = 4096;
const MIN_TOKEN_CHARS: usize = 24;

#[derive(Clone, clap::Parser)]
pub struct Args {
    #[command(flatten)]
    pub database: DatabaseArgs,
    /// The address to listen on.
    #[arg(long, env = "REMIT_LISTEN", default_value = "127.0.0.1:7400")]
    pub listen: SocketAddr,
    /// Serve HTTPS with this PEM certificate chain, which can be rotated without a restart.
    #[arg(long, env = "REMIT_TLS_CERT", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The PEM private key of the certificate.
    #[arg(long, env = "REMIT_TLS_KEY", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// On the first run, the token to give the first administrator.
    #[arg(long, env = "REMIT_BOOTSTRAP_TOKEN", hide_env_values = true)]
    pub bootstrap_token: Option<String>,
    /// On a first run with no bootstrap token, where to write a new one.
    #[arg(long, env = "REMIT_BOOTSTRAP_TOKEN_FILE", default_value = "remit-admin.token")]
    pub bootstrap_token_file: PathBuf,
    #[command(flatten)]
    pub evidence: evidence::Args,
    #[command(flatten)]
    pub monitor: MonitorArgs,
    #[command(flatten)]
    pub oidc: oidc::Args,
}

/// Runs the service until `shutdown` is cancelled.
pub async fn run(args: Args, shutdown: CancellationToken) -> anyhow::Result<()> {
    let server = Server::bind(&args, Clock::system()).await?;
    tracing::info!(url = server.url(), "admin is listening");
    server.serve(shutdown).await;
    Ok(())
}

pub struct Server {
    pub control: Control,
    pub address: SocketAddr,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    evidence: evidence::State,
    monitor: Option<Monitor>,
    oidc: Option<Arc<oidc::Provider>>,
}

impl Server {
    /// Binds, migrates and bootstraps. Requests wait until [`Self::serve`] runs.
    pub async fn bind(args: &Args, clock: Clock) -> anyhow::Result<Self> {
        remit_host::allow_most_open_files();
        let tls = args.tls_cert.clone().zip(args.tls_key.clone()).map(acceptor).transpose()?;
        let listener =
            listen(args.listen).with_context(|| format!("could not listen on {}", args.listen))?;
        let oidc = oidc::Provider::new(&args.oidc)?.map(Arc::new);
        let control = Control::connect(&args.database, clock).await?;
        bootstrap(&control, args).await?;
        let evidence = evidence::State::new(&args.evidence)?;
        let monitor = args.monitor.bind()?;
        Ok(Self {
            control,
            address: listener.local_addr()?,
            listener,
            tls,
            monitor,
            evidence,
            oidc,
        })
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    pub async fn serve(self, shutdown: CancellationToken) {
        let Self { control, mut listener, tls, monitor, evidence, oidc, .. } = self;
        let app = App { control, evidence, oidc, shutdown: shutdown.clone() };
        let (router, tasks) = (crate::router(app.clone()), TaskTracker::new());
        let signals = Signals::new(app.control.clone());
        let router = signals.watch(router);
        let _monitor = monitor.map(|monitor| monitor.spawn(signals));
        tasks.spawn(link::run(app));
        while let Some((stream, _)) =
            shutdown.run_until_cancelled(Listener::accept(&mut listener)).await
        {
            stream.set_nodelay(true).ok();
            let (router, tls, shutdown) = (router.clone(), tls.clone(), shutdown.clone());
            tasks.spawn(async move {
                let Some(tls) = tls else { return converse(stream, router, shutdown).await };
                if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
                    converse(stream, router, shutdown).await;
                }
            });
        }
        drop(listener);
        tasks.close();
        timeout(DRAIN_TIMEOUT, tasks.wait()).await.ok();
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    shutdown: CancellationToken,
) {
    // The timer ends a connection that has not sent a request's headers in 30 s.
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .with_upgrades();
    let mut connection = std::pin::pin!(connection);
    if shutdown.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        connection.await.ok();
    }
}

fn acceptor((cert, key): (PathBuf, PathBuf)) -> anyhow::Result<TlsAcceptor> {
    Ok(Arc::new(ServerCertificate::open(cert, key)?.into_config()?).into())
}

async fn bootstrap(control: &Control, args: &Args) -> anyhow::Result<()> {
    if !projects::all(control).await?.is_empty() {
        return Ok(());
    }
    if let Some(token) = args.bootstrap_token.as_deref().map(str::trim) {
        ensure!(
            token.len() >= MIN_TOKEN_CHARS,
            "the bootstrap token needs at least {MIN_TOKEN_CHARS} characters"
        );
        projects::bootstrap(control, &token.to_owned().into()).await?;
        return Ok(());
    }
    // The file comes first: a token that could not be saved would lock everyone out.
    let (token, path) = (Secret::generate(principals::TOKEN_PREFIX)?, &args.bootstrap_token_file);
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| writeln!(file, "{}", token.expose()).and_then(|()| file.sync_all()))
        .with_context(|| {
        format!("could not create {} for the first administrator's token", path.display())
    })?;
    match projects::bootstrap(control, &token).await? {
        Some(_) => tracing::info!(file = %path.display(), "wrote the first administrator's token"),
        // Another replica was first.
        None => std::fs::remove_file(path)?,
    }
    Ok(())
}
