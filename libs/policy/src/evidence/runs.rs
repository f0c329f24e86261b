//! Runs: the calls of one task.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{call::Resource, ledger::End, manifest::qualified, refusal::Code};

/// A silence this long ends a run that its caller did not name.
pub const GAP: SignedDuration = SignedDuration::from_secs(120);
/// And such a run ends after this long in any case.
pub const LONGEST: SignedDuration = SignedDuration::from_mins(10);
/// Marks a tool that was refused, which says nothing of the runs in which it was allowed.
pub const DENIED: &str = " (denied)";
/// A route may hold an id, so one run can name endless tools.
const MAX_TOOLS: usize = 200;

/// How a run's last call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString)]
#[derive(strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EndState {
    Completed,
    Errored,
    Denied,
    /// It ran into a limit.
    Exhausted,
    /// The agent hung up.
    Abandoned,
    Cut,
    Unknown,
}

impl EndState {
    pub fn of(result: Result<End, Code>) -> Self {
        match result {
            Ok(End::Completed) => Self::Completed,
            Ok(End::Errored | End::UpstreamFailed) => Self::Errored,
            Ok(End::ClientLeft) => Self::Abandoned,
            Ok(End::Cut) => Self::Cut,
            Ok(End::Unknown) => Self::Unknown,
            Err(Code::LimitExceeded) => Self::Exhausted,
            Err(_) => Self::Denied,
        }
    }
}

/// What is known of a run. A single call is a tally too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = RunTally)]
pub struct Tally {
    pub started_at: Timestamp,
    pub last_call_at: Timestamp,
    pub end_state: EndState,
    pub calls: i64,
    pub denied: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
    /// The tools, models and agents that it asked for; those refused end in ` (denied)`.
    pub tools: BTreeSet<String>,
}

impl Tally {
    /// Calls finish, and sidecars report, in any order.
    pub fn absorb(&mut self, other: Self) {
        if other.last_call_at >= self.last_call_at {
            (self.last_call_at, self.end_state) = (other.last_call_at, other.end_state);
        }
        self.started_at = self.started_at.min(other.started_at);
        self.calls = self.calls.saturating_add(other.calls);
        self.denied = self.denied.saturating_add(other.denied);
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        let room = MAX_TOOLS.saturating_sub(self.tools.len());
        self.tools.extend(other.tools.into_iter().take(room));
    }

    fn can_take(&self, at: Timestamp) -> bool {
        self.started_at.duration_since(at) < GAP
            && at.duration_since(self.last_call_at) < GAP
            && at.max(self.last_call_at).duration_since(at.min(self.started_at)) <= LONGEST
    }
}

/// Where a call belongs among one key's unnamed runs, which are in order of time: `Ok` with the run
/// that it joins, or `Err` with the place for a new one. Runs so built never overlap, so a run's
/// calls can be found again by their times.
pub fn place<T>(runs: &[T], tally: impl Fn(&T) -> &Tally, at: Timestamp) -> Result<usize, usize> {
    let after = runs.partition_point(|run| tally(run).started_at <= at);
    let mut neighbours = after.checked_sub(1).into_iter().chain([after]);
    neighbours.find(|&i| runs.get(i).is_some_and(|run| tally(run).can_take(at))).ok_or(after)
}

/// A resource as a grant would spell it. A handshake or a list is no step of a task, and has none.
pub fn label(upstream: &str, resource: &Resource) -> Option<String> {
    match resource {
        Resource::Tool(tool) | Resource::Route(tool) => Some(qualified(upstream, tool)),
        Resource::Model(name) | Resource::Plugin(name) => Some(name.to_string()),
        Resource::Server | Resource::Agent => Some(upstream.to_owned()),
        Resource::Discovery => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn group(seconds: impl IntoIterator<Item = i64>) -> Vec<Tally> {
        let mut runs = Vec::new();
        for at in seconds.into_iter().map(|second| Timestamp::from_second(second).unwrap()) {
            let call = Tally {
                started_at: at,
                last_call_at: at,
                end_state: EndState::Completed,
                calls: 1,
                denied: 0,
                input_tokens: 0,
                output_tokens: 0,
                tools: BTreeSet::new(),
            };
            match place(&runs, |run| run, at) {
                Ok(index) => runs[index].absorb(call),
                Err(index) => runs.insert(index, call),
            }
        }
        runs
    }

    #[test]
    fn a_gap_or_ten_minutes_ends_a_run() {
        let sizes = |runs: Vec<Tally>| runs.iter().map(|run| run.calls).collect::<Vec<_>>();
        assert_eq!(sizes(group([0, 119, 239])), [2, 1]);
        assert_eq!(sizes(group((0..=12).map(|minute| minute * 60))), [11, 2]);
        assert_eq!(sizes(group([500, 400, 0])), [1, 2]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_run_holds_exactly_the_calls_within_its_times(
            seconds in prop::collection::vec(0..3000_i64, 0..80)
        ) {
            for run in group(seconds.clone()) {
                let span = run.started_at.as_second()..=run.last_call_at.as_second();
                prop_assert!(span.end() - span.start() <= LONGEST.as_secs());
                prop_assert_eq!(seconds.iter().filter(|s| span.contains(s)).count() as i64, run.calls);
            }
        }
    }
}
