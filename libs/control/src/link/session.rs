//! One sidecar's socket, from its hello until either side hangs up.

use std::pin::pin;

use bytes::Bytes;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use remit_policy::{
    ids::SidecarId,
    link::{FromAdmin, FromSidecar, Listing},
    snapshot::Version,
};
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use uuid::Uuid;

use super::{
    SILENCE, announce_progress,
    feed::{self, Pulse, Seat},
    head,
    sidecars::deciding_seconds,
};
use crate::{Control, Denial, Error, Result, catalogs, ledger::name, sidecar_tokens::SidecarToken};

const MAX_WAITING_LISTINGS: usize = 64;

/// Serves a sidecar. `incoming` and `outgoing` carry one message's JSON at a time.
pub async fn converse(
    control: &Control,
    token: &SidecarToken,
    incoming: impl Stream<Item = Bytes>,
    outgoing: impl Sink<Bytes>,
) -> Result<()> {
    let mut incoming = pin!(incoming);
    let (sidecar, connection, version, newest) = match receive(&mut incoming).await? {
        Some(FromSidecar::Hello { sidecar, name, software, version, scope }) => {
            let version = if scope == Some(token.scope()) { version } else { Version::default() };
            let (connection, newest) =
                register(control, token, sidecar, [name, software], version).await?;
            (sidecar, connection, version, newest)
        }
        Some(_) => return Err(Denial::invalid("The first message must be a hello.").into()),
        None => return Ok(()),
    };
    let (seat, pulses, orders) = feed::join(control, token, (sidecar, connection), version);
    let speaker = Speaker { control, token, seat: &seat, outgoing: pin!(outgoing), sent: version };
    // Recording a listing may change the snapshot and wait for this very sidecar to acknowledge.
    let (listed, listings) = mpsc::channel(MAX_WAITING_LISTINGS);
    tokio::spawn(record(control.clone(), token.clone(), listings));
    let hear = async {
        while let Some(message) = receive(&mut incoming).await? {
            match message {
                FromSidecar::Ack(version) => seat.acknowledge(version),
                FromSidecar::Listing(listing) => drop(listed.send(listing).await),
                FromSidecar::Hello { .. } => return Err(Denial::invalid("A second hello.").into()),
            }
        }
        Ok(())
    };
    tokio::select! {
        result = hear => result,
        result = speaker.run(newest, pulses, orders) => result,
    }
}

async fn receive(
    incoming: &mut (impl Stream<Item = Bytes> + Unpin),
) -> Result<Option<FromSidecar>> {
    let Ok(Some(message)) = timeout(SILENCE, incoming.next()).await else { return Ok(None) };
    let unreadable = |error| Denial::invalid(format!("A message is unreadable: {error}")).into();
    serde_json::from_slice(&message).map(Some).map_err(unreadable)
}

/// Writes the sidecar's row, and only then reads the version that it must reach: so a hold either
/// counts this sidecar or is in that version.
async fn register(
    control: &Control,
    token: &SidecarToken,
    sidecar: SidecarId,
    labels: [String; 2],
    version: Version,
) -> Result<(Uuid, Version)> {
    let _turn = control.hub().admitting.acquire().await;
    let (connection, [label, software]) = (Uuid::new_v4(), labels.map(|text| name(text.into())));
    let tx = control.transaction(token.project_id).await?;
    // What a sidecar has from a future that the database has lost counts for nothing here.
    let ahead = version > head(&tx).await?;
    let Version { epoch, sequence } = if ahead { Version::default() } else { version };
    tx.execute(
        "INSERT INTO sidecars (id, name, software, environments, applications, connection, epoch,
             sequence, seen_at, stale_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, now(), now() + make_interval(secs => $9))
         ON CONFLICT (project_id, id) DO UPDATE SET name = $2, software = $3, environments = $4,
             applications = $5, connection = $6, epoch = $7, sequence = $8, lagging = false,
             seen_at = now(), stale_at = greatest(sidecars.stale_at, excluded.stale_at)",
        &[
            &sidecar,
            &label,
            &software,
            &token.environments,
            &token.applications,
            &(!ahead).then_some(connection),
            &epoch,
            &sequence,
            &deciding_seconds(&tx).await?,
        ],
    )
    .await?;
    tx.commit().await?;
    if ahead {
        return Err(Error::Internal(format!(
            "{label} has a newer snapshot than the database; if that was restored from a backup, \
             start a new epoch with POST /v1/epochs"
        )));
    }
    Ok((connection, head(&control.read(token.project_id).await?).await?))
}

async fn record(control: Control, token: SidecarToken, mut listings: mpsc::Receiver<Listing>) {
    while let Some(listing) = listings.recv().await {
        if !token.covers(&listing.environment, None) {
            continue;
        }
        let recorded = async {
            catalogs::record(&control, token.project_id, listing).await?;
            let tx = control.transaction(token.project_id).await?;
            announce_progress(&tx).await?;
            tx.commit().await
        };
        if let Err(error) = recorded.await {
            tracing::warn!(%error, "could not record a listing");
        }
    }
}

fn gone_back() -> Error {
    Error::Internal("the database has gone back to an older snapshot".into())
}

struct Speaker<'a, S> {
    control: &'a Control,
    token: &'a SidecarToken,
    seat: &'a Seat,
    outgoing: S,
    sent: Version,
}

impl<S: Sink<Bytes> + Unpin> Speaker<'_, S> {
    async fn run(
        mut self,
        newest: Version,
        mut pulses: watch::Receiver<Pulse>,
        mut orders: mpsc::Receiver<FromAdmin>,
    ) -> Result<()> {
        let first = *pulses.borrow_and_update();
        let mut beats = first.beats;
        self.say(FromAdmin::Scope(self.token.scope())).await?;
        self.send_delta().await?;
        self.catch_up(newest.max(first.version)).await?;
        self.say(FromAdmin::Heartbeat(self.sent)).await?;
        loop {
            let order = tokio::select! {
                biased;
                order = orders.recv() => Some(order),
                _ = pulses.changed() => None,
            };
            if order.as_ref().is_some_and(Option::is_none) {
                return Ok(());
            }
            let pulse = *pulses.borrow_and_update();
            self.catch_up(pulse.version).await?;
            if std::mem::replace(&mut beats, pulse.beats) != pulse.beats {
                self.say(FromAdmin::Heartbeat(self.sent)).await?;
            }
            if let Some(order) = order.flatten() {
                self.say(order).await?;
            }
        }
    }

    async fn catch_up(&mut self, version: Version) -> Result<()> {
        let mut fruitless = 0;
        while self.sent < version {
            let before = self.sent;
            self.send_delta().await?;
            // One shared read may have begun too early to hold anything new, but not the next.
            fruitless += u8::from(self.sent <= before);
            if fruitless > 2 {
                return Err(gone_back());
            }
        }
        Ok(())
    }

    async fn send_delta(&mut self) -> Result<()> {
        let delta = self.seat.delta(self.control, self.token, self.sent).await?;
        if delta.to < self.sent {
            return Err(gone_back());
        }
        self.sent = delta.to;
        self.send(delta.message).await
    }

    async fn say(&mut self, message: FromAdmin) -> Result<()> {
        self.send(serde_json::to_vec(&message)?.into()).await
    }

    async fn send(&mut self, message: Bytes) -> Result<()> {
        self.outgoing
            .send(message)
            .await
            .map_err(|_| Error::Internal("the socket is closed".into()))
    }
}
