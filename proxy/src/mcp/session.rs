//! Sessions on each transport, and which one a request belongs to.

use std::{pin::Pin, sync::Arc, task::Poll};

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderValue, Method, Request, Response, StatusCode, header, request::Parts};
use http_body_util::{BodyExt, Either, StreamBody};
use hyper::body::{Body as _, Frame};
use remit_policy::{
    ids::KeyId,
    refusal::{Code, Refusal},
    snapshot::KnownUpstream,
    upstream::Upstream,
};
use remit_protocols::{
    mcp::{Message, Messages, Rejection, SESSION_HEADER},
    sse,
};
use tokio::sync::mpsc;
use url::Url;
use uuid::Uuid;

use super::{bare, parked::Parked, stdio};
use crate::{
    catalogs::Peer,
    relay::{Reply, whole},
    upstream::{self, Route},
};

/// Where a client of the 2024 transport posts, under `/<upstream>`.
const MESSAGES_PATH: &str = "/messages";
const SESSION_PARAMETER: &str = "sessionId";

pub type Body = Either<upstream::Body, stdio::Body>;

pub enum Session {
    /// Streamable HTTP, with the id that the server gave it.
    Http(HeaderValue),
    /// The 2024 transport: messages are posted to `endpoint`, and answered on one stream.
    Sse {
        endpoint: KnownUpstream,
        stream: mpsc::Sender<Bytes>,
        parked: Parked,
    },
    Stdio(stdio::Server),
}

impl Session {
    /// Whether its calls would go to a child whose tools the sidecar has not seen.
    pub(super) fn is_unlisted(&self) -> bool {
        matches!(self, Self::Stdio(server) if !server.is_listed())
    }

    /// The session that an `endpoint` event opens. The credential goes to no other origin.
    pub(super) fn sse(
        peer: &Peer,
        data: &[u8],
        stream: mpsc::Sender<Bytes>,
    ) -> Result<Self, Refusal> {
        let config = &*peer.upstream.config;
        let url = config.url.join(String::from_utf8_lossy(data).trim()).ok();
        let url = url.filter(|url: &Url| url.origin() == config.url.origin());
        let url = url.ok_or_else(|| peer.failed("its `endpoint` event names another origin"))?;
        let config = Arc::new(Upstream { url, ..config.clone() });
        Ok(Self::Sse {
            endpoint: KnownUpstream { config, ..peer.upstream.clone() },
            stream,
            parked: Parked::default(),
        })
    }
}

/// Sends a request to a peer, in a session or outside any. Nothing here decides or records.
pub async fn send(
    peer: &Arc<Peer>,
    session: Option<&Session>,
    mut request: Request<Bytes>,
) -> Result<Response<Body>, Refusal> {
    let upstream = match session {
        Some(Session::Stdio(server)) => {
            return Ok(server.send(peer, request).await?.map(Either::Right));
        }
        Some(Session::Sse { endpoint, .. }) => {
            *request.uri_mut() = http::Uri::default();
            endpoint
        }
        Some(Session::Http(id)) => {
            request.headers_mut().insert(SESSION_HEADER, id.clone());
            &peer.upstream
        }
        None => &peer.upstream,
    };
    Ok(Route::to(peer.sidecar, upstream)?.send("", &mut request).await?.map(Either::Left))
}

/// A message of the sidecar's own.
pub fn post(body: String) -> Request<Bytes> {
    let mut request = Request::new(body.into());
    *request.method_mut() = Method::POST;
    let headers = request.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    request
}

/// Where one request stands: with which peer, as which key, and in which session.
#[derive(Clone)]
pub struct Seat {
    pub peer: Arc<Peer>,
    pub key: KeyId,
    pub session: Option<Arc<Session>>,
    /// What the session is bound under.
    id: Option<HeaderValue>,
}

impl Seat {
    pub fn new(peer: Arc<Peer>, key: KeyId) -> Self {
        Self { peer, key, session: None, id: None }
    }

    /// Takes up the session that the request names, if it is this key's.
    pub fn find(
        &mut self,
        path: &str,
        head: &mut Parts,
        messages: &[Message],
    ) -> Result<(), Refusal> {
        if messages.iter().any(Message::is_stateless) {
            head.headers.remove(SESSION_HEADER);
        }
        let is_sse = path == MESSAGES_PATH && head.method == Method::POST;
        self.id = match path {
            "" | "/" => head.headers.get(SESSION_HEADER).cloned(),
            _ if is_sse => {
                let query = head.uri.query().unwrap_or_default().as_bytes();
                let id =
                    url::form_urlencoded::parse(query).find(|(name, _)| name == SESSION_PARAMETER);
                Some(id.and_then(|(_, id)| id.parse().ok()).ok_or_else(unknown)?)
            }
            _ => {
                let message = format!("This MCP server is at /{} itself.", self.peer.name());
                return Err(Code::RouteNotSupported.because(message));
            }
        };
        let Some(id) = &self.id else {
            // Outside a session, nothing shows whose events would be replayed.
            if head.method == Method::GET {
                head.headers.remove("last-event-id");
            }
            return self.share_child(messages);
        };
        let session = self.peer.sessions.get(self.key, id);
        let fits = |session: &Arc<Session>| is_sse == matches!(**session, Session::Sse { .. });
        self.session = Some(session.filter(fits).ok_or_else(unknown)?);
        if is_sse {
            head.headers.remove(SESSION_HEADER);
        }
        Ok(())
    }

    /// A key's requests outside any session share one stdio child for each kind of revision.
    fn share_child(&mut self, messages: &[Message]) -> Result<(), Refusal> {
        let Some(first) = messages.first() else { return Ok(()) };
        if !self.peer.upstream.config.is_stdio() || first.is("initialize") {
            return Ok(());
        }
        let stateless = first.is_stateless();
        let id = HeaderValue::from_static(if stateless { "stateless" } else { "sessionless" });
        let handshake = || (!stateless).then(|| super::conversation::initialize("{}"));
        self.bind(id, || Session::Stdio(stdio::Server::shared(handshake())))
    }

    /// Sends a request to a stdio server, which may have to be started.
    pub async fn send(
        &mut self,
        request: Request<Bytes>,
        messages: &[Message<'_>],
    ) -> Result<Response<Body>, Refusal> {
        let opens = self.session.is_none();
        if opens && messages.is_empty() {
            return Ok(bare(StatusCode::METHOD_NOT_ALLOWED).map(Either::Right));
        }
        if opens {
            self.bind(new_id(), || Session::Stdio(stdio::Server::for_session()))?;
        }
        let response = send(&self.peer, self.session.as_deref(), request).await;
        // A client that finds the server too old for `server/discover` opens a session instead.
        let greets = opens || messages.iter().any(|one| one.is("server/discover"));
        let turned_down =
            |response: &Response<_>| response.extensions().get::<stdio::Errored>().is_some();
        if greets && response.as_ref().is_ok_and(turned_down) || opens && response.is_err() {
            self.release();
        }
        let mut response = response?;
        if let Some(id) = self.id.clone().filter(|_| opens) {
            response.headers_mut().insert(SESSION_HEADER, id);
        }
        Ok(response)
    }

    /// Follows the server as it opens and ends sessions.
    pub fn follow(&mut self, method: &Method, response: &Response<Body>) {
        let status = response.status();
        if method == Method::DELETE && status.is_success() {
            return self.release();
        }
        if status == StatusCode::NOT_FOUND
            && matches!(self.session.as_deref(), Some(Session::Http(_)))
        {
            return self.release();
        }
        let issued = response.headers().get(SESSION_HEADER);
        if let Some(id) = issued.filter(|id| status.is_success() && self.id.as_ref() != Some(id)) {
            // A copy, since the header would keep the connection's whole buffer alive.
            let id = HeaderValue::from_bytes(id.as_bytes()).unwrap_or_else(|_| id.clone());
            // With no room for it, the client's next request is told that the session is gone.
            self.bind(id.clone(), || Session::Http(id)).ok();
        }
    }

    /// Opens a session of the 2024 transport, and gives the URL that its client posts to.
    pub fn open_sse(
        &mut self,
        endpoint: &[u8],
        stream: mpsc::Sender<Bytes>,
    ) -> Result<String, Refusal> {
        let (id, session) = (new_id(), Session::sse(&self.peer, endpoint, stream)?);
        let query = format!("{SESSION_PARAMETER}={}", String::from_utf8_lossy(id.as_bytes()));
        self.close_sse();
        self.bind(id, || session)?;
        Ok(format!("/{}{MESSAGES_PATH}?{query}", self.peer.name()))
    }

    pub fn close_sse(&mut self) {
        if matches!(self.session.as_deref(), Some(Session::Sse { .. })) {
            self.release();
        }
    }

    /// A client of the 2024 transport looks for every answer on its stream.
    pub fn refuse(&self, rejection: &Rejection, messages: Option<&Messages>) -> Reply {
        let mut response = rejection.response(messages);
        if let Some(Session::Sse { stream, .. }) = self.session.as_deref()
            && let Some(errors) = messages.and_then(|messages| rejection.errors(messages))
            && stream.try_send(sse::event(Some("message"), errors.as_bytes()).into()).is_ok()
        {
            *response.status_mut() = StatusCode::ACCEPTED;
        }
        whole(response)
    }

    fn bind(&mut self, id: HeaderValue, session: impl FnOnce() -> Session) -> Result<(), Refusal> {
        let session = self.peer.sessions.bind(self.key, &id, session).ok_or_else(|| {
            let name = self.peer.name();
            Code::Overloaded
                .because(format!("This key has too many open sessions with {name}. Close some."))
        })?;
        (self.id, self.session) = (Some(id), Some(session));
        Ok(())
    }

    fn release(&mut self) {
        if let Some(id) = self.id.take() {
            self.peer.sessions.release(self.key, id);
        }
    }
}

/// Adds the sidecar's own events to a stream, whose every frame ends an event.
pub fn interleave(reply: Reply, mut events: mpsc::Receiver<Bytes>) -> Reply {
    reply.map(|mut body| {
        let frames = stream::poll_fn(move |cx| match events.poll_recv(cx) {
            Poll::Ready(Some(event)) => Poll::Ready(Some(Ok(Frame::data(event)))),
            _ => Pin::new(&mut body).poll_frame(cx),
        });
        StreamBody::new(frames).boxed_unsync()
    })
}

fn new_id() -> HeaderValue {
    Uuid::new_v4().simple().to_string().try_into().expect("hex is a valid header")
}

fn unknown() -> Refusal {
    Code::SessionNotFound
        .because("This key has no such MCP session. Send `initialize` to start one.")
}
