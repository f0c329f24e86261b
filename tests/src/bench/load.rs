//! The load: connections that call in a loop, and check every reply.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Buf;
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::{wire::Wire, workloads::Workload};

/// One workload's requests, as they go to one proxy.
pub struct Calls {
    pub workload: Workload,
    pub address: SocketAddr,
    /// One for each key.
    heads: Vec<String>,
    /// Unless the proxy rewrites replies.
    reply_length: Option<usize>,
    /// How many replies named each of LiteLLM's gateways, its fast one or its Python one.
    pub gateways: Mutex<BTreeMap<String, usize>>,
}

impl Calls {
    pub fn new(
        workload: &Workload,
        address: SocketAddr,
        keys: &[String],
        rewrites: bool,
    ) -> Arc<Self> {
        let Workload { name, path, body, .. } = workload;
        let prefix = if rewrites { String::new() } else { format!("/{name}") };
        let head = |key| {
            format!(
                "POST {prefix}{path} HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {key}\r\nx-remit-run: bench\r\n\
                 accept: application/json, text/event-stream\r\nuser-agent: remit-bench\r\n\
                 content-type: application/json\r\ncontent-length: {}\r\n\r\n",
                body.len()
            )
        };
        let reply_length = (!rewrites).then(|| workload.reply.iter().map(Vec::len).sum());
        let heads = keys.iter().map(head).collect();
        Arc::new(Self {
            workload: workload.clone(),
            address,
            heads,
            reply_length,
            gateways: Mutex::default(),
        })
    }

    pub async fn connect(&self) -> Wire {
        Wire::new(TcpStream::connect(self.address).await.unwrap())
    }

    /// Sends the request with the `turn`th key, and reads the reply's head.
    pub async fn begin(&self, wire: &mut Wire, turn: usize) -> std::io::Result<()> {
        let head = self.heads[turn % self.heads.len()].as_bytes();
        wire.socket.write_all_buf(&mut head.chain(&self.workload.body[..])).await?;
        wire.read_head().await
    }

    pub async fn open(&self, wire: &mut Wire, turn: usize) {
        self.begin(wire, turn).await.unwrap();
        if !wire.head.starts_with("http/1.1 200") || wire.header("x-remit-reason").is_some() {
            let mut body = Vec::new();
            wire.read_body(|bytes| body.extend(bytes)).await.unwrap();
            panic!(
                "{} failed:\n{}{}",
                self.workload.name,
                wire.head,
                String::from_utf8_lossy(&body)
            );
        }
    }

    async fn call(&self, wire: &mut Wire, turn: usize) {
        self.open(wire, turn).await;
        if self.reply_length.is_none() {
            let gateway = wire.header("x-litellm-gateway").unwrap_or("none").into();
            *self.gateways.lock().unwrap().entry(gateway).or_default() += 1;
        }
        let mut length = 0;
        wire.read_body(|bytes| length += bytes.len()).await.unwrap();
        assert!(self.reply_length.is_none_or(|whole| length == whole), "a reply was altered");
    }

    /// Gives each call's latency, in order of length.
    pub async fn drive(self: &Arc<Self>, connections: usize, length: Duration) -> Vec<Duration> {
        let connections = self.workload.connections.unwrap_or(connections);
        let (start, mut tasks) = (Instant::now(), JoinSet::new());
        for first in 0..connections {
            let calls = self.clone();
            tasks.spawn(async move {
                let (mut wire, mut latencies) = (calls.connect().await, Vec::new());
                for turn in (first..).step_by(connections) {
                    let begun = match calls.workload.rate {
                        Some(rate) => {
                            on_time(start + Duration::from_secs(turn as u64) / rate).await
                        }
                        None => Instant::now(),
                    };
                    if begun > start + length {
                        break;
                    }
                    calls.call(&mut wire, turn).await;
                    latencies.push(begun.elapsed());
                }
                latencies
            });
        }
        let mut latencies = tasks.join_all().await.concat();
        latencies.sort_unstable();
        latencies
    }
}

/// When a call's latency starts to count. One that an earlier call made late counts from when it was due.
async fn on_time(due: Instant) -> Instant {
    if due < Instant::now() {
        return due;
    }
    sleep_until(due).await;
    Instant::now()
}
