//! One sidecar's socket, from its hello until either side hangs up.

use std::pin::pin;

use bytes::Bytes;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use remit_policy::{
    link::{FromAdmin, FromSidecar, Hello, Listing},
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
    restore::Witness,
    sidecars::deciding_seconds,
};
use crate::{
    Control, Denial, Error, Result, catalogs, evidence::signing::KeyFile, ledger::name,
    sidecar_tokens::SidecarToken,
};

const MAX_WAITING_LISTINGS: usize = 64;

/// Serves a sidecar. `incoming` and `outgoing` carry one message's JSON at a time.
pub async fn converse(
    control: &Control,
    keys: &KeyFile,
    token: &SidecarToken,
    incoming: impl Stream<Item = Bytes>,
    outgoing: impl Sink<Bytes>,
) -> Result<()> {
    let (mut incoming, mut outgoing) = (pin!(incoming), pin!(outgoing));
    let mut hello = match receive(&mut incoming).await? {
        Some(FromSidecar::Hello(hello)) => Hello { name: name(hello.name.into()), ..hello },
        Some(_) => return Err(Denial::invalid("The first message must be a hello.").into()),
        None => return Ok(()),
    };
    let mut follows = hello.scope == Some(token.scope());
    if let Some(checkpoint) = &hello.checkpoint
        && let witness = (Witness { token, name: &hello.name, version: hello.version, checkpoint })
        && witness.is_ahead(control).await?
    {
        // Until it has been heard and has caught up, it is pending.
        register(control, token, &hello, Version::default(), None).await?;
        witness.require_proof(control, keys).await?;
        say(&mut outgoing, FromAdmin::Recall).await?;
        let Some(FromSidecar::Recollection(recalled)) = receive(&mut incoming).await? else {
            return Err(Denial::invalid("A recollection was asked for.").into());
        };
        witness.testify(control, keys, recalled).await?;
        follows = false;
    }
    if !follows {
        (hello.version, hello.acknowledged) = Default::default();
    }
    let connection = Uuid::new_v4();
    let newest = register(control, token, &hello, hello.acknowledged, Some(connection)).await?;
    let (seat, pulses, orders) =
        feed::join(control, token, (hello.secret.id(), connection), hello.acknowledged);
    let speaker = Speaker { control, keys, token, seat: &seat, outgoing, sent: hello.version };
    // Recording a listing may change the snapshot and wait for this very sidecar to acknowledge.
    let (listed, listings) = mpsc::channel(MAX_WAITING_LISTINGS);
    tokio::spawn(record(control.clone(), token.clone(), listings));
    let hear = async {
        while let Some(message) = receive(&mut incoming).await? {
            match message {
                FromSidecar::Ack(version) => seat.acknowledge(version),
                FromSidecar::Listing(listing) => drop(listed.send(listing).await),
                FromSidecar::Shipped(all_but) => seat.shipped(all_but),
                FromSidecar::Hello(_) | FromSidecar::Recollection(_) => {
                    return Err(Denial::invalid("A message came out of turn.").into());
                }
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
    hello: &Hello,
    acknowledged: Version,
    connection: Option<Uuid>,
) -> Result<Version> {
    let _turn = control.hub().admitting.acquire().await;
    let tx = control.transaction(token.project_id).await?;
    if acknowledged > head(&tx).await? {
        return Err(Denial::invalid("The hello names a version that does not exist.").into());
    }
    tx.execute(
        "INSERT INTO sidecars (id, name, software, environments, applications, connection, epoch,
             sequence, chain_id, seen_at, stale_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, now(), now() + make_interval(secs => $10))
         ON CONFLICT (project_id, id) DO UPDATE SET name = $2, software = $3, environments = $4,
             applications = $5, connection = $6, epoch = $7, sequence = $8, chain_id = $9,
             lagging = false, shipped_at = DEFAULT, seen_at = now(),
             stale_at = greatest(sidecars.stale_at, excluded.stale_at)",
        &[
            &hello.secret.id(),
            &hello.name,
            &name(hello.software.as_str().into()),
            &token.environments,
            &token.applications,
            &connection,
            &acknowledged.epoch,
            &acknowledged.sequence,
            &hello.chain,
            &deciding_seconds(&tx).await?,
        ],
    )
    .await?;
    tx.commit().await?;
    head(&control.read(token.project_id).await?).await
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

struct Speaker<'a, S> {
    control: &'a Control,
    keys: &'a KeyFile,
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
        self.send_delta(newest.max(first.version).max(self.sent), false).await?;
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
            if self.sent < pulse.version {
                self.send_delta(pulse.version, true).await?;
            }
            if std::mem::replace(&mut beats, pulse.beats) != pulse.beats {
                self.say(FromAdmin::Heartbeat(self.sent)).await?;
            }
            if let Some(order) = order.flatten() {
                self.say(order).await?;
            }
        }
    }

    async fn send_delta(&mut self, least: Version, same_epoch: bool) -> Result<()> {
        let delta =
            self.seat.delta(self.control, self.keys, self.token, (self.sent, least)).await?;
        if same_epoch && delta.to.epoch != self.sent.epoch {
            // Only a hello shows whether the sidecar remembers something that the epoch lacks.
            return Err(Error::Internal("a new epoch has started".into()));
        }
        self.sent = delta.to;
        for message in delta.messages.iter() {
            send(&mut self.outgoing, message.clone()).await?;
        }
        Ok(())
    }

    async fn say(&mut self, message: FromAdmin) -> Result<()> {
        say(&mut self.outgoing, message).await
    }
}

async fn say(outgoing: &mut (impl Sink<Bytes> + Unpin), message: FromAdmin) -> Result<()> {
    send(outgoing, serde_json::to_vec(&message)?.into()).await
}

async fn send(outgoing: &mut (impl Sink<Bytes> + Unpin), message: Bytes) -> Result<()> {
    outgoing.send(message).await.map_err(|_| Error::Internal("the socket is closed".into()))
}
