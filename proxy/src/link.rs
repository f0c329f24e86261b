//! The WebSocket to admin: snapshots come down it; acknowledgements and catalogs go up.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{SinkExt, StreamExt};
use jiff::Timestamp;
use remit_policy::{
    digest::Digest,
    link::{FromAdmin, FromSidecar, Hello, Listing, SILENCE},
    restore::Recollection,
    snapshot::{Delta, Snapshot, Version},
};
use tokio::{
    sync::mpsc,
    task::spawn_blocking,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_tungstenite::tungstenite::Message;

use crate::{Sidecar, admin::Socket};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(2);
/// How often to look whether the other process of an upgrade has caught up.
const LOOK_AGAIN: Duration = Duration::from_millis(5);
/// The journal is rewritten after this many entries, so that a start never replays many more.
const JOURNAL_ENTRIES: usize = 10_000;

pub struct Link {
    sidecar: &'static Sidecar,
    listings: mpsc::Receiver<Listing>,
    /// The scope of the snapshot that the sidecar holds.
    scope: Option<Digest>,
    /// Entries appended since the journal was last whole, or nothing if it must be rewritten.
    journalled: Option<usize>,
    retry: Duration,
}

impl Link {
    pub fn new(
        sidecar: &'static Sidecar,
        scope: Option<Digest>,
        listings: mpsc::Receiver<Listing>,
    ) -> Self {
        sidecar.state.processes.note(sidecar.snapshot.read().version);
        Self { sidecar, listings, scope, journalled: None, retry: FIRST_RETRY }
    }

    pub async fn run(mut self) {
        loop {
            let Err(error) = self.session().await;
            tracing::warn!("no link to admin: {error:#}");
            // Jitter keeps a fleet from returning at one instant.
            let jitter = f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 255.0;
            sleep(self.retry.mul_f64(0.5 + jitter / 2.0)).await;
            self.retry = (self.retry * 2).min(SLOWEST_RETRY);
        }
    }

    async fn session(&mut self) -> Result<std::convert::Infallible> {
        let sidecar = self.sidecar;
        let mut socket = timeout(SILENCE, sidecar.admin.open_link()).await??;
        let (mut version, checkpoint) = {
            let snapshot = sidecar.snapshot.read();
            (snapshot.version, snapshot.checkpoint.clone())
        };
        let mut acknowledged = sidecar.state.processes.least(version);
        let hello = Hello {
            secret: sidecar.state.secret,
            name: sidecar.name.clone(),
            software: env!("CARGO_PKG_VERSION").into(),
            chain: sidecar.spool.chain,
            version,
            acknowledged,
            scope: self.scope,
            checkpoint,
        };
        send(&mut socket, &FromSidecar::Hello(hello)).await?;
        sidecar.peers.report_again();
        let (mut scope, mut parts, mut deadline) =
            (self.scope, Vec::new(), Instant::now() + SILENCE);
        let mut introduced = false;
        loop {
            let message = tokio::select! {
                message = socket.next() => Some(message.context("admin hung up")??),
                Some(listing) = self.listings.recv(), if introduced => {
                    send(&mut socket, &FromSidecar::Listing(listing)).await?;
                    continue;
                }
                () = sleep(LOOK_AGAIN), if introduced && acknowledged < version => {
                    let least = sidecar.state.processes.least(version);
                    if std::mem::replace(&mut acknowledged, least) < least {
                        send(&mut socket, &FromSidecar::Ack(least)).await?;
                    }
                    continue;
                }
                () = sleep_until(deadline) => None,
            };
            // A heartbeat that waited while this process was frozen says nothing about the present.
            let message = message.filter(|_| Instant::now() < deadline);
            let message = message.with_context(|| format!("admin has been silent for {SILENCE:?}"));
            let Message::Text(text) = message? else { continue };
            let mut acknowledge = false;
            match serde_json::from_str(&text)? {
                FromAdmin::Recall => {
                    tracing::warn!("admin's database was restored, so it is told of later stops");
                    let recalled = Recollection::of(&sidecar.snapshot.read());
                    send(&mut socket, &FromSidecar::Recollection(recalled)).await?;
                    sidecar.spool.ship_again();
                }
                FromAdmin::Scope(announced) => scope = Some(announced),
                FromAdmin::Part(entries) => parts.extend(entries),
                FromAdmin::Delta(mut delta) => {
                    parts.append(&mut delta.put);
                    delta.put = std::mem::take(&mut parts);
                    version = self.apply(scope, delta).await?;
                    sidecar.state.processes.note(version);
                    (introduced, acknowledge) = (true, true);
                }
                FromAdmin::Heartbeat(newest) => {
                    ensure!(newest == version, "admin is at {newest:?}, but we hold {version:?}");
                    self.heartbeat();
                    if let Some(behind) = sidecar.spool.behind() {
                        send(&mut socket, &FromSidecar::Shipped(behind)).await?;
                    }
                    acknowledge = true;
                }
                FromAdmin::List { environment, upstream } => {
                    tokio::spawn(crate::catalogs::list_for_admin(sidecar, environment, upstream));
                }
            }
            if acknowledge {
                acknowledged = sidecar.state.processes.least(version);
                send(&mut socket, &FromSidecar::Ack(acknowledged)).await?;
            }
            deadline = Instant::now() + SILENCE;
        }
    }

    /// Takes effect first and is stored second, so that a slow disk cannot delay a stop.
    async fn apply(&mut self, scope: Option<Digest>, delta: Delta) -> Result<Version> {
        let sidecar = self.sidecar;
        let (version, entries) = (delta.to, delta.put.len() + delta.remove.len());
        let whole = delta.from == Version::default();
        if whole {
            // Another token's versions say nothing about this one's.
            if scope == self.scope {
                sidecar.snapshot.read().check(&delta)?;
            }
            let mut next = Snapshot::default();
            next.apply(delta.clone())?;
            std::mem::swap(&mut *sidecar.snapshot.write(), &mut next);
        } else {
            sidecar.snapshot.write().apply(delta.clone())?;
        }
        self.scope = scope;
        sidecar.cut_stopped_calls();
        if !whole && entries == 0 && delta.from == version {
            return Ok(version);
        }
        let appended = self.journalled.take().map(|before| before + entries.max(1));
        let appended = appended.filter(|total| !whole && *total < JOURNAL_ENTRIES);
        let step =
            if whole || appended.is_some() { delta } else { sidecar.snapshot.read().whole() };
        match spawn_blocking(move || sidecar.state.save(scope, step)).await? {
            Ok(()) => self.journalled = appended.or(Some(0)),
            Err(error) => {
                tracing::error!(
                    "cannot store the snapshot, so the next start will need admin: {error:#}"
                );
                sidecar.state.discard()?;
            }
        }
        Ok(version)
    }

    fn heartbeat(&mut self) {
        let sidecar = self.sidecar;
        sidecar.clock.heard_from_admin(Timestamp::now());
        if std::mem::replace(&mut self.retry, FIRST_RETRY) != FIRST_RETRY {
            tracing::info!("linked to admin again");
        }
        sidecar.save_freshness();
    }
}

async fn send(socket: &mut Socket, message: &FromSidecar) -> Result<()> {
    let message = Message::text(serde_json::to_string(message)?);
    Ok(timeout(SILENCE, socket.send(message)).await??)
}
