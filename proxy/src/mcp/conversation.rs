//! The sidecar as a server's client, for as long as it takes to list its tools.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::{BodyExt, Limited};
use remit_policy::{
    catalog::{Catalog, Definition},
    refusal::Refusal,
};
use remit_protocols::{
    json,
    mcp::{
        METHOD_HEADER, METHOD_NOT_FOUND, Message, Outcome, SESSION_HEADER, VERSION_HEADER,
        VERSION_KEY, error_code,
    },
    sse::Splitter,
};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};
use uuid::Uuid;

use super::{
    is_event_stream,
    session::{self, Body, Session},
    stdio,
};
use crate::catalogs::{MAX_CATALOG_BYTES, PATIENCE, Peer};

const LAST_WITH_HANDSHAKE: &str = "2025-11-25";
const STATELESS: &str = "2026-07-28";
const CLIENT: &str = concat!(r#"{"name":"remit","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);
/// Servers keep some tools from clients that could not serve them, and those need pins too.
const CAPABILITIES: &str = r#"{"roots":{},"sampling":{},"elicitation":{"form":{},"url":{}},"tasks":{"requests":{"sampling":{"createMessage":{}},"elicitation":{"create":{}}}}}"#;
const MAX_PAGES: usize = 1000;
/// A child that took this long to start is not replaced for a minute. A submission waits only a
/// few seconds for its listing, so it could otherwise never succeed, however often it was tried.
const SLOW_START: Duration = Duration::from_secs(2);
const SLOW_START_KEPT_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Era {
    Handshake,
    Stateless,
    Sse,
    /// A hand-written server that knows no greeting.
    Bare,
}

pub fn initialize(capabilities: &str) -> String {
    let params = format!(
        r#"{{"protocolVersion":"{LAST_WITH_HANDSHAKE}","capabilities":{capabilities},"clientInfo":{CLIENT}}}"#
    );
    message("initialize", &params)
}

/// The id is one that no client in the same session would use.
fn message(method: &str, params: &str) -> String {
    let id = Uuid::new_v4().simple();
    format!(r#"{{"jsonrpc":"2.0","id":"remit-{id}","method":"{method}","params":{params}}}"#)
}

pub struct Conversation {
    era: Era,
    pub session: Option<Arc<Session>>,
    version: Option<HeaderValue>,
    /// Where the 2024 transport answers.
    stream: Option<Answers>,
    profile: Option<Definition>,
    pub offers_tools: bool,
    pub spared_until: Option<Instant>,
}

impl Conversation {
    fn new(era: Era, session: Option<Arc<Session>>) -> Self {
        let version = (era == Era::Stateless).then(|| HeaderValue::from_static(STATELESS));
        Self {
            era,
            session,
            version,
            stream: None,
            profile: None,
            offers_tools: true,
            spared_until: None,
        }
    }

    /// In a client's session.
    pub fn within(session: &Arc<Session>) -> Self {
        let stateless = matches!(&**session, Session::Stdio(server) if server.is_stateless());
        Self::new(if stateless { Era::Stateless } else { Era::Handshake }, Some(session.clone()))
    }

    pub async fn open(peer: &Arc<Peer>, era: Era) -> Result<Self, Refusal> {
        let child =
            peer.upstream.config.is_stdio().then(|| Session::Stdio(stdio::Server::for_session()));
        let (mut this, began) = (Self::new(era, child.map(Arc::new)), Instant::now());
        if era == Era::Sse {
            this.listen(peer).await?;
        }
        let greeting = match era {
            Era::Stateless => this.request("server/discover", None),
            _ => session::post(initialize(CAPABILITIES)),
        };
        let answer = this.ask(peer, greeting).await?;
        let answer = Message::read(&answer)?;
        if era == Era::Bare && answer.error.and_then(error_code) == Some(METHOD_NOT_FOUND) {
            return Ok(this);
        }
        let result = result(peer, &answer, "the sidecar's greeting")?;
        this.spared_until =
            (began.elapsed() > SLOW_START).then(|| Instant::now() + SLOW_START_KEPT_FOR);
        this.profile = result.profile();
        this.offers_tools =
            result.capabilities.is_some_and(|offered| offered.contains(r#""tools""#));
        if era != Era::Stateless {
            let version = result.version.map(json::decode).transpose()?;
            this.version = version.and_then(|version| version.parse().ok());
            // Some servers turn this down and work all the same. The listing will tell.
            this.send(peer, session::post(stdio::INITIALIZED.into())).await.ok();
        }
        Ok(this)
    }

    async fn listen(&mut self, peer: &Arc<Peer>) -> Result<(), Refusal> {
        let mut request = Request::new(Bytes::new());
        request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static("text/event-stream"));
        let response = self.send(peer, request).await?;
        if !is_event_stream(&response) {
            return Err(peer.failed("it opens no event stream"));
        }
        let answers = self.stream.insert(Answers::new(response.into_body()));
        let endpoint = answers.next(peer, |name, _| name == Some(b"endpoint")).await?;
        self.session = Some(Arc::new(Session::sse(peer, &endpoint, mpsc::channel(1).0)?));
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        matches!(self.session.as_deref(), Some(Session::Stdio(server)) if server.is_running())
    }

    pub async fn catalog(&mut self, peer: &Arc<Peer>) -> Result<Catalog, Refusal> {
        let mut catalog = Catalog { profile: self.profile.clone(), ..Catalog::default() };
        let (mut cursor, mut bytes) = (None, 0);
        for _ in 0..MAX_PAGES {
            let answer = self.ask(peer, self.request("tools/list", cursor.as_deref())).await;
            let answer = match answer {
                Err(_) if !self.offers_tools => return Ok(catalog),
                answer => answer?,
            };
            bytes += answer.len();
            if bytes > MAX_CATALOG_BYTES {
                break;
            }
            let answer = Message::read(&answer)?;
            let page = match result(peer, &answer, "tools/list") {
                Err(_) if !self.offers_tools => return Ok(catalog),
                page => page?,
            };
            page.add_tools(&mut catalog)?;
            match page.next_cursor {
                // Some servers end with an empty cursor, and start over when it is sent back.
                Some(next) if cursor.as_deref() != Some(next) => cursor = Some(next.to_owned()),
                _ => return Ok(catalog),
            }
        }
        let limit = MAX_CATALOG_BYTES >> 20;
        Err(peer.failed(format!("its list of tools runs past {MAX_PAGES} pages or {limit} MiB")))
    }

    /// `cursor` is JSON text.
    fn request(&self, method: &'static str, cursor: Option<&str>) -> Request<Bytes> {
        let stateless = self.era == Era::Stateless;
        let meta = format!(
            r#""_meta":{{"{VERSION_KEY}":"{STATELESS}","io.modelcontextprotocol/clientInfo":{CLIENT},"io.modelcontextprotocol/clientCapabilities":{CAPABILITIES}}}"#
        );
        let cursor = cursor.map(|cursor| format!(r#""cursor":{cursor}"#));
        let params: Vec<_> = cursor.into_iter().chain(stateless.then_some(meta)).collect();
        let mut request = session::post(message(method, &format!("{{{}}}", params.join(","))));
        if stateless {
            request.headers_mut().insert(METHOD_HEADER, HeaderValue::from_static(method));
        }
        request
    }

    async fn send(
        &self,
        peer: &Arc<Peer>,
        mut request: Request<Bytes>,
    ) -> Result<Response<Body>, Refusal> {
        request.headers_mut().extend(
            self.version.clone().map(|v| (http::HeaderName::from_static(VERSION_HEADER), v)),
        );
        request.extensions_mut().insert(stdio::Own);
        let response = session::send(peer, self.session.as_deref(), request).await?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => {
                Err(peer.failed(format!("it answered the sidecar's own listing with {status}")))
            }
        }
    }

    /// The message that answers a request.
    async fn ask(&mut self, peer: &Arc<Peer>, request: Request<Bytes>) -> Result<Bytes, Refusal> {
        let response = self.send(peer, request).await?;
        if let (None, Some(id)) = (&self.session, response.headers().get(SESSION_HEADER)) {
            self.session = Some(Arc::new(Session::Http(id.clone())));
        }
        // Only one request is ever in flight here, so any answer is its answer.
        let is_answer = |_: Option<&[u8]>, data: &[u8]| {
            data.contains(&b'{')
                && !Message::read(data).is_ok_and(|message| message.method.is_some())
        };
        match &mut self.stream {
            Some(answers) => answers.next(peer, is_answer).await,
            None if is_event_stream(&response) => {
                Answers::new(response.into_body()).next(peer, is_answer).await
            }
            None => {
                let body = Limited::new(response.into_body(), MAX_CATALOG_BYTES).collect().await;
                Ok(body.map_err(|error| peer.failed(error))?.to_bytes())
            }
        }
    }

    pub async fn close(self, peer: Arc<Peer>) {
        let mut request = Request::new(Bytes::new());
        *request.method_mut() = Method::DELETE;
        timeout(PATIENCE, self.send(&peer, request)).await.ok();
    }
}

fn result<'a, 'm>(
    peer: &Peer,
    answer: &'a Message<'m>,
    asked: &str,
) -> Result<&'a Outcome<'m>, Refusal> {
    answer.result.as_ref().ok_or_else(|| {
        let code = answer.error.and_then(error_code).unwrap_or_default();
        peer.failed(format!("it answered {asked} with the error {code}"))
    })
}

/// An event stream, read for one event at a time.
struct Answers {
    body: Body,
    events: Splitter,
}

impl Answers {
    fn new(body: Body) -> Self {
        Self { body, events: Splitter::new(MAX_CATALOG_BYTES) }
    }

    async fn next(
        &mut self,
        peer: &Peer,
        wanted: impl Fn(Option<&[u8]>, &[u8]) -> bool,
    ) -> Result<Bytes, Refusal> {
        let (mut found, mut ended) = (None, false);
        while found.is_none() && !ended {
            let chunk = match self.body.frame().await {
                Some(frame) => {
                    frame.map_err(|error| peer.failed(error))?.into_data().unwrap_or_default()
                }
                None => {
                    ended = true;
                    Bytes::from_static(b"\n\n")
                }
            };
            self.events.feed(&chunk, |event| {
                let data =
                    event.data().filter(|data| found.is_none() && wanted(event.name(), data));
                found = data.map(|data| Bytes::from(data.into_owned())).or(found.take());
                Ok(())
            })?;
        }
        found.ok_or_else(|| peer.failed("its stream ended without an answer"))
    }
}
