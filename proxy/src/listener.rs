//! The listening socket, and HTTP on each connection that it accepts.

use std::{
    convert::Infallible,
    future::poll_fn,
    net::TcpListener,
    os::{
        fd::{IntoRawFd, OwnedFd},
        unix::{
            fs::{FileTypeExt, PermissionsExt},
            net::{UnixListener, UnixStream},
        },
    },
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, future::Abortable, stream::FuturesUnordered};
use http::{HeaderValue, Request, header};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use nix::sys::socket::{self, Backlog, sockopt};
use pingora_core::{
    apps::ServerApp,
    listeners::{ListenerConfig, tls::TlsSettings},
    protocols::{Stream, l4::stream::L4BufferSettings},
    server::{ListenFds, ShutdownWatch},
    services::{Service, listening},
};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::{Args, Sidecar, front, open::HangUp, tls::ServerCertificate};

/// How long a connection may sit idle or dawdle over its headers. SDKs reuse connections for less.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
/// A client that takes nothing of its reply for this long is dropped.
#[cfg(target_os = "linux")]
const UNREAD_TIMEOUT_MS: u32 = 120_000;
const SOCKET_MODE: u32 = 0o660;
/// Closing a connection between two calls would drop one that is on its way. So when the sidecar
/// stops, its replies say that they are the last, and only a connection still idle after this is closed.
const LINGER: Duration = Duration::from_millis(250);

static STOPPING: AtomicBool = AtomicBool::new(false);

/// Where to listen. It is bound here, before pingora starts, because pingora panics when that fails.
pub struct Endpoint {
    /// What pingora calls the socket when it hands it to a successor.
    name: String,
    config: ListenerConfig,
    /// Absent during an upgrade, when the predecessor hands its own over.
    socket: Option<OwnedFd>,
    pub url: String,
}

impl Endpoint {
    pub fn bind(args: &Args) -> Result<Self> {
        let cannot = || format!("cannot listen on {}", args.listen);
        let mut address = args.listen.clone();
        let (name, mut config, socket) = if let Some(path) = args.listen.strip_prefix("unix:") {
            let socket =
                (!args.upgrade).then(|| bind_unix(path)).transpose().with_context(cannot)?;
            (
                path,
                ListenerConfig::uds(path).permissions(PermissionsExt::from_mode(SOCKET_MODE)),
                socket,
            )
        } else {
            let socket =
                (!args.upgrade).then(|| bind_tcp(&args.listen)).transpose().with_context(cannot)?;
            if let Some(socket) = &socket {
                address = socket.local_addr()?.to_string();
            }
            (args.listen.as_str(), ListenerConfig::tcp(&args.listen), socket.map(OwnedFd::from))
        };
        let mut scheme = "http";
        if let Some((cert, key)) = args.tls_cert.clone().zip(args.tls_key.clone()) {
            let mut tls = TlsSettings::intermediate("", "")?;
            tls.set_cert_resolver(Arc::new(ServerCertificate::open(cert, key)?));
            tls.enable_h2();
            (config, scheme) = (config.tls(tls), "https");
        }
        // hyper has buffers of its own.
        let config = config.l4_buffer(L4BufferSettings::unbuffered());
        Ok(Self { name: name.into(), config, socket, url: format!("{scheme}://{address}") })
    }

    pub fn serve(self, sidecar: &'static Sidecar, connections: TaskTracker) -> Listener {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
        // Replies come in small pieces, for which a copy costs less than a vectored write.
        http.http1().writev(false);
        http.http2().timer(TokioTimer::new()).keep_alive_interval(HEADER_TIMEOUT);
        let mut service = listening::Service::new(
            "proxy".into(),
            Http { sidecar, http, connections: connections.clone() },
        );
        service.add_listener(self.config);
        Listener {
            service,
            bound: self.socket.map(|socket| (self.name, socket)),
            threads: sidecar.args.threads.into(),
            connections,
        }
    }
}

fn bind_tcp(address: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    socket::listen(&listener, Backlog::MAXCONN)?;
    #[cfg(target_os = "linux")]
    socket::setsockopt(&listener, sockopt::TcpUserTimeout, &UNREAD_TIMEOUT_MS)?;
    Ok(listener)
}

fn bind_unix(path: &str) -> Result<OwnedFd> {
    let is_socket = std::fs::metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket && UnixStream::connect(path).is_err() {
        std::fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    listener.set_nonblocking(true)?;
    Ok(listener.into())
}

pub struct Listener {
    service: listening::Service<Http>,
    bound: Option<(String, OwnedFd)>,
    threads: usize,
    /// Closed once no more are accepted.
    connections: TaskTracker,
}

#[async_trait]
impl Service for Listener {
    async fn start_service(
        &mut self,
        sockets: Option<ListenFds>,
        shutdown: ShutdownWatch,
        acceptors: usize,
    ) {
        if let Some((table, (name, socket))) = sockets.as_ref().zip(self.bound.take()) {
            table.lock().add(name, socket.into_raw_fd());
        }
        Service::start_service(&mut self.service, sockets, shutdown, acceptors).await;
        self.connections.close();
    }

    fn name(&self) -> &str {
        "proxy"
    }

    fn threads(&self) -> Option<usize> {
        Some(self.threads)
    }
}

struct Http {
    sidecar: &'static Sidecar,
    http: auto::Builder<TokioExecutor>,
    connections: TaskTracker,
}

#[async_trait]
impl ServerApp for Http {
    async fn process_new(
        self: &Arc<Self>,
        stream: Stream,
        shutdown: &ShutdownWatch,
    ) -> Option<Stream> {
        let (sidecar, _open) = (self.sidecar, self.connections.token());
        let (hang_up, hung_up) = HangUp::new_pair();
        let spoke = AtomicBool::new(false);
        let service = service_fn(|request: Request<Incoming>| {
            spoke.store(true, Relaxed);
            let (hang_up, (head, body)) = (hang_up.clone(), request.into_parts());
            let mut request = Request::from_parts(head, Bytes::new());
            // Boxed, or each connection would keep room for it through a long stream.
            Box::pin(async move {
                let mut reply = front::handle(sidecar, hang_up, &mut request, body).await;
                if STOPPING.load(Relaxed) {
                    reply
                        .headers_mut()
                        .insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(reply)
            })
        });
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        let mut shutdown = shutdown.clone();
        let stopping = async {
            // hyper's own timeout starts only once it knows which HTTP the client speaks.
            if timeout(HEADER_TIMEOUT, stopped(&mut shutdown)).await.is_err()
                && !spoke.load(Relaxed)
            {
                return hang_up.abort();
            }
            stopped(&mut shutdown).await;
            STOPPING.store(true, Relaxed);
            tokio::time::sleep(LINGER).await;
        };
        // In a set, it is polled only when it wakes, and not with every read of the connection.
        let mut stopping = FuturesUnordered::from_iter([stopping]);
        let served = poll_fn(|cx| {
            if let Poll::Ready(Some(())) = stopping.poll_next_unpin(cx) {
                connection.as_mut().graceful_shutdown();
            }
            connection.as_mut().poll(cx)
        });
        if let Ok(Err(error)) = Abortable::new(served, hung_up).await {
            tracing::debug!("a connection ended early: {error}");
        }
        None
    }
}

async fn stopped(shutdown: &mut ShutdownWatch) {
    shutdown.wait_for(|stopping| *stopping).await.ok();
}
