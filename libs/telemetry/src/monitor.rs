//! A listener for metrics and probes, apart from the one that callers reach.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use tokio::{net::TcpListener, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::Metrics;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const BIND_AGAIN: Duration = Duration::from_millis(100);

#[derive(Clone, clap::Args)]
pub struct MonitorArgs {
    /// Serve /metrics, /-/ready and /-/live on this address, such as 127.0.0.1:9464.
    #[arg(long, env = "REMIT_MONITOR_LISTEN")]
    pub monitor_listen: Option<SocketAddr>,
}

pub trait Monitored: Send + Sync + 'static {
    /// Why it cannot do its work, if it cannot.
    fn readiness(&self) -> impl Future<Output = Result<(), String>> + Send;

    fn report(&self, metrics: &mut Metrics) -> impl Future<Output = ()> + Send;
}

pub struct Monitor {
    address: SocketAddr,
    listener: Option<std::net::TcpListener>,
}

impl MonitorArgs {
    pub fn bind(&self) -> Result<Option<Monitor>> {
        let bound = |address| {
            let failed = || format!("cannot listen on {address} (--monitor-listen)");
            Ok(Monitor { address, listener: Some(listen(address).with_context(failed)?) })
        };
        self.monitor_listen.map(bound).transpose()
    }

    /// For a process that replaces another, which keeps the address until it exits.
    pub fn bind_when_free(&self) -> Option<Monitor> {
        self.monitor_listen.map(|address| Monitor { address, listener: None })
    }
}

impl Monitor {
    /// Serves until the handle is dropped.
    pub fn spawn(self, part: Arc<impl Monitored>) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(self.serve(part)))
    }

    pub async fn serve<M: Monitored>(self, part: Arc<M>) {
        let Self { address, mut listener } = self;
        let listener = loop {
            match listener
                .take()
                .map_or_else(|| listen(address), Ok)
                .and_then(TcpListener::from_std)
            {
                Ok(listener) => break listener,
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => sleep(BIND_AGAIN).await,
                Err(error) => return tracing::error!(%error, %address, "cannot serve metrics"),
            }
        };
        let routes = Router::new()
            .route("/metrics", get(metrics::<M>))
            .route("/-/ready", get(ready::<M>))
            .route("/-/live", get("ok\n"));
        axum::serve(listener, routes.with_state(part)).await.ok();
    }
}

fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true).map(|()| listener)
}

async fn metrics<M: Monitored>(State(part): State<Arc<M>>) -> impl IntoResponse {
    let mut metrics = Metrics::new();
    part.report(&mut metrics).await;
    ([(CONTENT_TYPE, OPEN_METRICS)], metrics.text())
}

async fn ready<M: Monitored>(State(part): State<Arc<M>>) -> (StatusCode, String) {
    match part.readiness().await {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, cause + "\n"),
    }
}
