//! One task for each project with sidecars on this replica. It does their reading and writing in
//! one transaction a turn, so a thousand sidecars cost the database little more than one.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use remit_policy::{
    digest::Digest, governance::TokenId, ids::SidecarId, link::FromAdmin, snapshot::Version,
};
use tokio::{
    sync::{Notify, OnceCell, mpsc, watch},
    time::{Instant, timeout},
};
use uuid::Uuid;

use super::{
    SILENCE, announce_progress,
    delta::{self, Encoded},
    head, restore,
    sidecars::deciding_seconds,
};
use crate::{
    Control, Error, ProjectId, Result, Tx, evidence::signing::KeyFile, ledger::columns,
    sidecar_tokens::SidecarToken,
};

const POLL: Duration = Duration::from_millis(500);
/// Well within the period that the protocol promises.
const BEAT: Duration = Duration::from_secs(2);
const MAX_WAITING_ORDERS: usize = 1024;

/// What the last read of the database found.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Pulse {
    pub version: Version,
    /// Goes up when a heartbeat is due.
    pub beats: u64,
}

type SharedDelta = Arc<OnceCell<Encoded>>;

#[derive(Default)]
pub(super) struct Feed {
    pub wake: Notify,
    pulse: watch::Sender<Pulse>,
    /// By connection.
    members: Mutex<HashMap<Uuid, Member>>,
    /// The number and hash of the last audit entry, at the last turn.
    audited: Mutex<Option<(i64, Digest)>>,
    /// Sidecars with the same scope and version share one read.
    deltas: Mutex<BTreeMap<(Digest, Version), SharedDelta>>,
}

#[derive(Clone)]
struct Member {
    sidecar: SidecarId,
    token: TokenId,
    /// Dropped to end the session.
    orders: Option<mpsc::Sender<FromAdmin>>,
    acknowledged: Version,
    /// Its calls from before this are in the ledger.
    shipped: Option<Instant>,
    /// Since the last turn.
    heard: bool,
    advanced: bool,
    left: bool,
}

/// A session's place in a feed, which it leaves when this is dropped.
pub(super) struct Seat {
    feed: Arc<Feed>,
    connection: Uuid,
}

pub(super) fn join(
    control: &Control,
    token: &SidecarToken,
    (sidecar, connection): (SidecarId, Uuid),
    acknowledged: Version,
) -> (Seat, watch::Receiver<Pulse>, mpsc::Receiver<FromAdmin>) {
    let mut feeds = control.hub().feeds.lock();
    let feed = feeds.entry(token.project_id).or_insert_with(|| {
        let feed = Arc::<Feed>::default();
        tokio::spawn(feed.clone().run(control.clone(), token.project_id));
        feed
    });
    let (sender, orders) = mpsc::channel(MAX_WAITING_ORDERS);
    let member = Member {
        sidecar,
        token: token.id,
        orders: Some(sender),
        acknowledged,
        shipped: None,
        heard: false,
        advanced: false,
        left: false,
    };
    feed.members.lock().insert(connection, member);
    (Seat { feed: feed.clone(), connection }, feed.pulse.subscribe(), orders)
}

impl Seat {
    pub fn acknowledge(&self, version: Version) {
        let mut members = self.feed.members.lock();
        let Some(member) = members.get_mut(&self.connection) else { return };
        member.heard = true;
        if version > member.acknowledged {
            (member.acknowledged, member.advanced) = (version, true);
            self.feed.wake.notify_one();
        }
    }

    pub fn shipped(&self, all_but: Duration) {
        let shipped = Instant::now().checked_sub(all_but);
        self.feed.members.lock().entry(self.connection).and_modify(|it| it.shipped = shipped);
    }

    /// A delta from `from` to `least` or later.
    pub async fn delta(
        &self,
        control: &Control,
        keys: &KeyFile,
        token: &SidecarToken,
        (from, least): (Version, Version),
    ) -> Result<Encoded> {
        let key = (token.scope(), from);
        // A shared read may have begun too early, but not the one after it.
        for _ in 0..2 {
            let shared = self.feed.deltas.lock().entry(key).or_default().clone();
            let delta = shared.get_or_try_init(|| delta::load(control, keys, token, from)).await?;
            if delta.to >= least {
                return Ok(delta.clone());
            }
            self.feed.deltas.lock().retain(|_, other| !Arc::ptr_eq(other, &shared));
        }
        Err(Error::Internal("the database has gone back to an older snapshot".into()))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.feed.members.lock().entry(self.connection).and_modify(|member| member.left = true);
        self.feed.wake.notify_one();
    }
}

impl Feed {
    async fn run(self: Arc<Self>, control: Control, project: ProjectId) {
        let mut last_beat = Instant::now();
        loop {
            timeout(POLL, self.wake.notified()).await.ok();
            let beat = last_beat.elapsed() >= BEAT;
            match timeout(SILENCE, self.turn(&control, project, beat)).await {
                Ok(Ok(())) if beat => last_beat = Instant::now(),
                Ok(Ok(())) => {}
                failure => {
                    let error = failure.ok().and_then(Result::err).map(|error| error.to_string());
                    tracing::warn!(error, "sidecars get no heartbeat until the database answers");
                    self.members.lock().retain(|_, member| !member.left);
                    tokio::time::sleep(POLL).await;
                }
            }
            let mut feeds = control.hub().feeds.lock();
            if self.members.lock().is_empty() {
                feeds.remove(&project);
                return;
            }
        }
    }

    async fn turn(&self, control: &Control, project: ProjectId, beat: bool) -> Result<()> {
        let tx = control.transaction(project).await?;
        let version = head(&tx).await?;
        if self.was_restored(&tx).await? {
            // It vouches for nothing that was sent, and each sidecar's hello will say what it lost.
            self.members.lock().values_mut().for_each(|member| member.orders = None);
            self.deltas.lock().clear();
        }
        let (news, tokens) = self.take_news(beat);
        let sql = "SELECT id FROM sidecar_tokens WHERE id = ANY($1) AND revoked_at IS NOT NULL";
        let revoked: Vec<TokenId> =
            tx.query(sql, &[&tokens]).await?.iter().map(|row| row.get(0)).collect();
        for member in self.members.lock().values_mut().filter(|one| revoked.contains(&one.token)) {
            member.orders = None;
        }
        // A change need not wait for the bookkeeping, but a heartbeat must.
        self.pulse
            .send_if_modified(|pulse| std::mem::replace(&mut pulse.version, version) != version);

        let advanced = news.iter().any(|(_, member)| member.advanced || member.left);
        record(&tx, &news, version).await?;
        if advanced {
            announce_progress(&tx).await?;
        }
        let orders = self.take_orders(&tx).await?;
        tx.commit().await?;

        if advanced {
            control.hub().progress.notify_waiters();
        }
        let mut members = self.members.lock();
        for (connection, _) in news.iter().filter(|(_, member)| member.left) {
            members.remove(connection);
        }
        for row in orders {
            let asked = members.values().filter(|member| member.sidecar == row.get(0));
            for orders in asked.filter_map(|member| member.orders.as_ref()) {
                orders
                    .try_send(FromAdmin::List { environment: row.get(1), upstream: row.get(2) })
                    .ok();
            }
        }
        if beat {
            self.deltas.lock().retain(|_, delta| !delta.initialized());
            self.pulse.send_modify(|pulse| pulse.beats += 1);
        }
        Ok(())
    }

    async fn was_restored(&self, tx: &Tx) -> Result<bool> {
        let head = tx.query_one("SELECT audit_sequence, audit_hash FROM heads", &[]).await?;
        let (now, before) = ((head.get(0), head.get(1)), *self.audited.lock());
        let restored = match before.filter(|before| *before != now) {
            Some((sequence, hash)) => !restore::log_holds(tx, sequence, hash).await?,
            None => false,
        };
        *self.audited.lock() = Some(now);
        Ok(restored)
    }

    /// The members whose rows need writing, and every member's token.
    fn take_news(&self, beat: bool) -> (Vec<(Uuid, Member)>, Vec<TokenId>) {
        let mut members = self.members.lock();
        let mut news = Vec::new();
        for (&connection, member) in members.iter_mut() {
            if beat || member.advanced || member.left {
                news.push((connection, Member { orders: None, ..member.clone() }));
                (member.heard, member.advanced) = (false, false);
            }
        }
        (news, members.values().map(|member| member.token).collect())
    }

    async fn take_orders(&self, tx: &Tx) -> Result<Vec<tokio_postgres::Row>> {
        let sidecars: Vec<_> = self.members.lock().values().map(|member| member.sidecar).collect();
        let sql = "DELETE FROM listing_requests WHERE sidecar_id = ANY($1)
                   RETURNING sidecar_id, environment, upstream";
        tx.query(sql, &[&sidecars]).await
    }
}

/// A sidecar's row follows its newest socket. An older one takes it back if that closes first.
async fn record(tx: &Tx, news: &[(Uuid, Member)], head: Version) -> Result<()> {
    if news.is_empty() {
        return Ok(());
    }
    // One that is behind may still have an earlier, longer allowance.
    let seconds = deciding_seconds(tx).await?;
    // Losing this in a crash only makes a sidecar look further behind than it is.
    tx.execute("SET LOCAL synchronous_commit = off", &[]).await?;
    tx.execute(
        "UPDATE sidecars SET connection = CASE WHEN NOT gone THEN socket END,
             epoch = new.epoch, sequence = new.sequence,
             lagging = lagging AND (new.epoch, new.sequence) < ($1, $2),
             seen_at = CASE WHEN heard THEN now() ELSE seen_at END,
             shipped_at = greatest(shipped_at, now() - make_interval(secs => unshipped)),
             stale_at = greatest(now() + make_interval(secs => $3),
                 CASE WHEN (new.epoch, new.sequence) < ($1, $2) THEN stale_at END)
         FROM unnest($4::uuid[], $5::uuid[], $6::int8[], $7::int8[], $8::bool[], $9::bool[],
             $10::float8[]) AS new (socket, id, epoch, sequence, heard, gone, unshipped)
         WHERE sidecars.id = new.id AND (connection = socket OR connection IS NULL AND heard)",
        columns!(head.epoch, head.sequence, seconds; for (connection, member) in news =>
            *connection,
            member.sidecar,
            member.acknowledged.epoch,
            member.acknowledged.sequence,
            member.heard,
            member.left,
            member.shipped.map(|shipped| shipped.elapsed().as_secs_f64()),
        ),
    )
    .await?;
    Ok(())
}
