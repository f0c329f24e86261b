//! The upstreams that describe themselves, MCP servers and A2A agents, and what this sidecar keeps
//! about each: its catalog, and whose its sessions and tasks are.

mod bindings;
mod watch;

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::RwLock;
use remit_policy::{call::Call, digest::Digest, refusal::Refusal, snapshot::KnownUpstream};
use tokio_util::task::TaskTracker;

use self::{bindings::Bindings, watch::Watch};
use crate::{
    Sidecar,
    caller::Caller,
    mcp,
    ticket::Ticket,
    upstream::credential::{self, Secret},
    watched::Watched,
};
pub use watch::{Listed, MAX_CATALOG_BYTES, PATIENCE};

/// How many ids of one kind a key may hold on one upstream. Beyond that, its oldest are forgotten.
const IDS_PER_KEY: usize = 50_000;
const TASK_IDLE: Duration = Duration::from_secs(7 * 24 * 3600);
const CHILDREN_EXIT_WITHIN: Duration = Duration::from_secs(3);
const LONGEST_SWEEP_GAP: Duration = Duration::from_secs(30);

/// Another URL or credential makes another peer, since it may be another server.
#[derive(Default)]
pub struct Peers {
    by_config: RwLock<HashMap<Digest, Vec<Arc<Peer>>>>,
    /// One task for each stdio child, which ends when the child has been reaped.
    pub children: TaskTracker,
}

impl Peers {
    fn all(&self) -> Vec<Arc<Peer>> {
        self.by_config.read().values().flatten().cloned().collect()
    }

    /// A report may have been lost with the link.
    pub fn report_again(&self) {
        self.all().iter().for_each(|peer| peer.report_next_listing());
    }

    /// Ends every session, and waits for the children to exit.
    pub async fn stop(&self) {
        for peer in self.all() {
            peer.sessions.clear();
            peer.lister.rest();
        }
        self.children.close();
        tokio::time::timeout(CHILDREN_EXIT_WITHIN, self.children.wait()).await.ok();
    }
}

pub struct Peer {
    pub sidecar: &'static Sidecar,
    pub upstream: KnownUpstream,
    pub sessions: Bindings<mcp::Session>,
    pub tasks: Bindings<()>,
    pub contexts: Bindings<()>,
    pub lister: mcp::Lister,
    secret: Option<Watched<Arc<Secret>>>,
    watch: Watch,
}

impl Peer {
    pub fn of(sidecar: &'static Sidecar, upstream: &KnownUpstream) -> Arc<Self> {
        let wanted = &upstream.config;
        let is_it = |peer: &&Arc<Self>| {
            let config = &peer.upstream.config;
            config.name == wanted.name && config.environment == wanted.environment
        };
        let peers = &sidecar.peers.by_config;
        if let Some(peer) =
            peers.read().get(&upstream.digest).and_then(|all| all.iter().find(is_it))
        {
            return peer.clone();
        }
        let mut peers = peers.write();
        let alike = peers.entry(upstream.digest).or_default();
        alike.iter().find(is_it).cloned().unwrap_or_else(|| {
            let children = wanted.is_stdio().then_some(sidecar.args.stdio_max_children.get());
            let peer = Arc::new(Self {
                sidecar,
                upstream: upstream.clone(),
                sessions: Bindings::new(children.unwrap_or(IDS_PER_KEY)),
                tasks: Bindings::new(IDS_PER_KEY),
                contexts: Bindings::new(IDS_PER_KEY),
                lister: mcp::Lister::default(),
                secret: wanted.credential.as_ref().map(|named| {
                    credential::watch(wanted.protocol, named, sidecar.args.secrets_dir.as_deref())
                }),
                watch: Watch::default(),
            });
            alike.push(peer.clone());
            tokio::spawn(peer.clone().sweep());
            peer
        })
    }

    pub fn name(&self) -> &str {
        &self.upstream.config.name
    }

    fn idle(&self) -> Duration {
        Duration::from_secs(self.sidecar.args.session_idle.into())
    }

    pub fn failed(&self, cause: impl std::fmt::Display) -> Refusal {
        crate::upstream::failed(self.name(), &anyhow::anyhow!("{cause}"))
    }

    /// The catalog to decide a call by. A call that would be refused anyway causes no listing.
    pub async fn catalog_for(
        self: &Arc<Self>,
        caller: &Caller,
        call: &Call<'_>,
    ) -> Result<Arc<Listed>, Refusal> {
        if let Some(listed) = self.current() {
            return Ok(listed);
        }
        let listed = match caller.allows(call, None) {
            Ok(()) => Box::pin(self.next_listing()).await,
            Err(refusal) => Err(refusal),
        };
        listed.inspect_err(|refusal| caller.record_refusal(call, None, refusal))
    }

    /// Decides and records a call. It may wait for a person, so the catalog is checked again after.
    pub async fn admit(
        self: &Arc<Self>,
        caller: &Caller,
        call: &Call<'_>,
        listed: Option<&Arc<Listed>>,
    ) -> Result<Ticket, Refusal> {
        let mut ticket = caller.admit(call, listed.map(|listed| &listed.catalog), None).await?;
        let Some(listed) = listed else { return Ok(ticket) };
        let now = match self.current() {
            Some(now) if Arc::ptr_eq(&now, listed) => return Ok(ticket),
            Some(now) => now,
            None => Box::pin(ticket.wait(self.next_listing())).await?,
        };
        caller.allows(call, Some(&now.catalog)).map_err(|refusal| ticket.stopped(refusal))?;
        Ok(ticket)
    }

    /// The upstream's secret, if it has one.
    pub fn secret(&self) -> Option<anyhow::Result<Arc<Secret>>> {
        self.secret.as_ref().map(Watched::get)
    }

    /// Forgets what has gone idle, and in the end the peer itself.
    async fn sweep(self: Arc<Self>) {
        let idle = self.idle();
        loop {
            tokio::time::sleep((idle / 4).min(LONGEST_SWEEP_GAP)).await;
            self.sessions.sweep(idle);
            self.tasks.sweep(TASK_IDLE);
            self.contexts.sweep(TASK_IDLE);
            let mut peers = self.sidecar.peers.by_config.write();
            // Only the table and this task are left holding it.
            if Arc::strong_count(&self) == 2 && self.holds_nothing() {
                peers.retain(|_, alike| {
                    alike.retain(|peer| !Arc::ptr_eq(peer, &self));
                    !alike.is_empty()
                });
                return;
            }
        }
    }

    fn holds_nothing(&self) -> bool {
        self.sessions.is_empty() && self.tasks.is_empty() && self.contexts.is_empty()
    }
}

/// Lists an upstream afresh and reports it, whether or not it changed.
pub async fn list_for_admin(sidecar: &'static Sidecar, environment: String, name: String) {
    let upstream = sidecar.snapshot.read().upstream(&environment, &name).cloned();
    if let Some(upstream) = upstream.filter(|known| known.config.protocol.has_catalog()) {
        let peer = Peer::of(sidecar, &upstream);
        peer.lister.start_afresh();
        peer.list_and_report();
    }
}
