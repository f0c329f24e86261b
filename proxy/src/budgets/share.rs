//! This sidecar's lease on one budget.
//!
//! It never reserves past the share that admin has granted, and it lowers its share before telling
//! admin so. Whatever happens to a message, then, the shares add up to no more than the limit.

use std::{ops::Range, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use remit_policy::{
    limits::{Budget, LEASES_PATH, Lease, LeaseRequest},
    refusal::{Code, Refusal},
    snapshot::AgentId,
};

use super::whole_seconds;
use crate::Sidecar;

const PATIENCE: Duration = Duration::from_secs(3);
/// A "no" from admin, or its silence, answers other calls for this long.
const ANSWER_STANDS: SignedDuration = SignedDuration::from_millis(250);
const IDLE_AFTER: SignedDuration = SignedDuration::from_secs(60);
/// A sidecar asks for this fraction of the limit at a time, or for this many calls if that is more.
const LIMIT_FRACTION: u64 = 50;
const CALLS_AHEAD: u64 = 8;

pub struct Share {
    agent: AgentId,
    pub budget: Budget,
    books: Mutex<Books>,
    /// One request to admin at a time.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Books {
    window: Range<Timestamp>,
    limit: u64,
    share: u64,
    /// Spent, or reserved by calls in flight.
    committed: u64,
    reserved: u64,
    last_used: Timestamp,
    renewing: bool,
    serial: u64,
    /// Admin's last answer, when the last request ended, and whether it failed.
    lease: Option<Lease>,
    asked: Timestamp,
    unreachable: bool,
}

impl Books {
    fn set_limit(&mut self, limit: u64) {
        if limit != self.limit {
            // What was leased under another limit may not fit this one.
            (self.limit, self.share) = (limit, self.share.min(self.committed));
            (self.lease, self.asked) = Default::default();
        }
    }

    fn spare(&self) -> u64 {
        self.share.saturating_sub(self.committed)
    }

    fn unleased(&self) -> u64 {
        self.lease.map_or(self.limit, |lease| lease.unleased)
    }

    fn wanted(&self, amount: u64) -> u64 {
        (self.limit / LIMIT_FRACTION).max(amount.saturating_mul(CALLS_AHEAD))
    }
}

/// Part of a share, kept for a call in flight.
pub struct Held {
    share: Arc<Share>,
    window: Timestamp,
    reserved: u64,
    spent: u64,
}

impl Held {
    pub fn spend(mut self, amount: u64) {
        self.spent = amount;
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut books = self.share.books.lock();
        if books.window.start == self.window {
            books.reserved -= self.reserved;
            books.committed =
                (books.committed - self.reserved).saturating_add(self.spent).min(Budget::MAX);
        }
    }
}

impl Share {
    pub fn new(agent: AgentId, budget: Budget) -> Self {
        Self { agent, budget, books: Mutex::default(), turn: Default::default() }
    }

    pub async fn reserve(
        self: &Arc<Self>,
        sidecar: &'static Sidecar,
        amount: u64,
        limit: u64,
        now: Timestamp,
    ) -> Result<Held, Refusal> {
        self.books.lock().set_limit(limit);
        match self.take(sidecar, amount, now) {
            Some(held) => Ok(held),
            None => Box::pin(self.lease_and_take(sidecar, amount)).await,
        }
    }

    fn take(
        self: &Arc<Self>,
        sidecar: &'static Sidecar,
        amount: u64,
        now: Timestamp,
    ) -> Option<Held> {
        let mut books = self.books.lock();
        if now >= books.window.end {
            *books =
                Books { window: self.budget.window(now), limit: books.limit, ..Books::default() };
        }
        books.last_used = now;
        if amount > books.spare() {
            return None;
        }
        books.committed += amount;
        books.reserved += amount;
        let wanted = books.wanted(amount);
        let runs_low = books.spare() < wanted.min(Lease::spare_of(books.unleased())).div_ceil(2);
        let may_ask = !books.unreachable || now.duration_since(books.asked) > ANSWER_STANDS;
        if runs_low && may_ask && !std::mem::replace(&mut books.renewing, true) {
            let share = self.clone();
            tokio::spawn(async move {
                let _turn = share.turn.lock().await;
                share.ask(sidecar, 0, wanted).await;
                share.books.lock().renewing = false;
            });
        }
        Some(Held { share: self.clone(), window: books.window.start, reserved: amount, spent: 0 })
    }

    async fn lease_and_take(
        self: &Arc<Self>,
        sidecar: &'static Sidecar,
        amount: u64,
    ) -> Result<Held, Refusal> {
        let _turn = self.turn.lock().await;
        loop {
            let now = sidecar.clock.now();
            if let Some(held) = self.take(sidecar, amount, now) {
                return Ok(held);
            }
            let (need, wanted) = {
                let books = self.books.lock();
                let need = amount.saturating_sub(books.spare());
                let just_asked = now.duration_since(books.asked) <= ANSWER_STANDS;
                if amount > books.limit
                    || (just_asked && !books.unreachable && need > books.unleased())
                {
                    return Err(self.exceeded(&books, amount, now));
                }
                if just_asked && books.unreachable {
                    return Err(self.unavailable());
                }
                (need, books.wanted(amount))
            };
            self.ask(sidecar, need, wanted).await;
        }
    }

    /// Keeps the present share, and asks for `need` more and then some.
    async fn ask(&self, sidecar: &Sidecar, need: u64, spare: u64) {
        let request = {
            let mut books = self.books.lock();
            books.serial += 1;
            LeaseRequest {
                holder: sidecar.spool.chain,
                agent: self.agent.clone(),
                budget: self.budget,
                window: books.window.start,
                serial: books.serial,
                limit: books.limit,
                committed: books.share.max(books.committed),
                need,
                spare,
            }
        };
        let answer = sidecar.admin.ask::<Lease>(LEASES_PATH, &request, PATIENCE).await;
        let mut books = self.books.lock();
        if (books.window.start, books.limit) != (request.window, request.limit) {
            return;
        }
        let was_unreachable = std::mem::replace(&mut books.unreachable, answer.is_err());
        books.asked = sidecar.clock.now();
        match answer {
            Ok(lease) => (books.share, books.lease) = (lease.share, Some(lease)),
            Err(_) if was_unreachable => {}
            Err(error) => tracing::warn!("cannot lease {}: {error:#}", self.budget),
        }
    }

    /// Gives up what other sidecars may need more, and says whether admin has anything to learn.
    pub fn trim(&self, now: Timestamp, leaving: bool) -> bool {
        let (Ok(_turn), mut books) = (self.turn.try_lock(), self.books.lock()) else {
            return false;
        };
        let Some(lease) = books.lease.filter(|_| now < books.window.end) else { return false };
        let idle = now.duration_since(books.last_used) > IDLE_AFTER;
        let keep = if leaving || idle { 0 } else { 2 * Lease::spare_of(lease.unleased) };
        books.share = books.committed + books.spare().min(keep);
        books.share != lease.share
    }

    pub async fn report(&self, sidecar: &Sidecar) {
        let _turn = self.turn.lock().await;
        self.ask(sidecar, 0, 0).await;
    }

    fn exceeded(&self, books: &Books, amount: u64, now: Timestamp) -> Refusal {
        let (budget, limit) = (self.budget, self.budget.show(books.limit));
        let needs = match budget {
            Budget::RequestsPerMinute => String::new(),
            _ => {
                format!(", which could use {} (its size plus its max_tokens)", budget.show(amount))
            }
        };
        let freed_soon = budget != Budget::RequestsPerMinute
            && books.committed - books.reserved + amount <= books.share + books.unleased();
        let (advice, retry_after) = if amount > books.limit {
            ("Send a smaller call, or raise the limit".into(), None)
        } else if freed_soon {
            ("Try again when the calls in flight have ended".into(), Some(1))
        } else {
            let end = books.window.end;
            (
                format!("Try again at {end}, or raise the limit"),
                Some(whole_seconds(end.duration_since(now))),
            )
        };
        let message =
            format!("The limit {budget} of {limit} leaves no room for this call{needs}. {advice}.");
        Refusal { retry_after, ..Code::LimitExceeded.because(message) }
    }

    fn unavailable(&self) -> Refusal {
        let message = format!(
            "This sidecar's share of {} is used up, and admin cannot be reached for more.",
            self.budget
        );
        Refusal { retry_after: Some(1), ..Code::PolicyUnavailable.because(message) }
    }
}
