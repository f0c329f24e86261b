//! A sidecar's end of the link, played by a test: it says exactly what it is told to, when told to.

use futures_util::{SinkExt, StreamExt};
use jiff::Timestamp;
use remit_policy::{
    call::{Resource, Usage},
    digest::Digest,
    ids::{ApplicationId, ChainId, KeyId, SidecarSecret},
    ledger::{Decision, End, Line, Outcome, Sealer},
    link::{FromAdmin, FromSidecar, Hello, LEDGER_PATH, SIDECAR_HEADER, SOCKET_PATH},
    restore::Recollection,
    snapshot::{Entry, Snapshot, Version},
};
use tokio::net::TcpStream;
use tokio_tungstenite::{
    WebSocketStream, client_async,
    tungstenite::{Message, client::IntoClientRequest},
};
use uuid::Uuid;

use crate::{Api, ENVIRONMENT, Reply, within};

pub struct Peer {
    pub secret: SidecarSecret,
    pub name: String,
    pub snapshot: Snapshot,
    scope: Option<Digest>,
    parts: Vec<Entry>,
    socket: Option<WebSocketStream<TcpStream>>,
}

impl Peer {
    pub fn new(name: &str) -> Self {
        let (secret, name) = (SidecarSecret(Uuid::new_v4()), name.into());
        let (snapshot, scope, parts, socket) = Default::default();
        Self { secret, name, snapshot, scope, parts, socket }
    }

    /// A new peer that has connected, caught up and said so.
    pub async fn current(name: &str, admin: &Api) -> Self {
        let mut peer = Self::new(name);
        peer.connect(admin).await;
        peer.heartbeat().await.unwrap();
        peer.acknowledge().await;
        peer
    }

    /// Says hello to the admin that `admin` points at, with its token.
    pub async fn connect(&mut self, admin: &Api) {
        let address = admin.url.trim_start_matches("http://");
        let mut request = format!("ws://{address}{SOCKET_PATH}").into_client_request().unwrap();
        request
            .headers_mut()
            .insert("authorization", format!("Bearer {}", admin.token).parse().unwrap());
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        self.socket = Some(client_async(request, stream).await.unwrap().0);
        let hello = Hello {
            secret: self.secret,
            name: self.name.clone(),
            software: "scripted".into(),
            chain: ChainId(Uuid::new_v4()),
            version: self.snapshot.version,
            acknowledged: self.snapshot.version,
            scope: self.scope,
            checkpoint: self.snapshot.checkpoint.clone(),
        };
        self.parts.clear();
        self.say(FromSidecar::Hello(hello)).await;
    }

    pub fn hang_up(&mut self) {
        self.socket = None;
    }

    pub async fn say(&mut self, message: FromSidecar) {
        let text = serde_json::to_string(&message).unwrap();
        self.socket.as_mut().unwrap().send(Message::text(text)).await.ok();
    }

    pub async fn acknowledge(&mut self) {
        self.say(FromSidecar::Ack(self.snapshot.version)).await;
    }

    /// The next message, which it has applied but not acknowledged. `None` once admin hangs up.
    pub async fn hear(&mut self) -> Option<FromAdmin> {
        let frame = within("admin speaks", self.socket.as_mut()?.next()).await?.ok()?;
        let message = serde_json::from_str(frame.to_text().ok()?).ok()?;
        match &message {
            FromAdmin::Scope(scope) => self.scope = Some(*scope),
            FromAdmin::Part(entries) => self.parts.extend_from_slice(entries),
            FromAdmin::Delta(delta) => {
                let mut delta = delta.clone();
                delta.put.append(&mut self.parts);
                self.snapshot.apply(delta).unwrap();
            }
            FromAdmin::Recall => {
                self.say(FromSidecar::Recollection(Recollection::of(&self.snapshot))).await;
            }
            _ => {}
        }
        Some(message)
    }

    /// Hears up to the next heartbeat.
    pub async fn heartbeat(&mut self) -> Option<Version> {
        loop {
            if let FromAdmin::Heartbeat(version) = self.hear().await? {
                return Some(version);
            }
        }
    }

    /// Acknowledges everything until admin hangs up.
    pub async fn follow(mut self) {
        while self.hear().await.is_some() {
            self.acknowledge().await;
        }
    }
}

/// Writes one agent's calls into the batches of a chain.
#[derive(Clone)]
pub struct Chain {
    pub application: ApplicationId,
    pub key: KeyId,
    /// Of the next call, in microseconds. Each call moves it on by one.
    pub at: i64,
    pub sidecar: SidecarSecret,
    sealer: Sealer,
    records: Vec<u8>,
    calls: u64,
}

impl Chain {
    pub fn new(application: ApplicationId) -> Self {
        Self {
            application,
            key: KeyId(Uuid::new_v4()),
            at: Timestamp::now().as_microsecond(),
            sidecar: SidecarSecret(Uuid::new_v4()),
            sealer: Sealer::new(ChainId(Uuid::new_v4())),
            records: Vec::new(),
            calls: 0,
        }
    }

    /// Writes a decision to allow `resource`, after `edit` has had its way, and gives its number.
    pub fn decide<'a>(
        &mut self,
        upstream: &'a str,
        resource: Resource<'a>,
        edit: impl FnOnce(&mut Decision<'a>),
    ) -> u64 {
        (self.calls, self.at) = (self.calls + 1, self.at + 1);
        let mut decision = Decision {
            n: self.calls,
            at: self.at - 1,
            key: Some(self.key),
            application: Some(self.application),
            environment: Some(ENVIRONMENT.into()),
            upstream: upstream.into(),
            uses: vec![resource].into(),
            ..Decision::default()
        };
        edit(&mut decision);
        Line::Decision(decision).write_to(&mut self.records);
        self.calls
    }

    /// Ends a call that used 11 input and 7 output tokens.
    pub fn finish(&mut self, n: u64, end: End) {
        let usage = Some(Usage { input_tokens: 11, output_tokens: 7, estimated: false });
        Line::Outcome(Outcome { n, end, status: Some(200), micros: 1500, usage })
            .write_to(&mut self.records);
    }

    /// A call that is allowed, and completes.
    pub fn call<'a>(
        &mut self,
        upstream: &'a str,
        resource: Resource<'a>,
        edit: impl FnOnce(&mut Decision<'a>),
    ) {
        let n = self.decide(upstream, resource, edit);
        self.finish(n, End::Completed);
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.records.extend(bytes);
    }

    pub fn seal(&mut self, last: bool) -> Vec<u8> {
        let mut batch = std::mem::take(&mut self.records);
        self.sealer.add(&batch);
        let seal = self.sealer.seal(last);
        self.sealer = Sealer::after(&seal);
        Line::Seal(seal).write_to(&mut batch);
        batch
    }

    pub async fn post(&self, admin: &Api, batches: Vec<u8>) -> Reply {
        admin
            .with_header(SIDECAR_HEADER, &self.sidecar.to_string())
            .post_bytes(LEDGER_PATH, batches)
            .await
    }

    /// Seals what has been written, and has it stored.
    pub async fn ship(&mut self, admin: &Api) {
        let batch = self.seal(false);
        self.post(admin, batch).await.ok();
    }
}
