//! A stdio server, behind the same requests and replies as one on streamable HTTP.
//!
//! Each session has a child of its own. If the child dies, the next request starts another, and
//! repeats the handshake for it. A call that was in flight is never sent again.

mod child;
mod routes;

use std::{
    convert::Infallible,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::body::Frame;
use parking_lot::Mutex;
use remit_policy::refusal::{Code, Refusal};
use remit_protocols::{
    mcp::{self, Message, Messages, Rejection},
    sse,
};
use tokio::sync::mpsc;

use self::{
    child::{Pipes, Process},
    routes::{Delivery, Pending, Routes},
};
use super::bare;
use crate::catalogs::Peer;

pub const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
const QUEUED_MESSAGES: usize = 64;

/// Marks a request as the sidecar's own, whose reply must not take messages meant for a client.
#[derive(Clone)]
pub struct Own;

/// Marks a reply that is one JSON-RPC error.
#[derive(Clone)]
pub struct Errored;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Session,
    /// By one key's requests that are outside any session.
    Shared,
    Listing,
}

pub struct Server {
    used_for: Use,
    /// The `initialize` that a new child must be given first.
    handshake: Mutex<Option<String>>,
    /// Dropping it closes the child's input, which stops it.
    input: tokio::sync::Mutex<Option<mpsc::Sender<String>>>,
    routes: Arc<Mutex<Routes>>,
}

impl Server {
    pub fn for_session() -> Self {
        Self::new(Use::Session, None)
    }

    pub fn shared(handshake: Option<String>) -> Self {
        Self::new(Use::Shared, handshake)
    }

    pub fn for_listing() -> Self {
        Self::new(Use::Listing, None)
    }

    fn new(used_for: Use, handshake: Option<String>) -> Self {
        Self { used_for, handshake: handshake.into(), input: None.into(), routes: Arc::default() }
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
        let (mut replies, caller) = self.write(peer, &input, messages.all(), streams).await?;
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
            other => return Ok(events(other.map(|(first, _)| first), replies, Some(caller))),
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
        let reader = Reader {
            peer: Arc::downgrade(peer),
            routes: self.routes.clone(),
            used_for: self.used_for,
        };
        peer.sidecar.peers.children.spawn(reader.run(process, pipes, messages));
        if self.used_for != Use::Listing {
            peer.lister.start_afresh();
            peer.doubt();
        }
        let handshake = self.handshake.lock().clone();
        if let Some(handshake) = handshake {
            let initialize = [Message::read(handshake.as_bytes())?];
            let (mut replies, _caller) = self.write(peer, &input, &initialize, false).await?;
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
    ) -> Result<(Replies, Caller), Refusal> {
        let caller = Caller { routes: self.routes.clone(), input: input.downgrade() };
        let (reply, replies) = mpsc::channel(QUEUED_MESSAGES);
        for message in messages {
            let room = input.reserve().await.map_err(|_| peer.failed("its process has exited"))?;
            let mut routes = self.routes.lock();
            if message.request_id().is_none() {
                if let Some(id) =
                    message.params.request_id.filter(|_| message.is("notifications/cancelled"))
                {
                    routes.forget(&routes::same(id));
                }
                room.send(message.text.into());
                continue;
            }
            let shared = self.used_for == Use::Shared;
            let (pending, line) = Pending::new(message, shared, streams, reply.clone());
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
        Ok((replies, caller))
    }
}

type Replies = mpsc::Receiver<Delivery>;

/// Tells the child when a client hangs up or is cut off, since a pipe cannot show that.
struct Caller {
    routes: Arc<Mutex<Routes>>,
    input: mpsc::WeakSender<String>,
}

impl Drop for Caller {
    fn drop(&mut self) {
        let (abandoned, Some(input)) = (self.routes.lock().abandoned(), self.input.upgrade())
        else {
            return;
        };
        for id in abandoned {
            let params = format!(r#"{{"requestId":{id}}}"#);
            let cancel = format!(
                r#"{{"jsonrpc":"2.0","method":"notifications/cancelled","params":{params}}}"#
            );
            input.try_send(cancel).ok();
        }
    }
}

struct Reader {
    peer: Weak<Peer>,
    routes: Arc<Mutex<Routes>>,
    used_for: Use,
}

impl Reader {
    async fn run(self, mut process: Process, mut pipes: Pipes, messages: mpsc::Receiver<String>) {
        let read = async {
            while let Some(line) = child::read(&mut pipes.output).await {
                self.dispatch(&line).await;
            }
        };
        let died = tokio::select! {
            written = child::write(pipes.input, messages) => written.is_err(),
            () = read => true,
            () = process.exited() => true,
        };
        let pending = self.routes.lock().take_pending();
        let ending = process.reap().await;
        let Some(peer) = self.peer.upgrade() else { return };
        let failure =
            peer.failed(format!("its process ended ({ending}). The next call starts it again"));
        if died {
            tracing::warn!("{failure}");
        }
        let failure = Rejection::from(failure);
        for pending in pending {
            let (reply, error) = pending.deliver(&failure.error(&pending.id), true);
            reply.send(error).await.ok();
        }
    }

    /// Servers log to stdout by mistake, so a line that is no message is skipped.
    async fn dispatch(&self, line: &[u8]) {
        let Ok(messages) = Messages::read(line) else { return };
        for message in messages.all() {
            let is_answer = message.result.is_some() || message.error.is_some();
            if message.method.is_none() && !is_answer {
                continue;
            }
            if let Some(peer) =
                self.peer.upgrade().filter(|_| message.is("notifications/tools/list_changed"))
            {
                peer.doubt();
            }
            let routed = self.routes.lock().route(message, self.used_for == Use::Shared);
            if let Some((reply, delivery)) = routed {
                reply.send(delivery).await.ok();
            }
        }
    }
}

#[derive(Default)]
pub struct Body {
    first: Option<Bytes>,
    rest: Option<Replies>,
    /// Dropped after `rest`, so that it finds the request abandoned.
    _caller: Option<Caller>,
}

fn json(text: String) -> Response<Body> {
    typed("application/json", Body { first: Some(text.into()), rest: None, _caller: None })
}

fn events(first: Option<String>, rest: Replies, caller: Option<Caller>) -> Response<Body> {
    typed("text/event-stream", Body { first: first.map(event), rest: Some(rest), _caller: caller })
}

fn event(message: String) -> Bytes {
    sse::event(Some("message"), message.as_bytes()).into()
}

fn typed(kind: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let bytes = match (self.first.take(), &mut self.rest) {
            (None, Some(rest)) => ready!(rest.poll_recv(cx)).map(|(message, _)| event(message)),
            (first, _) => first,
        };
        Poll::Ready(bytes.map(|bytes| Ok(Frame::data(bytes))))
    }
}
