//! An application's limits: reserved before a call is forwarded, and settled after.

mod share;

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::future::join_all;
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use remit_policy::{
    call::{Call, Resource, Usage},
    evidence::runs,
    limits::{self, Budget},
    manifest::Limits,
    refusal::{Code, Refusal},
    snapshot::AgentId,
    upstream::Price,
};

use self::share::{Held, Share};
use crate::{
    Sidecar,
    caller::{Caller, Prompt},
};

const REVIEW_EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Budgets(RwLock<HashMap<AgentId, Arc<Account>>>);

struct Account {
    shares: [Arc<Share>; 3],
    runs: Mutex<HashMap<String, Run>>,
}

struct Run {
    calls: u64,
    started: Timestamp,
    last: Timestamp,
}

impl Run {
    fn is_over(&self, now: Timestamp) -> bool {
        now.duration_since(self.last) > runs::GAP
            || now.duration_since(self.started) > runs::LONGEST
    }
}

/// What a call holds of each budget. Dropped unsettled, it gives everything back.
#[derive(Default)]
pub struct Reservation {
    held: [Option<Held>; 3],
    price: Option<Price>,
    run: Option<(Arc<Account>, String)>,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some((account, name)) = &self.run
            && let Some(run) = account.runs.lock().get_mut(name)
        {
            run.calls = run.calls.saturating_sub(1);
        }
    }
}

impl Reservation {
    pub fn settle(&mut self, usage: Usage) {
        self.run = None;
        for (budget, held) in Budget::ALL.into_iter().zip(&mut self.held) {
            if let Some(held) = held.take() {
                held.spend(budget.cost(usage, self.price));
            }
        }
    }
}

impl Budgets {
    pub async fn reserve(
        &self,
        caller: &Caller,
        limits: &Limits,
        call: &Call<'_>,
        prompt: Option<Prompt<'_>>,
        now: Timestamp,
    ) -> Result<Reservation, Refusal> {
        let mut reservation = Reservation::default();
        let (agent, upstream) = (&caller.key.agent, &caller.upstream.config);
        // Gates have their own bounds, and a handshake or a list does no work.
        if agent.gate.is_some() || call.uses == [Resource::Discovery] {
            return Ok(reservation);
        }
        if prompt.is_some() && limits.usd_per_month.is_some() {
            reservation.price = Some(limits::price(upstream, &call.uses)?);
        }
        let account = self.account(agent);
        let worst = prompt.map(Prompt::worst_case);
        for (share, held) in account.shares.iter().zip(&mut reservation.held) {
            let applies = worst.is_some() || share.budget == Budget::RequestsPerMinute;
            if let Some(limit) = share.budget.limit(limits).filter(|_| applies) {
                let amount = share.budget.cost(worst.unwrap_or_default(), reservation.price);
                *held = Some(share.reserve(caller.sidecar, amount, limit, now).await?);
            }
        }
        if let Some((limit, run)) = limits.calls_per_run.zip(caller.run.as_deref()) {
            account.count(run, limit, now)?;
            reservation.run = Some((account, run.into()));
        }
        Ok(reservation)
    }

    fn account(&self, agent: &AgentId) -> Arc<Account> {
        if let Some(account) = self.0.read().get(agent) {
            return account.clone();
        }
        let shares = Budget::ALL.map(|budget| Arc::new(Share::new(agent.clone(), budget)));
        let fresh = Arc::new(Account { shares, runs: Mutex::default() });
        self.0.write().entry(agent.clone()).or_insert(fresh).clone()
    }

    /// Reports what was overspent, returns what lies idle, and forgets runs that are over.
    pub async fn review(&self, sidecar: &Sidecar, leaving: bool) {
        let (accounts, now): (Vec<_>, _) =
            (self.0.read().values().cloned().collect(), sidecar.clock.now());
        for account in &accounts {
            account.runs.lock().retain(|_, run| !run.is_over(now));
        }
        let shares = accounts.iter().flat_map(|account| &account.shares);
        let due = shares.filter(|share| share.trim(now, leaving));
        join_all(due.map(|share| share.report(sidecar))).await;
    }

    pub async fn keep_reviewed(&self, sidecar: &Sidecar) {
        loop {
            tokio::time::sleep(REVIEW_EVERY).await;
            // With admin away, the shares in hand are all that keeps calls going.
            if sidecar.is_linked() {
                self.review(sidecar, false).await;
            }
        }
    }
}

impl Account {
    fn count(&self, name: &str, limit: u64, now: Timestamp) -> Result<(), Refusal> {
        let mut runs = self.runs.lock();
        let run = match runs.get_mut(name).filter(|run| !run.is_over(now)) {
            Some(run) => run,
            None => runs
                .entry(name.into())
                .insert_entry(Run { calls: 0, started: now, last: now })
                .into_mut(),
        };
        run.last = now;
        if run.calls >= limit {
            let ends = runs::GAP.min(runs::LONGEST - now.duration_since(run.started));
            let message =
                format!("This run has made its {limit} calls (calls_per_run). Start a new run.");
            return Err(Refusal {
                retry_after: Some(whole_seconds(ends)),
                ..Code::LimitExceeded.because(message)
            });
        }
        run.calls += 1;
        Ok(())
    }
}

fn whole_seconds(wait: jiff::SignedDuration) -> u32 {
    wait.as_secs_f64().ceil().max(1.0) as u32
}
