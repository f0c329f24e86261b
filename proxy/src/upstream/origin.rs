//! Connections to one server, kept for reuse.

use std::{
    future::poll_fn,
    mem::take,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::{
    body::{Frame, Incoming, SizeHint},
    client::conn::http2,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio_util::either::Either;
use url::{Position, Url};

use super::{connect::Connector, http1::Http1};

const MAX_IDLE: Duration = Duration::from_secs(60);
/// Servers queue the streams above their limit, which is commonly this.
const STREAMS_PER_CONNECTION: usize = 100;

pub struct Origin {
    connector: &'static Connector,
    uri: Uri,
    /// What HTTP/1 puts before a path: the origin, if a proxy forwards the request.
    prefix: String,
    /// The headers that HTTP/1 adds, as lines.
    hop_headers: Vec<u8>,
    /// Each with when a sweep first found it. The most recently used is last.
    idle: Mutex<Vec<(Box<Http1>, Option<Instant>)>>,
    /// Each open stream holds a reference.
    shared: Mutex<Vec<Arc<Http2>>>,
}

type Http2 = http2::SendRequest<Full<Bytes>>;

enum Connection {
    Http1(Box<Http1>),
    Http2(Arc<Http2>),
}

impl Origin {
    pub fn new(connector: &'static Connector, url: &Url) -> Result<Arc<Self>> {
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let origin = format!("{}://{host}", url.scheme());
        let (uri, mut hop_headers) = (origin.parse()?, format!("host: {host}\r\n").into_bytes());
        let proxy = connector.forwarding_proxy(&uri);
        if let Some(Some(credentials)) = &proxy {
            hop_headers
                .extend([b"proxy-authorization: ", credentials.as_bytes(), b"\r\n"].concat());
        }
        let prefix = proxy.map(|_| origin).unwrap_or_default();
        let (idle, shared) = Default::default();
        Ok(Arc::new(Self { connector, uri, prefix, hop_headers, idle, shared }))
    }

    pub fn uri(&self) -> &Uri {
        &self.uri
    }

    /// Sends a request whose URI is a path, once: a call that may have arrived is never repeated.
    /// The request is left without its headers and body.
    pub async fn send(self: &Arc<Self>, request: &mut Request<Bytes>) -> Result<Response<Body>> {
        let connection = match self.reuse() {
            Some(connection) => connection,
            None => Box::pin(self.open()).await?,
        };
        let mut http1 = match connection {
            Connection::Http1(http1) => http1,
            Connection::Http2(shared) => return Box::pin(self.multiplex(shared, request)).await,
        };
        http1.start(request, &self.prefix, &self.hop_headers);
        let (method, mut headers) = (take(request.method_mut()), take(request.headers_mut()));
        headers.clear();
        let status = poll_fn(|cx| http1.poll_head(cx, &method, &mut headers)).await?;
        let mut response = Response::new(Body::Http1(Lent(Some(http1), self.clone())));
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }

    async fn multiplex(
        self: &Arc<Self>,
        shared: Arc<Http2>,
        request: &mut Request<Bytes>,
    ) -> Result<Response<Body>> {
        let (mut request, mut parts) =
            (take(request).map(Full::new), self.uri.clone().into_parts());
        parts.path_and_query = request.uri().path_and_query().cloned();
        *request.uri_mut() = Uri::from_parts(parts)?;
        let response = Http2::clone(&shared).send_request(request).await?;
        Ok(response.map(|incoming| Body::Http2 { incoming, _held: (shared, self.clone()) }))
    }

    fn reuse(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        while let Some((mut http1, _)) = idle.pop() {
            if http1.is_quiet() {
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
        if !speaks_http2 {
            return Ok(Connection::Http1(Box::new(Http1::new(stream))));
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(MAX_IDLE);
        let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let sender = Arc::new(sender);
        self.shared.lock().push(sender.clone());
        Ok(Connection::Http2(sender))
    }

    /// Closes what is dead or long idle, and tells whether anything is left.
    pub fn sweep(&self) -> bool {
        let (mut idle, mut shared) = (self.idle.lock(), self.shared.lock());
        idle.retain_mut(|(http1, since)| {
            http1.is_quiet() && since.get_or_insert_with(Instant::now).elapsed() < MAX_IDLE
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
pub enum Body {
    Http1(Lent),
    Http2 { incoming: Incoming, _held: (Arc<Http2>, Arc<Origin>) },
}

/// A connection that goes back to its origin when this is dropped, if it can be used again.
pub struct Lent(Option<Box<Http1>>, Arc<Origin>);

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(http1) = self.0.take().filter(|http1| http1.may_continue()) {
            self.1.idle.lock().push((http1, None));
        }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = anyhow::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Http1(Lent(None, _)) => Poll::Ready(None),
            Self::Http1(Lent(Some(http1), _)) => {
                http1.poll_data(cx).map(Result::transpose).map_ok(Frame::data)
            }
            Self::Http2 { incoming, .. } => Pin::new(incoming).poll_frame(cx).map_err(Into::into),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(_) => self.size_hint().exact() == Some(0),
            Self::Http2 { incoming, .. } => incoming.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1(Lent(http1, _)) => {
                let remaining = http1.as_ref().and_then(|http1| http1.remaining());
                remaining.map(SizeHint::with_exact).unwrap_or_default()
            }
            Self::Http2 { incoming, .. } => incoming.size_hint(),
        }
    }
}
