//! Keeps an upstream's catalog current while it is in use, and tells admin when it changes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use remit_policy::{
    catalog::Catalog,
    link::Listing,
    refusal::{Code, Refusal},
    upstream::Protocol,
};
use remit_protocols::a2a::Card;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout, timeout_at},
};

use super::Peer;

pub const MAX_CATALOG_BYTES: usize = 8 << 20;
const LIST_EVERY: Duration = Duration::from_secs(5);
/// Keeps a failing or chattering upstream from being listed without pause.
const SHORTEST_GAP: Duration = Duration::from_millis(50);
const IN_USE_FOR: Duration = Duration::from_secs(60);
pub const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Listed {
    pub catalog: Catalog,
    /// The profile of an A2A agent, read.
    pub card: Option<Card>,
}

#[derive(Default)]
pub(super) struct Watch {
    state: watch::Sender<State>,
    used: AtomicBool,
}

#[derive(Default)]
struct State {
    running: bool,
    /// Goes up whenever the catalog is in doubt. A listing settles the doubts raised before it began.
    doubts: u64,
    settled: u64,
    /// When the listing that gave `listed` began.
    listed_at: Option<Instant>,
    listed: Arc<Listed>,
    failure: Option<Refusal>,
    /// Admin waits for the listing that settles this doubt.
    report_at: Option<u64>,
    reported: bool,
}

impl Peer {
    /// The catalog, unless it is in doubt.
    pub(super) fn current(&self) -> Option<Arc<Listed>> {
        self.watch.used.store(true, Relaxed);
        let state = self.watch.state.borrow();
        // One listing may be late. After that, calls wait for it.
        let recent = state.listed_at.is_some_and(|at| at.elapsed() < 2 * LIST_EVERY);
        let sound = state.running && state.settled == state.doubts && state.failure.is_none();
        (recent && sound).then(|| state.listed.clone())
    }

    /// The catalog as it was last seen, however long ago.
    pub fn last_seen(&self) -> Arc<Listed> {
        self.watch.state.borrow().listed.clone()
    }

    pub(super) async fn next_listing(self: &Arc<Self>) -> Result<Arc<Listed>, Refusal> {
        let doubt = self.raise(|state| state.settled == state.doubts);
        let mut states = self.watch.state.subscribe();
        let state = states.wait_for(|state| state.settled >= doubt).await;
        let state = state.map_err(|closed| self.failed(closed))?;
        state.failure.clone().map_or_else(|| Ok(state.listed.clone()), Err)
    }

    /// Calls wait from now until the upstream has been listed again.
    pub fn doubt(self: &Arc<Self>) {
        self.raise(|_| true);
    }

    pub(super) fn list_and_report(self: &Arc<Self>) {
        self.raise(|state| {
            state.report_at = Some(state.doubts + 1);
            true
        });
    }

    pub(super) fn report_next_listing(&self) {
        self.watch.state.send_modify(|state| state.reported = false);
    }

    /// Takes in what the upstream has just told a client.
    pub fn witness(&self, amend: impl FnOnce(&mut Catalog)) {
        self.watch.state.send_if_modified(|state| {
            // A part of a catalog would tell admin that the rest is gone.
            if state.listed_at.is_some() {
                amend(&mut Arc::make_mut(&mut state.listed).catalog);
                state.reported = self.report(Ok(state.listed.catalog.clone()));
            }
            false
        });
    }

    /// Gives the doubt to wait for, and has the upstream listed.
    fn raise(self: &Arc<Self>, is_new: impl FnOnce(&mut State) -> bool) -> u64 {
        let mut doubt = 0;
        self.watch.state.send_modify(|state| {
            state.doubts += u64::from(is_new(state));
            doubt = state.doubts;
            if !std::mem::replace(&mut state.running, true) {
                tokio::spawn(self.clone().keep_listing());
            }
        });
        doubt
    }

    async fn keep_listing(self: Arc<Self>) {
        let idle = self.idle();
        // Listing a running child costs little, and starting one costs the next call a wait.
        let in_use_for = if self.upstream.config.is_stdio() { idle } else { idle.min(IN_USE_FOR) };
        let (mut states, mut last_used) = (self.watch.state.subscribe(), None);
        let began_at = Instant::now();
        loop {
            let (began, doubts) = (Instant::now(), states.borrow().doubts);
            let listed = self.list().await;
            self.watch.state.send_modify(|state| self.settle(state, doubts, began, listed));
            sleep_until(began + SHORTEST_GAP).await;
            let doubted = states.wait_for(|state| state.doubts > doubts);
            drop(timeout_at(began + LIST_EVERY.min(in_use_for), doubted).await);
            if self.watch.used.swap(false, Relaxed) {
                last_used = Some(Instant::now());
            }
            let unused = last_used.is_none_or(|at| at.elapsed() >= in_use_for)
                && (!self.lister.is_spared() || began_at.elapsed() >= in_use_for);
            let stop = |state: &mut State| {
                state.running = !unused || state.doubts > doubts;
                !state.running
            };
            if self.watch.state.send_if_modified(stop) {
                return self.lister.rest();
            }
        }
    }

    async fn list(self: &Arc<Self>) -> Result<Listed, Refusal> {
        let listing = async {
            if self.upstream.config.protocol == Protocol::A2a {
                return crate::a2a::list(self).await;
            }
            Ok(Listed { catalog: self.lister.list(self).await?, card: None })
        };
        let silent =
            |_| Err(self.failed(format!("it did not describe itself within {PATIENCE:?}")));
        timeout(PATIENCE, listing).await.unwrap_or_else(silent).map_err(|refusal| {
            match refusal.code {
                Code::InvalidRequest => {
                    self.failed(format!("its description of itself cannot be checked ({refusal})"))
                }
                _ => refusal,
            }
        })
    }

    fn settle(&self, state: &mut State, doubts: u64, began: Instant, new: Result<Listed, Refusal>) {
        state.settled = doubts;
        let asked = state.report_at.take_if(|at| *at <= doubts).is_some();
        match new {
            Ok(listed) => {
                let changed = !is_same(&listed.catalog, &state.listed.catalog);
                if asked || changed || !state.reported {
                    state.reported = self.report(Ok(listed.catalog.clone()));
                }
                (state.listed, state.listed_at, state.failure) = (listed.into(), Some(began), None);
            }
            Err(refusal) => {
                if state.failure.is_none() {
                    tracing::warn!("cannot list {}: {refusal}", self.name());
                }
                if asked {
                    self.report(Err(refusal.message.trim_end_matches('.').into()));
                }
                (state.failure, state.reported) = (Some(refusal), false);
            }
        }
    }

    fn report(&self, catalog: Result<Catalog, String>) -> bool {
        let (environment, upstream) =
            (self.upstream.config.environment.clone(), self.name().into());
        self.sidecar.report(Listing {
            environment,
            upstream,
            config: self.upstream.digest,
            catalog,
        })
    }
}

/// Whether every pin would take the two alike.
fn is_same(a: &Catalog, b: &Catalog) -> bool {
    fn digests(catalog: &Catalog) -> impl Iterator<Item = impl PartialEq> {
        catalog.tools.iter().map(|(name, tool)| (name, tool.digest))
    }
    a.profile_digest() == b.profile_digest() && digests(a).eq(digests(b))
}
