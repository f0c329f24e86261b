//! Connections to one server, kept for reuse.
//!
//! An HTTP/1 connection has no task of its own: the call that holds it drives it. That spares two
//! wake-ups for every chunk, and lets the chunks that arrived together leave in one write.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use anyhow::Result;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, Version, header};
use http_body_util::Full;
use hyper::{
    body::{Frame, Incoming, SizeHint},
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio_util::either::Either;
use url::{Position, Url};

use super::connect::{Connector, Stream};

const MAX_IDLE: Duration = Duration::from_secs(60);
/// Servers queue the streams above their limit, which is commonly this.
const STREAMS_PER_CONNECTION: usize = 100;

pub struct Origin {
    connector: &'static Connector,
    uri: Uri,
    host: HeaderValue,
    proxy: Option<Option<HeaderValue>>,
    /// The most recently used is last.
    #[expect(clippy::vec_box, reason = "each is large, and moves in and out on every call")]
    idle: Mutex<Vec<Box<Http1>>>,
    /// Each open stream holds a reference.
    shared: Mutex<Vec<Arc<Http2>>>,
}

type Http2 = http2::SendRequest<Full<Bytes>>;

struct Http1 {
    sender: http1::SendRequest<Full<Bytes>>,
    /// Dropped once it ends, which is what fails a request that it still holds.
    connection: Option<http1::Connection<TokioIo<Stream>, Full<Bytes>>>,
    idle_since: Option<Instant>,
}

impl Http1 {
    fn drive(&mut self, cx: &mut Context) {
        if self.connection.as_mut().is_some_and(|open| Pin::new(open).poll(cx).is_ready()) {
            self.connection = None;
        }
    }

    /// Drives the connection until `outcome` is ready. The task's waker is given out only if it is
    /// not, because hyper's channels would use it to wake the task that is already running.
    fn poll_for<T>(
        &mut self,
        cx: &mut Context,
        mut outcome: impl FnMut(&mut Context) -> Poll<T>,
    ) -> Poll<T> {
        self.drive(&mut unwoken());
        if let ready @ Poll::Ready(_) = outcome(&mut unwoken()) {
            return ready;
        }
        self.drive(cx);
        outcome(&mut unwoken())
    }

    /// Also notices that the server hung up meanwhile.
    fn is_usable(&mut self) -> bool {
        self.drive(&mut unwoken());
        self.connection.is_some() && self.sender.is_ready()
    }
}

/// For polling what only [`Http1::drive`] can make ready, and so needs no wake-up.
fn unwoken() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

enum Connection {
    Http1(Box<Http1>),
    Http2(Arc<Http2>),
}

impl Origin {
    pub fn new(connector: &'static Connector, url: &Url) -> Result<Arc<Self>> {
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let uri: Uri = format!("{}://{host}", url.scheme()).parse()?;
        let (proxy, host) = (connector.forwarding_proxy(&uri), host.parse()?);
        let (idle, shared) = Default::default();
        Ok(Arc::new(Self { connector, uri, host, proxy, idle, shared }))
    }

    pub fn uri(&self) -> &Uri {
        &self.uri
    }

    /// Sends a request whose URI is a path, once: a call that may have arrived is never repeated.
    pub async fn send(
        self: &Arc<Self>,
        mut request: Request<Full<Bytes>>,
    ) -> Result<Response<Body>> {
        let connection = match self.reuse() {
            Some(connection) => connection,
            None => Box::pin(self.open()).await?,
        };
        *request.version_mut() = Version::HTTP_11;
        let mut http1 = match connection {
            Connection::Http1(http1) => http1,
            Connection::Http2(shared) => {
                *request.uri_mut() = self.absolute(request.uri())?;
                let response = Box::pin(Http2::clone(&shared).send_request(request)).await?;
                return Ok(response.map(|body| self.body(body, Connection::Http2(shared))));
            }
        };
        request.headers_mut().insert(header::HOST, self.host.clone());
        if let Some(credentials) = &self.proxy {
            *request.uri_mut() = self.absolute(request.uri())?;
            let credentials = credentials.clone().map(|value| (header::PROXY_AUTHORIZATION, value));
            request.headers_mut().extend(credentials);
        }
        let mut reply = pin!(tokio::task::unconstrained(http1.sender.send_request(request)));
        let response = poll_fn(|cx| http1.poll_for(cx, |cx| reply.as_mut().poll(cx)));
        Ok(response.await?.map(|body| self.body(body, Connection::Http1(http1))))
    }

    fn body(self: &Arc<Self>, incoming: Incoming, connection: Connection) -> Body {
        Body { incoming, ended: false, origin: self.clone(), connection: Some(connection) }
    }

    fn absolute(&self, path: &Uri) -> Result<Uri> {
        let mut parts = self.uri.clone().into_parts();
        parts.path_and_query = path.path_and_query().cloned();
        Ok(Uri::from_parts(parts)?)
    }

    fn reuse(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        while let Some(mut http1) = idle.pop() {
            if http1.is_usable() {
                return Some(Connection::Http1(http1));
            }
        }
        let has_room = |http2: &&Arc<Http2>| {
            http2.is_ready() && Arc::strong_count(http2) <= STREAMS_PER_CONNECTION
        };
        self.shared.lock().iter().find(has_room).cloned().map(Connection::Http2)
    }

    async fn open(&self) -> Result<Connection> {
        let stream = self.connector.connect(&self.uri).await?;
        let speaks_http2 =
            matches!(&stream, Either::Right(tls) if tls.get_ref().1.alpn_protocol() == Some(b"h2"));
        if speaks_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.timer(TokioTimer::new()).keep_alive_interval(MAX_IDLE);
            let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let sender = Arc::new(sender);
            self.shared.lock().push(sender.clone());
            return Ok(Connection::Http2(sender));
        }
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        Ok(Connection::Http1(Box::new(Http1 {
            sender,
            connection: Some(connection),
            idle_since: None,
        })))
    }

    /// Closes what is dead or long idle, and tells whether anything is left.
    pub fn sweep(&self) -> bool {
        let (mut idle, mut shared) = (self.idle.lock(), self.shared.lock());
        idle.retain_mut(|http1| {
            http1.is_usable()
                && http1.idle_since.get_or_insert_with(Instant::now).elapsed() < MAX_IDLE
        });
        let mut spares = 0;
        shared.retain(|http2| {
            let spare = Arc::strong_count(http2) == 1;
            spares += usize::from(spare);
            !http2.is_closed() && (!spare || spares == 1)
        });
        !idle.is_empty() || !shared.is_empty()
    }
}

/// A reply's body. Read to its end, it frees the connection; dropped early, it cancels the call.
pub struct Body {
    incoming: Incoming,
    ended: bool,
    origin: Arc<Origin>,
    connection: Option<Connection>,
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let Self { incoming, connection, ended, .. } = &mut *self;
        let mut incoming = Pin::new(incoming);
        let frame = match connection {
            Some(Connection::Http1(http1)) => match incoming.as_mut().poll_frame(&mut unwoken()) {
                Poll::Pending => http1.poll_for(cx, |cx| incoming.as_mut().poll_frame(cx)),
                ready => ready,
            },
            _ => incoming.poll_frame(cx),
        };
        *ended = matches!(frame, Poll::Ready(None));
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.ended || self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        if hyper::body::Body::is_end_stream(self)
            && let Some(Connection::Http1(mut http1)) = self.connection.take()
        {
            http1.idle_since = None;
            self.origin.idle.lock().push(http1);
        }
    }
}
