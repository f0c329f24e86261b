//! Upstreams on loopback that record what they receive.

mod mcp;
mod model;
mod raw;
mod relay;
mod tls;

use std::{
    collections::VecDeque,
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture, stream};
use http::{HeaderMap, Method, Request, Uri, Version, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    sync::mpsc,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

pub use mcp::{McpMock, tool};
pub use model::{INPUT_TOKENS, OUTPUT_TOKENS, echo, model_reply};
pub use raw::{RawMock, raw_call, read_message};
pub use relay::Relay;
pub use tls::Pki;

use crate::within;

/// A request as the upstream got it.
#[derive(Clone, Debug)]
pub struct Received {
    pub method: Method,
    pub uri: Uri,
    pub version: Version,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Received {
    /// `null` unless the body is JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

/// An HTTP/1.1 and HTTP/2 server. Dropping it closes its connections.
pub struct Mock {
    /// Has no trailing slash.
    pub url: String,
    pub address: SocketAddr,
    state: Arc<State>,
    server: AbortOnDropHandle<()>,
}

struct State {
    handler: Box<dyn Fn(Received) -> BoxFuture<'static, Response> + Send + Sync>,
    received: Mutex<Vec<Received>>,
    script: Mutex<VecDeque<Response>>,
}

impl Mock {
    pub async fn start<F>(handler: impl Fn(Received) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        Self::serve(None, handler).await
    }

    /// Over TLS, if given an acceptor from [`Pki`].
    pub async fn serve<F>(
        tls: Option<TlsAcceptor>,
        handler: impl Fn(Received) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let state = Arc::new(State {
            handler: Box::new(move |request| handler(request).map(|r| r.into_response()).boxed()),
            received: Mutex::default(),
            script: Mutex::default(),
        });
        let server = AbortOnDropHandle::new(tokio::spawn(accept(listener, tls, state.clone())));
        Self { url, address, state, server }
    }

    /// OpenAI and Anthropic, plain and streamed. See [`model_reply`].
    pub async fn model() -> Self {
        Self::model_saying(echo).await
    }

    /// A model whose answer is a function of the last message's text.
    pub async fn model_saying(answer: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        Self::start(move |request| std::future::ready(model_reply(&request, &answer))).await
    }

    pub fn received(&self) -> Vec<Received> {
        self.state.received.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.state.received.lock().unwrap().len()
    }

    #[track_caller]
    pub fn last(&self) -> Received {
        self.received().pop().expect("the upstream received nothing")
    }

    /// Answers one coming request with this instead. Replies are used in the order given.
    pub fn reply_next(&self, reply: impl IntoResponse) {
        self.state.script.lock().unwrap().push_back(reply.into_response());
    }

    /// Answers one coming request with an event stream, which stays open while the feed lives.
    pub fn stream_next(&self) -> Feed {
        let (feed, reply) = Feed::new("text/event-stream");
        self.reply_next(reply);
        feed
    }

    /// Closes the port and every connection.
    pub async fn stop(&self) {
        self.server.abort();
        crate::until("the mock stops", async || self.server.is_finished()).await;
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        socket.set_nodelay(true).unwrap();
        let (tls, state) = (tls.clone(), state.clone());
        connections.spawn(async move {
            match tls {
                Some(tls) => converse(tls.accept(socket).await.ok()?, state).await,
                None => converse(socket, state).await,
            }
        });
    }
}

async fn converse(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    state: Arc<State>,
) -> Option<()> {
    let service = service_fn(move |request| answer(request, state.clone()));
    auto::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(socket), service)
        .await
        .ok()
}

async fn answer(request: Request<Incoming>, state: Arc<State>) -> hyper::Result<Response> {
    let (http::request::Parts { method, uri, version, headers, .. }, body) = request.into_parts();
    let request =
        Received { method, uri, version, headers, body: body.collect().await?.to_bytes() };
    state.received.lock().unwrap().push(request.clone());
    let scripted = state.script.lock().unwrap().pop_front();
    Ok(match scripted {
        Some(reply) => reply,
        None => (state.handler)(request).await,
    })
}

/// Writes a reply's body piece by piece. Dropping it ends the body.
pub struct Feed(mpsc::UnboundedSender<Bytes>);

impl Feed {
    pub fn new(content_type: &'static str) -> (Self, Response) {
        let (sender, mut pieces) = mpsc::unbounded_channel();
        let body =
            stream::poll_fn(move |cx| pieces.poll_recv(cx).map(|p| p.map(Ok::<_, Infallible>)));
        (Self(sender), ([(CONTENT_TYPE, content_type)], Body::from_stream(body)).into_response())
    }

    pub fn send(&self, bytes: impl Into<Bytes>) {
        let _ = self.0.send(bytes.into());
    }

    pub fn event(&self, data: &Value) {
        self.send(event(data));
    }

    /// Waits until the caller has hung up.
    pub async fn closed(&self) {
        within("the upstream's stream closes", self.0.closed()).await;
    }
}

/// One server-sent event, named after its `type` if it has one.
pub fn event(data: &Value) -> String {
    let name = data["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
    format!("{name}data: {data}\n\n")
}

/// A reply that sends each piece as a chunk of its own.
pub fn event_stream(pieces: Vec<String>) -> Response {
    let (feed, reply) = Feed::new("text/event-stream");
    pieces.into_iter().for_each(|piece| feed.send(piece));
    reply
}
