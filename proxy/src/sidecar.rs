//! What all calls share, and the chores that keep it current.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use parking_lot::RwLock;
use remit_policy::{
    decide::{self, Context},
    digest::Digest,
    link::{Listing, SILENCE},
    refusal::{Code, Refusal},
    snapshot::{Agent, Key, Snapshot},
};
use tokio::sync::mpsc;

use crate::{
    Args, admin::Admin, budgets::Budgets, catalogs::Peers, clock::Clock, link::Link,
    open::OpenCalls, spool::Spool, state::State, upstream::connect::Connector,
};

const TICK: Duration = Duration::from_millis(250);
const COUNT_REFUSALS_EVERY: Duration = Duration::from_secs(60);
const WAITING_LISTINGS: usize = 256;

pub struct Sidecar {
    pub args: Args,
    pub name: String,
    /// The hash of `--key`.
    pub fixed_key: Option<Digest>,
    pub snapshot: RwLock<Snapshot>,
    pub clock: Clock,
    pub open: OpenCalls,
    pub peers: Peers,
    pub budgets: Budgets,
    pub state: State,
    pub spool: Spool,
    pub admin: Admin,
    pub connector: Connector,
    listings: mpsc::Sender<Listing>,
}

impl Sidecar {
    /// It lives as long as the process, so calls borrow it without counting references.
    pub fn open(args: Args) -> Result<(&'static Self, Link)> {
        let in_folder = || format!("cannot use the state folder {}", args.state_dir.display());
        let state = State::open(&args.state_dir, args.upgrade).with_context(in_folder)?;
        let saved = state.load();
        let (listings, waiting) = mpsc::channel(WAITING_LISTINGS);
        let host = || nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let sidecar = Box::leak(Box::new(Self {
            name: args.name.clone().unwrap_or_else(host),
            fixed_key: args.key.as_deref().map(|key| Digest::of(key.trim())),
            snapshot: saved.snapshot.into(),
            clock: Clock::resume(state.freshness(), Timestamp::now()),
            open: OpenCalls::default(),
            peers: Peers::default(),
            budgets: Budgets::default(),
            admin: Admin::new(&args, state.secret)?,
            connector: Connector::for_upstreams(&args)?,
            spool: Spool::open(&args.state_dir).with_context(in_folder)?,
            state,
            listings,
            args,
        }));
        Ok((sidecar, Link::new(sidecar, saved.scope, waiting)))
    }

    /// Tells admin what an upstream offers. Returns false if too many reports are waiting.
    pub fn report(&self, listing: Listing) -> bool {
        self.listings.try_send(listing).is_ok()
    }

    /// The key with this hash, if it is still good.
    pub fn key<'s>(
        &self,
        snapshot: &'s Snapshot,
        hash: &Digest,
        now: Timestamp,
    ) -> Result<&'s Arc<Key>, Refusal> {
        match snapshot.key(hash) {
            Some(key) if key.expires_at.is_none_or(|expiry| now < expiry) => Ok(key),
            Some(_) => Err(Code::InvalidKey.because("This key has expired. Issue a new one.")),
            None if snapshot.version == Default::default() => Err(unavailable()),
            None => Err(Code::InvalidKey.because(
                "This key is unknown or revoked. Use a Remit key for the application and environment.",
            )),
        }
    }

    /// The key's agent as it stands now: a call may have waited since its key was accepted.
    pub fn agent<'s>(
        &self,
        snapshot: &'s Snapshot,
        key: &Key,
        now: Timestamp,
    ) -> Result<&'s Arc<Agent>, Refusal> {
        let key = self.key(snapshot, &key.hash, now)?;
        let agent = snapshot.agent(&key.agent).ok_or_else(|| {
            Code::ApplicationSuspended
                .because("This key's application is not active. Deploy a release of it.")
        })?;
        if self.is_fresh_for(agent, now) { Ok(agent) } else { Err(unavailable()) }
    }

    fn is_fresh_for(&self, agent: &Agent, now: Timestamp) -> bool {
        let limit = agent.deployment.as_ref().map(|deployment| deployment.stale_after_seconds);
        limit.is_none_or(|seconds| self.clock.heard_within(seconds, now))
    }

    pub fn is_linked(&self) -> bool {
        self.clock.heard_within(SILENCE.as_secs() as u32, self.clock.now())
    }

    /// Whether some call could pass.
    pub fn readiness(&self) -> Result<(), Refusal> {
        let (snapshot, now) = (self.snapshot.read(), self.clock.now());
        let deployed = |agent: &&Agent| agent.deployment.is_some();
        let usable = (self.is_linked() && snapshot.version != Default::default())
            || snapshot.agents().filter(deployed).any(|agent| self.is_fresh_for(agent, now));
        if usable { self.spool.health() } else { Err(unavailable()) }
    }

    /// Cuts the calls whose key, standing or time has run out. A new release cuts nothing.
    pub fn cut_stopped_calls(&self) {
        let (snapshot, now) = (self.snapshot.read(), self.clock.now());
        self.open.cut_unless(|call| {
            let (agent, holds) = (self.agent(&snapshot, &call.key, now)?, &snapshot.holds);
            decide::standing(agent, holds, now)?;
            let (scopes, upstream) = (call.key.scopes, &call.upstream);
            let context = Context { agent, scopes, holds, upstream, catalog: None, now };
            decide::unheld(&context, &call.tools)?;
            if call.is_overdue(now.as_microsecond()) {
                let silence = anyhow::anyhow!("no reply within {} s", self.args.upstream_timeout);
                return Err(crate::upstream::failed(&call.upstream.config.name, &silence));
            }
            Ok(())
        });
    }

    pub async fn keep_time(&'static self) {
        let (mut ticks, mut counts) =
            (tokio::time::interval(TICK), tokio::time::interval(COUNT_REFUSALS_EVERY));
        loop {
            tokio::select! {
                _ = ticks.tick() => {
                    self.clock.follow(Timestamp::now());
                    self.cut_stopped_calls();
                }
                _ = counts.tick() => {
                    self.spool.count_refusals(false);
                    self.admin.close_idle_connections();
                    self.save_freshness();
                }
            }
        }
    }

    pub fn save_freshness(&self) {
        if let Err(error) = self.state.save_freshness(self.clock.freshness()) {
            tracing::warn!("cannot note the last heartbeat: {error:#}");
        }
    }
}

fn unavailable() -> Refusal {
    let message = "The sidecar has no recent policy from admin, so it cannot decide. Check its link to admin.";
    Refusal { retry_after: Some(1), ..Code::PolicyUnavailable.because(message) }
}
