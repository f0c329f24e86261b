//! Limits that hold across sidecars. Each sidecar leases a share of a budget, and reserves from it.

use jiff::{Timestamp, ToSpan, civil::Time, tz::TimeZone};
use serde::{Deserialize, Serialize};

use crate::{
    call::{Resource, Usage},
    glob::Glob,
    ids::ChainId,
    manifest::Limits,
    refusal::{Code, Refusal},
    snapshot::AgentId,
    upstream::{Price, Upstream},
};

/// `POST` a [`LeaseRequest`], and get a [`Lease`].
pub const LEASES_PATH: &str = "/v1/link/leases";
/// Beyond what it needs, a sidecar gets at most this fraction of what is left. That bounds what an
/// idle or dead sidecar keeps from the others.
const SPARE_FRACTION: u64 = 16;

/// Counted for an application in one environment, in calendar windows of UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[derive(Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Budget {
    RequestsPerMinute,
    TokensPerDay,
    /// Counted in billionths of a dollar.
    UsdPerMonth,
}

impl Budget {
    pub const ALL: [Self; 3] = [Self::RequestsPerMinute, Self::TokensPerDay, Self::UsdPerMonth];

    /// Small enough that sums of them fit PostgreSQL's `bigint`.
    pub const MAX: u64 = 1 << 60;

    pub fn limit(self, limits: &Limits) -> Option<u64> {
        let limit = match self {
            Self::RequestsPerMinute => limits.requests_per_minute,
            Self::TokensPerDay => limits.tokens_per_day,
            Self::UsdPerMonth => limits.usd_per_month.map(|usd| (usd * 1e9).round() as u64),
        };
        limit.map(|limit| limit.min(Self::MAX))
    }

    /// The window that holds `now`.
    pub fn window(self, now: Timestamp) -> std::ops::Range<Timestamp> {
        let time = TimeZone::UTC.to_datetime(now);
        let (start, length) = match self {
            Self::RequestsPerMinute => {
                (time.date().at(time.hour(), time.minute(), 0, 0), 1.minute())
            }
            Self::TokensPerDay => (time.date().to_datetime(Time::MIN), 1.day()),
            Self::UsdPerMonth => (time.date().first_of_month().to_datetime(Time::MIN), 1.month()),
        };
        let instant = |time| TimeZone::UTC.to_timestamp(time).unwrap_or(Timestamp::MAX);
        instant(start)..instant(start.saturating_add(length))
    }

    /// What a call with this usage takes from the budget.
    pub fn cost(self, usage: Usage, price: Option<Price>) -> u64 {
        let Usage { input_tokens, output_tokens, .. } = usage;
        let cost = match self {
            Self::RequestsPerMinute => 1,
            Self::TokensPerDay => input_tokens.saturating_add(output_tokens),
            Self::UsdPerMonth => price.map_or(0, |Price { input, output }| {
                ((input_tokens as f64 * input + output_tokens as f64 * output) * 1e3).ceil() as u64
            }),
        };
        cost.min(Self::MAX)
    }

    /// An amount of it, as a person would write it.
    pub fn show(self, amount: u64) -> String {
        match self {
            Self::UsdPerMonth => format!("${}", amount as f64 / 1e9),
            _ => amount.to_string(),
        }
    }
}

/// What to reserve for a model call. If it limits its reply, this is the most that it can use,
/// since no token is shorter than a byte. If not, there is no such bound, and this is an estimate.
pub fn worst_case(input_bytes: usize, max_output_tokens: Option<u64>) -> Usage {
    let bounded =
        |output_tokens| Usage { input_tokens: input_bytes as u64, output_tokens, estimated: true };
    max_output_tokens.map_or_else(|| Usage::estimate(input_bytes), bounded)
}

/// The dearest price among the models that a call names. A model's price is the one under its own
/// name, else under the longest glob that matches it.
pub fn price(upstream: &Upstream, uses: &[Resource]) -> Result<Price, Refusal> {
    let mut dearest = Price { input: 0.0, output: 0.0 };
    for resource in uses {
        let Resource::Model(model) = resource else { continue };
        let by_glob = || {
            let matching =
                upstream.prices.iter().filter(|(glob, _)| Glob::new(glob).matches(model));
            matching.max_by_key(|(glob, _)| glob.len()).map(|(_, price)| price)
        };
        let price = upstream.prices.get(model.as_ref()).or_else(by_glob).ok_or_else(|| {
            Code::LimitExceeded.because(format!(
                "The model {model} has no price, so usd_per_month cannot be kept. Add it to the `prices` of {}.",
                upstream.name
            ))
        })?;
        dearest = Price {
            input: dearest.input.max(price.input),
            output: dearest.output.max(price.output),
        };
    }
    Ok(dearest)
}

/// Sets a sidecar's share of one window. Amounts are totals, so repeating a request changes nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaseRequest {
    /// One start of one sidecar. What a killed one held stays spent.
    pub holder: ChainId,
    pub agent: AgentId,
    pub budget: Budget,
    /// The start of the window.
    pub window: Timestamp,
    /// Rises with each request for this share. Admin leaves the share as it is for a late, lower one.
    pub serial: u64,
    /// The limit in the sidecar's snapshot.
    pub limit: u64,
    /// Used or reserved already. The share is never less, even past the limit.
    pub committed: u64,
    /// What the waiting call needs besides. It is granted whole or not at all.
    pub need: u64,
    /// What the sidecar would like beyond that.
    pub spare: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub share: u64,
    /// What no sidecar holds.
    pub unleased: u64,
}

impl Lease {
    /// The most that is granted ahead of need when this much is left.
    pub fn spare_of(left: u64) -> u64 {
        left / SPARE_FRACTION
    }
}

impl LeaseRequest {
    /// The new share, given the sum of all other holders' shares of the window.
    pub fn grant(&self, others: u64) -> Lease {
        let free = self.limit.saturating_sub(others).saturating_sub(self.committed);
        let granted = free
            .checked_sub(self.need)
            .map_or(0, |left| self.need + self.spare.min(Lease::spare_of(left)));
        Lease { share: self.committed + granted, unleased: free - granted }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ids::ApplicationId;

    #[test]
    fn windows_follow_the_calendar() {
        let now = "2028-02-29T23:59:59.9Z".parse().unwrap();
        let windows = Budget::ALL.map(|budget| format!("{:?}", budget.window(now)));
        assert_eq!(
            windows,
            [
                "2028-02-29T23:59:00Z..2028-03-01T00:00:00Z",
                "2028-02-29T00:00:00Z..2028-03-01T00:00:00Z",
                "2028-02-01T00:00:00Z..2028-03-01T00:00:00Z",
            ]
        );
    }

    #[test]
    fn dollars_come_from_the_price_of_a_million_tokens() {
        let usage = Usage { input_tokens: 2000, output_tokens: 100, estimated: false };
        let cost = Budget::UsdPerMonth.cost(usage, Some(Price { input: 2.5, output: 10.0 }));
        assert_eq!(Budget::UsdPerMonth.show(cost), "$0.006");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn shares_never_add_up_to_more_than_the_limit(
            limit in 0..5000u64,
            steps in prop::collection::vec((0..3usize, 0..=100u64, 0..900u64, 0..900u64), 1..40),
        ) {
            let mut shares = [0; 3];
            for (holder, percent_kept, need, spare) in steps {
                let committed = shares[holder] * percent_kept / 100;
                let others = shares.iter().sum::<u64>() - shares[holder];
                let agent = AgentId { application: ApplicationId(uuid::Uuid::nil()), environment: String::new(), gate: None };
                let request = LeaseRequest {
                    holder: ChainId(uuid::Uuid::nil()), agent, budget: Budget::TokensPerDay, window: Timestamp::UNIX_EPOCH,
                    serial: 0, limit, committed, need, spare,
                };
                let lease = request.grant(others);
                shares[holder] = lease.share;
                prop_assert_eq!(others + lease.share + lease.unleased, limit);
                prop_assert_eq!(lease.share >= committed + need, others + committed + need <= limit);
            }
        }
    }
}
