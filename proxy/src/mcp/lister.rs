//! The sidecar's own listing of a server's tools and instructions, on any transport and revision.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use remit_policy::{
    catalog::{Catalog, Definition},
    refusal::Refusal,
};
use remit_protocols::{
    json,
    mcp::{METHOD_HEADER, Message, Outcome, SESSION_HEADER, VERSION_HEADER, VERSION_KEY},
    sse::Splitter,
};
use tokio::sync::mpsc;
use uuid::Uuid;

use super::{
    is_event_stream,
    session::{self, Body, Session},
    stdio,
};
use crate::catalogs::{MAX_CATALOG_BYTES, Peer};

const LAST_WITH_HANDSHAKE: &str = "2025-11-25";
const STATELESS: &str = "2026-07-28";
const CLIENT: &str = concat!(r#"{"name":"remit","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);
/// Servers keep some tools from clients that could not serve them, and those need pins too.
const CAPABILITIES: &str = r#"{"roots":{},"sampling":{},"elicitation":{"form":{},"url":{}},"tasks":{"requests":{"sampling":{"createMessage":{}},"elicitation":{"create":{}}}}}"#;
const MAX_PAGES: usize = 1000;
const MAX_FOLLOWED: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Era {
    Handshake,
    Stateless,
    Sse,
}

const ERAS: [Era; 3] = [Era::Handshake, Era::Stateless, Era::Sse];

#[derive(Default)]
pub struct Lister {
    /// Which of [`ERAS`] the server last answered in.
    era: AtomicUsize,
    /// A stdio server is kept running between listings. Others get a new session each time, which
    /// also shows their instructions anew.
    kept: Mutex<Option<Conversation>>,
    afresh: AtomicBool,
    /// Clients' sessions whose tools may differ from those of a new session.
    followed: Mutex<Vec<Weak<Session>>>,
}

impl Lister {
    /// The program behind a stdio server may have changed since the kept one started.
    pub fn start_afresh(&self) {
        self.afresh.store(true, Relaxed);
    }

    pub fn rest(&self) {
        self.kept.lock().take();
    }

    pub(super) fn follow(&self, session: Option<&Arc<Session>>) {
        let Some(session) = session.filter(|session| !matches!(***session, Session::Sse { .. }))
        else {
            return;
        };
        let (session, mut followed) = (Arc::downgrade(session), self.followed.lock());
        followed.retain(|other| !other.ptr_eq(&session));
        followed.insert(0, session);
        followed.truncate(MAX_FOLLOWED);
    }

    pub async fn list(&self, peer: &Arc<Peer>) -> Result<Catalog, Refusal> {
        let afresh = self.afresh.swap(false, Relaxed);
        let kept = self.kept.lock().take().filter(|kept| !afresh && kept.is_running());
        let mut own = match kept {
            Some(kept) => kept,
            None => self.open(peer).await?,
        };
        let catalog = own.catalog(peer).await;
        match own.session.as_deref() {
            Some(Session::Stdio(_)) if catalog.is_ok() => *self.kept.lock() = Some(own),
            Some(Session::Http(_)) => drop(tokio::spawn(own.close(peer.clone()))),
            _ => {}
        }
        let mut catalog = catalog?;
        self.add_followed(peer, &mut catalog).await;
        Ok(catalog)
    }

    /// Tries each era, and gives the first one's failure if none works.
    async fn open(&self, peer: &Arc<Peer>) -> Result<Conversation, Refusal> {
        let first = self.era.load(Relaxed);
        let failure = match Conversation::open(peer, ERAS[first]).await {
            Ok(conversation) => return Ok(conversation),
            Err(failure) => failure,
        };
        for (index, era) in ERAS.into_iter().enumerate().filter(|(index, _)| *index != first) {
            if let Ok(conversation) = Conversation::open(peer, era).await {
                self.era.store(index, Relaxed);
                return Ok(conversation);
            }
        }
        Err(failure)
    }

    /// A tool that differs in a live session has changed, whatever a new session is told.
    async fn add_followed(&self, peer: &Arc<Peer>, catalog: &mut Catalog) {
        let followed = std::mem::take(&mut *self.followed.lock());
        for session in followed.iter().filter_map(Weak::upgrade) {
            let stateless = matches!(&*session, Session::Stdio(server) if server.is_stateless());
            let era = if stateless { Era::Stateless } else { Era::Handshake };
            let mut theirs = Conversation::new(era, Some(session.clone()));
            // A server that is busy with its client's call must not hold up everyone's.
            let listed =
                tokio::time::timeout(std::time::Duration::from_secs(1), theirs.catalog(peer));
            let differs = match listed.await {
                Ok(Ok(mut listed)) => {
                    let differs = remit_protocols::mcp::align(&mut listed, catalog);
                    catalog.tools.extend(listed.tools);
                    differs
                }
                Ok(Err(_)) => false,
                Err(_) => true,
            };
            if differs {
                self.follow(Some(&session));
            }
        }
    }
}

pub(super) fn initialize(capabilities: &str) -> String {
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

struct Conversation {
    era: Era,
    session: Option<Arc<Session>>,
    version: Option<HeaderValue>,
    /// Where the 2024 transport answers.
    stream: Option<Answers>,
    profile: Option<Definition>,
    offers_tools: bool,
}

impl Conversation {
    fn new(era: Era, session: Option<Arc<Session>>) -> Self {
        let version = (era == Era::Stateless).then(|| HeaderValue::from_static(STATELESS));
        Self { era, session, version, stream: None, profile: None, offers_tools: true }
    }

    async fn open(peer: &Arc<Peer>, era: Era) -> Result<Self, Refusal> {
        let child =
            peer.upstream.config.is_stdio().then(|| Session::Stdio(stdio::Server::for_listing()));
        let mut this = Self::new(era, child.map(Arc::new));
        if era == Era::Sse {
            this.listen(peer).await?;
        }
        let greeting = match era {
            Era::Stateless => this.request("server/discover", None),
            _ => session::post(initialize(CAPABILITIES)),
        };
        let answer = this.ask(peer, greeting).await?;
        let answer = Message::read(&answer)?;
        let result = result(peer, &answer)?;
        this.profile = result.profile();
        this.offers_tools =
            result.capabilities.is_some_and(|offered| offered.contains(r#""tools""#));
        if era != Era::Stateless {
            let version = result.version.map(json::decode).transpose()?;
            this.version = version.and_then(|version| version.parse().ok());
            this.send(peer, session::post(stdio::INITIALIZED.into())).await?;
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

    fn is_running(&self) -> bool {
        matches!(self.session.as_deref(), Some(Session::Stdio(server)) if server.is_running())
    }

    async fn catalog(&mut self, peer: &Arc<Peer>) -> Result<Catalog, Refusal> {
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
            let page = match result(peer, &answer) {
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
            status => Err(peer.failed(format!("it answered {status} when asked for its tools"))),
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

    async fn close(self, peer: Arc<Peer>) {
        let mut request = Request::new(Bytes::new());
        *request.method_mut() = Method::DELETE;
        tokio::time::timeout(std::time::Duration::from_secs(10), self.send(&peer, request))
            .await
            .ok();
    }
}

fn result<'a, 'm>(peer: &Peer, answer: &'a Message<'m>) -> Result<&'a Outcome<'m>, Refusal> {
    answer.result.as_ref().ok_or_else(|| {
        let code = answer.error.and_then(remit_protocols::mcp::error_code).unwrap_or_default();
        peer.failed(format!("it answered with the error {code} when asked for its tools"))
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
