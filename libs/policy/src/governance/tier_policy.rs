//! How much control each tier gets. The platform sets it, and a project may tighten it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use strum::VariantArray;

use super::{
    attestation::AttestationKind,
    denial::Denial,
    diff::{Change, Diff},
    review::Quorum,
};
use crate::{digest::Digest, tier::Tier};

const MAX_APPROVALS: u32 = 5;
const MAX_DAYS: u32 = 1095;
const MAX_STALE_SECONDS: u32 = 7 * 24 * 3600;

/// Flat settings, such as `high_approvals`.
pub type Settings = Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LapseAction {
    Warn,
    Suspend,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TierRule {
    pub approvals: u32,
    pub governance_approvals: u32,
    /// Zero for no deadline.
    pub recertify_days: u32,
    pub attestations: BTreeSet<AttestationKind>,
    pub lapse_action: LapseAction,
    /// How long a sidecar goes on deciding without word from admin.
    pub stale_after_seconds: u32,
}

impl TierRule {
    /// Its approvals are also the floor.
    fn standard(tier: Tier) -> Self {
        use AttestationKind::{Legal, ModelRisk};
        let (approvals, governance_approvals, recertify_days, attestations) = match tier {
            Tier::Low => (0, 0, 0, &[][..]),
            Tier::Medium => (1, 0, 365, &[][..]),
            Tier::High => (1, 1, 180, &[][..]),
            Tier::Critical => (2, 1, 90, &[ModelRisk, Legal][..]),
        };
        let (lapse_action, hours) =
            if tier >= Tier::High { (LapseAction::Suspend, 1) } else { (LapseAction::Warn, 4) };
        let attestations = attestations.iter().copied().collect();
        Self {
            approvals,
            governance_approvals,
            recertify_days,
            attestations,
            lapse_action,
            stale_after_seconds: hours * 3600,
        }
    }

    fn set(&mut self, field: &str, value: &Value) -> Result<(), String> {
        match field {
            "approvals" => self.approvals = number(value, 0, MAX_APPROVALS)?,
            "governance_approvals" => self.governance_approvals = number(value, 0, MAX_APPROVALS)?,
            "recertify_days" => self.recertify_days = number(value, 0, MAX_DAYS)?,
            "attestations" => self.attestations = read(value)?,
            "lapse_action" => self.lapse_action = read(value)?,
            "stale_after_seconds" => {
                self.stale_after_seconds = number(value, 1, MAX_STALE_SECONDS)?
            }
            _ => return Err("unknown setting".into()),
        }
        if self.attestations.contains(&AttestationKind::Custom) {
            return Err("the kind `custom` cannot be mandatory".into());
        }
        Ok(())
    }

    fn tighten(&mut self, other: &Self) {
        self.approvals = self.approvals.max(other.approvals);
        self.governance_approvals = self.governance_approvals.max(other.governance_approvals);
        let cadences = [self.recertify_days, other.recertify_days];
        self.recertify_days = cadences.into_iter().filter(|&days| days > 0).min().unwrap_or(0);
        self.attestations.extend(&other.attestations);
        self.lapse_action = self.lapse_action.max(other.lapse_action);
        self.stale_after_seconds = self.stale_after_seconds.min(other.stale_after_seconds);
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TierPolicy {
    rules: [TierRule; 4],
    /// The highest tier that a deployment is reviewed at, by environment.
    environment_caps: BTreeMap<String, Tier>,
    /// How long an application must make no call before it is retired.
    pub quiet_period_days: u32,
}

impl Default for TierPolicy {
    fn default() -> Self {
        let rules = [Tier::Low, Tier::Medium, Tier::High, Tier::Critical].map(TierRule::standard);
        Self { rules, environment_caps: BTreeMap::new(), quiet_period_days: 30 }
    }
}

impl TierPolicy {
    pub fn rule(&self, tier: Tier) -> &TierRule {
        &self.rules[tier as usize]
    }

    pub fn needs_approval(&self, tier: Tier) -> bool {
        self.rule(tier).approvals > 0
    }

    pub fn quorum(&self, tier: Tier) -> Quorum {
        let rule = self.rule(tier);
        Quorum { approvals: rule.approvals, governance_approvals: rule.governance_approvals }
    }

    /// The tier that an application has in one environment.
    pub fn tier_in(&self, environment: &str, tier: Tier) -> Tier {
        self.environment_caps.get(environment).map_or(tier, |&cap| tier.min(cap))
    }

    /// Changes whenever a certificate's terms, or what sidecars are told, might.
    pub fn terms_digest(&self) -> Digest {
        let terms = self
            .rules
            .each_ref()
            .map(|rule| (rule.recertify_days, rule.lapse_action, rule.stale_after_seconds));
        Digest::of(json!([terms, self.environment_caps]).to_string())
    }

    /// This policy with some settings changed. Approvals below their floor are raised to it.
    pub fn with(&self, settings: &Settings) -> Result<Self, Denial> {
        let mut policy = self.clone();
        for (name, value) in &self.per_tier(settings) {
            policy.set(name, value).map_err(|cause| Denial::invalid(format!("{name}: {cause}")))?;
        }
        for (rule, floor) in policy.rules.iter_mut().zip(Self::default().rules) {
            rule.approvals = rule.approvals.max(floor.approvals);
            rule.governance_approvals =
                rule.governance_approvals.clamp(floor.governance_approvals, rule.approvals);
        }
        policy.environment_caps.retain(|_, cap| *cap < Tier::Critical);
        Ok(policy)
    }

    /// Spells `lapse_action` as one setting for each tier that has none of its own. A read that is
    /// sent back holds all four, so there only those that were edited count as their own.
    pub fn per_tier(&self, settings: &Settings) -> Settings {
        let mut settings = settings.clone();
        let Some(action) = settings.remove("lapse_action") else { return settings };
        let names =
            Vec::from_iter(Tier::VARIANTS.iter().map(|tier| format!("{tier}_lapse_action")));
        let (sent_back, now) =
            (names.iter().all(|name| settings.contains_key(name)), self.settings());
        for name in names {
            if settings.get(&name).is_none_or(|own| sent_back && *own == now[&name]) {
                settings.insert(name, action.clone());
            }
        }
        settings
    }

    fn set(&mut self, name: &str, value: &Value) -> Result<(), String> {
        match name {
            "environment_caps" => self.environment_caps = read(value)?,
            "quiet_period_days" => self.quiet_period_days = number(value, 0, MAX_DAYS)?,
            _ => {
                let (tier, field) = tier_of(name).ok_or("unknown setting")?;
                self.rules[tier as usize].set(field, value)?;
            }
        }
        Ok(())
    }

    /// The stricter of the two, setting by setting.
    pub fn strictest(&self, other: &Self) -> Self {
        let mut policy = self.clone();
        policy.rules.iter_mut().zip(&other.rules).for_each(|(rule, other)| rule.tighten(other));
        for (environment, cap) in &mut policy.environment_caps {
            *cap = other.tier_in(environment, Tier::Critical).max(*cap);
        }
        policy.environment_caps.retain(|_, cap| *cap < Tier::Critical);
        policy.quiet_period_days = self.quiet_period_days.max(other.quiet_period_days);
        policy
    }

    pub fn settings(&self) -> Settings {
        let mut settings = Settings::new();
        for &tier in Tier::VARIANTS {
            let Value::Object(fields) = json!(self.rule(tier)) else { continue };
            settings.extend(
                fields.into_iter().map(|(field, value)| (format!("{tier}_{field}"), value)),
            );
        }
        settings.insert("environment_caps".into(), json!(self.environment_caps));
        settings.insert("quiet_period_days".into(), json!(self.quiet_period_days));
        settings
    }

    pub fn diff(&self, after: &Self) -> Diff {
        let (before, strictest) = (self.settings(), self.strictest(after).settings());
        let changes = after.settings().into_iter().filter(|(name, value)| before[name] != *value);
        changes
            .map(|(name, value)| {
                Change::new(&name, &before[&name], &value, strictest[&name] != value)
            })
            .collect()
    }
}

/// The tier at which a loosening is reviewed: the highest that it touches.
pub fn tier_loosened(diff: &Diff) -> Tier {
    let tiers = diff
        .widenings()
        .map(|change| tier_of(&change.field).map_or(Tier::Critical, |(tier, _)| tier));
    tiers.max().unwrap_or(Tier::Low)
}

fn tier_of(setting: &str) -> Option<(Tier, &str)> {
    let (tier, field) = setting.split_once('_')?;
    Some((tier.parse().ok()?, field))
}

fn read<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| error.to_string())
}

fn number(value: &Value, min: u32, max: u32) -> Result<u32, String> {
    let number = read(value).ok().filter(|number| (min..=max).contains(number));
    number.ok_or_else(|| format!("a whole number from {min} to {max}"))
}
