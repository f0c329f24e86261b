//! A stdio server, behind the same requests and replies as one on streamable HTTP.
//!
//! Each session has a child of its own. If the child dies, the next request starts another, and
//! repeats the handshake for it. A call that was in flight is never sent again.

mod child;
mod reader;
mod reply;
mod routes;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use parking_lot::Mutex;
use remit_policy::refusal::{Code, Refusal};
use remit_protocols::mcp::{self, Message, Messages};
use tokio::sync::mpsc;

use self::{
    child::Process,
    reader::Reader,
    reply::{Hangup, Replies, events, json},
    routes::{Pending, Routes},
};
use super::bare;
use crate::catalogs::Peer;
pub use reply::Body;
pub use routes::same;

pub const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
const QUEUED_MESSAGES: usize = 64;

/// Marks a request as the sidecar's own, whose reply must not take messages meant for a client.
#[derive(Clone)]
pub struct Own;

/// Marks a reply that is one JSON-RPC error.
#[derive(Clone)]
pub struct Errored;

pub struct Server {
    /// By one key's requests that are outside any session.
    shared: bool,
    /// Whether the sidecar has seen the present child's tools.
    listed: AtomicBool,
    /// The `initialize` that a new child must be given first.
    handshake: Mutex<Option<String>>,
    /// Dropping it closes the child's input, which stops it.
    input: tokio::sync::Mutex<Option<mpsc::Sender<String>>>,
    routes: Arc<Mutex<Routes>>,
}

impl Server {
    pub fn for_session() -> Self {
        Self::new(false, None)
    }

    pub fn shared(handshake: Option<String>) -> Self {
        Self::new(true, handshake)
    }

    fn new(shared: bool, handshake: Option<String>) -> Self {
        let (handshake, input) = (handshake.into(), None.into());
        Self { shared, handshake, input, listed: false.into(), routes: Arc::default() }
    }

    pub fn is_listed(&self) -> bool {
        self.listed.load(Relaxed) && self.is_running()
    }

    pub fn mark_listed(&self) {
        self.listed.store(true, Relaxed);
    }

    pub fn is_stateless(&self) -> bool {
        self.handshake.lock().is_none()
    }

    pub fn is_running(&self) -> bool {
        self.input
            .try_lock()
            .is_ok_and(|input| input.as_ref().is_some_and(|input| !input.is_closed()))
    }

    pub async fn send(
        &self,
        peer: &Arc<Peer>,
        request: Request<Bytes>,
    ) -> Result<Response<Body>, Refusal> {
        match *request.method() {
            Method::GET => return Ok(events(None, self.routes.lock().listen(), None)),
            Method::DELETE => {
                self.routes.lock().close();
                self.input.lock().await.take();
                return Ok(bare(StatusCode::OK));
            }
            _ => {}
        }
        let messages = Messages::read(request.body())?;
        let accepted = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
        let streams = accepted.is_some_and(|kinds| kinds.contains("text/event-stream"))
            && request.extensions().get::<Own>().is_none()
            && matches!(&messages, Messages::One(message) if !message.is("initialize"));
        let input = self.running(peer).await?;
        let (hangup, mut replies) = self.write(peer, &input, messages.all(), streams).await?;
        if messages.request_ids().next().is_none() {
            return Ok(bare(StatusCode::ACCEPTED));
        }
        let Messages::One(request) = &messages else {
            let mut answers = Vec::new();
            while let Some((answer, _)) = replies.recv().await {
                answers.push(answer);
            }
            return Ok(json(format!("[{}]", answers.join(","))));
        };
        let answer = match replies.recv().await {
            Some((answer, true)) => answer,
            other => return Ok(events(other.map(|(first, _)| first), replies, Some(hangup))),
        };
        let error = Message::read(answer.as_bytes())?.error.map(mcp::error_status);
        let mut response = json(answer);
        match error {
            Some(status) => {
                response.extensions_mut().insert(Errored);
                *response.status_mut() =
                    if request.is_stateless() { status } else { StatusCode::OK };
            }
            None if request.is("initialize") => *self.handshake.lock() = Some(request.text.into()),
            None => {}
        }
        Ok(response)
    }

    /// The input of a live child that has had its handshake.
    async fn running(&self, peer: &Arc<Peer>) -> Result<mpsc::Sender<String>, Refusal> {
        let mut current = self.input.lock().await;
        if let Some(input) = current.as_ref().filter(|input| !input.is_closed()) {
            return Ok(input.clone());
        }
        let (process, pipes) = Process::start(peer)?;
        let (input, messages) = mpsc::channel(QUEUED_MESSAGES);
        let reader =
            Reader { peer: Arc::downgrade(peer), routes: self.routes.clone(), shared: self.shared };
        peer.sidecar.peers.children.spawn(reader.run(process, pipes, messages));
        self.listed.store(false, Relaxed);
        let handshake = self.handshake.lock().clone();
        if let Some(handshake) = handshake {
            let initialize = [Message::read(handshake.as_bytes())?];
            let (_hangup, mut replies) = self.write(peer, &input, &initialize, false).await?;
            let answer = replies.recv().await.unwrap_or_default().0;
            if !Message::read(answer.as_bytes()).is_ok_and(|answer| answer.result.is_some()) {
                return Err(peer.failed("its process did not complete the handshake"));
            }
            input.send(INITIALIZED.into()).await.ok();
        }
        Ok(current.insert(input).clone())
    }

    async fn write(
        &self,
        peer: &Peer,
        input: &mpsc::Sender<String>,
        messages: &[Message<'_>],
        streams: bool,
    ) -> Result<(Hangup, Replies), Refusal> {
        let hangup = Hangup { routes: self.routes.clone(), input: input.downgrade() };
        let (reply, replies) = mpsc::channel(QUEUED_MESSAGES);
        for message in messages {
            let room = input.reserve().await.map_err(|_| peer.failed("its process has exited"))?;
            let mut routes = self.routes.lock();
            if message.request_id().is_none() {
                let id =
                    message.params.request_id.filter(|_| message.is("notifications/cancelled"));
                let alias = id.and_then(|id| routes.cancel(id)).filter(|_| self.shared);
                room.send(remit_protocols::json::splice(message.text, id.zip(alias)));
                continue;
            }
            let (pending, line) = Pending::new(message, self.shared, streams, reply.clone());
            // The reader closes the input before it fails what is pending, so none is left waiting.
            if input.is_closed() {
                return Err(peer.failed("its process has exited"));
            }
            if !routes.expect(pending) {
                return Err(
                    Code::InvalidRequest.because("A request with this id is still in flight.")
                );
            }
            room.send(line);
        }
        Ok((hangup, replies))
    }
}
