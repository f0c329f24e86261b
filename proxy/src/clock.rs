//! The sidecar's time, and how long ago it last heard from admin.

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Instant,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Follows the system's clock forward but never back, so that setting that back extends nothing.
/// Times are microseconds since the Unix epoch.
pub struct Clock {
    started: Instant,
    /// The time at `started`.
    origin: AtomicI64,
    heard: AtomicI64,
}

/// What a restart needs in order to go on counting.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Freshness {
    heard: i64,
    saved: i64,
}

impl Clock {
    pub fn resume(last: Freshness, system: Timestamp) -> Self {
        let system = system.as_microsecond();
        // If the clock went back while we were down, there is no telling how long that was.
        let heard = if system < last.saved { 0 } else { last.heard };
        Self { started: Instant::now(), origin: system.into(), heard: heard.into() }
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::from_microsecond(self.micros()).unwrap_or(Timestamp::MAX)
    }

    pub fn micros(&self) -> i64 {
        self.origin.load(Relaxed) + self.elapsed()
    }

    fn elapsed(&self) -> i64 {
        self.started.elapsed().as_micros() as i64
    }

    /// Catches up with the system's clock, which runs on while a machine sleeps.
    pub fn follow(&self, system: Timestamp) {
        self.origin.fetch_max(system.as_microsecond() - self.elapsed(), Relaxed);
    }

    /// With admin present nothing is being extended, so a corrected clock is taken as it is.
    pub fn heard_from_admin(&self, system: Timestamp) {
        self.origin.store(system.as_microsecond() - self.elapsed(), Relaxed);
        self.heard.store(system.as_microsecond(), Relaxed);
    }

    pub fn heard_within(&self, seconds: u32, now: Timestamp) -> bool {
        now.as_microsecond() - self.heard.load(Relaxed) <= i64::from(seconds) * 1_000_000
    }

    /// Nothing if it has never heard.
    pub fn seconds_since_heard(&self) -> Option<f64> {
        let heard = self.heard.load(Relaxed);
        (heard > 0).then(|| (self.micros() - heard) as f64 / 1e6)
    }

    pub fn freshness(&self) -> Freshness {
        Freshness { heard: self.heard.load(Relaxed), saved: self.micros() }
    }
}

#[cfg(test)]
mod tests {
    use jiff::ToSpan;

    use super::*;

    const NOON: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn heard_at_noon() -> Clock {
        let clock = Clock::resume(Freshness::default(), NOON);
        assert!(!clock.heard_within(3600, clock.now()));
        clock.heard_from_admin(NOON);
        clock
    }

    #[test]
    fn setting_the_clock_back_extends_nothing() {
        let clock = heard_at_noon();
        clock.follow(NOON + 2.hours());
        clock.follow(NOON + 1.minute());
        assert!(!clock.heard_within(3600, clock.now()));
    }

    #[test]
    fn a_restart_goes_on_counting() {
        let clock = heard_at_noon();
        clock.follow(NOON + 30.minutes());
        let fresh_after_restart = |at| {
            let clock = Clock::resume(clock.freshness(), at);
            clock.heard_within(3600, clock.now())
        };
        assert!(fresh_after_restart(NOON + 50.minutes()));
        assert!(!fresh_after_restart(NOON + 70.minutes()));
        assert!(!fresh_after_restart(NOON + 10.minutes()), "the clock was set back meanwhile");
    }
}
