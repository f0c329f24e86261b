//! How long an approval holds.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::tier_policy::{LapseAction, TierPolicy};
use crate::{digest::Digest, tier::Tier};

/// How long before its deadline a certification is due.
pub const WINDOW: SignedDuration = days(30);
const MAX_OBSERVING_DAYS: u32 = 45;

pub const fn days(count: u32) -> SignedDuration {
    SignedDuration::from_hours(24 * count as i64)
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Certification {
    #[default]
    Uncertified,
    Certified,
    Due,
    Lapsed,
    Suspended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DueReason {
    RecertifyWindow,
    ReleaseToolkitDrifted,
    EvaluationRegressed,
    ExternalMark,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Certificate {
    pub certified_at: Timestamp,
    pub recertify_by: Option<Timestamp>,
    pub lapse_action: LapseAction,
    /// Why it is due, apart from time.
    pub marks: BTreeSet<DueReason>,
    /// The state that the audit log last gave it.
    pub announced: Certification,
    /// Of the policy that its terms came from.
    pub policy: Digest,
}

impl Certificate {
    pub fn new(now: Timestamp, policy: &TierPolicy, tier: Tier, observes: bool) -> Self {
        let mut certificate = Self {
            certified_at: now,
            recertify_by: None,
            lapse_action: LapseAction::Warn,
            marks: BTreeSet::new(),
            announced: Certification::Uncertified,
            policy: Digest::default(),
        };
        certificate.set_terms(policy, tier, observes);
        certificate
    }

    /// Moves the deadline to the time of certification plus this tier's cadence.
    pub fn set_terms(&mut self, policy: &TierPolicy, tier: Tier, observes: bool) {
        let rule = policy.rule(tier);
        let cadences = [rule.recertify_days, if observes { MAX_OBSERVING_DAYS } else { 0 }];
        let cadence = cadences.into_iter().filter(|&count| count > 0).min();
        self.recertify_by = cadence.map(|count| self.certified_at + days(count));
        (self.lapse_action, self.policy) = (rule.lapse_action, policy.terms_digest());
    }

    /// When sidecars stop its calls.
    pub fn stops_at(&self) -> Option<Timestamp> {
        self.recertify_by.filter(|_| self.lapse_action == LapseAction::Suspend)
    }

    pub fn due_reasons(&self, now: Timestamp) -> Vec<DueReason> {
        let near = self.recertify_by.is_some_and(|deadline| deadline < now + WINDOW);
        near.then_some(DueReason::RecertifyWindow)
            .into_iter()
            .chain(self.marks.iter().copied())
            .collect()
    }

    pub fn state(&self, now: Timestamp) -> Certification {
        match (self.recertify_by.is_some_and(|deadline| deadline <= now), self.lapse_action) {
            (true, LapseAction::Suspend) => Certification::Suspended,
            (true, LapseAction::Warn) => Certification::Lapsed,
            (false, _) if self.due_reasons(now).is_empty() => Certification::Certified,
            (false, _) => Certification::Due,
        }
    }
}
