//! The WebSocket to admin: snapshots come down it; acknowledgements and catalogs go up.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::{SinkExt, StreamExt};
use jiff::Timestamp;
use remit_policy::{
    digest::Digest,
    link::{FromAdmin, FromSidecar, Listing, SILENCE},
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
        let hello = FromSidecar::Hello {
            sidecar: sidecar.state.id,
            name: sidecar.name.clone(),
            software: env!("CARGO_PKG_VERSION").into(),
            version: sidecar.snapshot.read().version,
            scope: self.scope,
        };
        send(&mut socket, &hello).await?;
        sidecar.peers.report_again();
        let (mut scope, mut deadline) = (self.scope, Instant::now() + SILENCE);
        loop {
            let message = tokio::select! {
                message = socket.next() => message.context("admin hung up")??,
                Some(listing) = self.listings.recv() => {
                    send(&mut socket, &FromSidecar::Listing(listing)).await?;
                    continue;
                }
                () = sleep_until(deadline) => bail!("admin has been silent for {SILENCE:?}"),
            };
            let Message::Text(text) = message else { continue };
            let acknowledged = match serde_json::from_str(&text)? {
                FromAdmin::Scope(announced) => {
                    scope = Some(announced);
                    None
                }
                FromAdmin::Delta(delta) => Some(self.apply(scope, delta).await?),
                FromAdmin::Heartbeat(newest) => Some(self.heartbeat(newest)?),
                FromAdmin::List { environment, upstream } => {
                    tokio::spawn(crate::catalogs::list_for_admin(sidecar, environment, upstream));
                    None
                }
            };
            if let Some(version) = acknowledged {
                send(&mut socket, &FromSidecar::Ack(version)).await?;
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
        match spawn_blocking(move || sidecar.state.save(scope, &step)).await? {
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

    fn heartbeat(&mut self, newest: Version) -> Result<Version> {
        let sidecar = self.sidecar;
        let version = sidecar.snapshot.read().version;
        if newest != version {
            bail!("admin is at {newest:?}, but this sidecar holds {version:?}");
        }
        sidecar.clock.heard_from_admin(Timestamp::now());
        if std::mem::replace(&mut self.retry, FIRST_RETRY) != FIRST_RETRY {
            tracing::info!("linked to admin again");
        }
        sidecar.save_freshness();
        Ok(version)
    }
}

async fn send(socket: &mut Socket, message: &FromSidecar) -> Result<()> {
    let message = Message::text(serde_json::to_string(message)?);
    Ok(timeout(SILENCE, socket.send(message)).await??)
}
