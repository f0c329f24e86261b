//! The five stages, and the evidence that each step between them needs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    attestation::{self, Attestation, AttestationKind},
    certification::days,
    denial::{Checklist, Denial},
    record::Record,
};
use crate::tier::Tier;

const UNMET: &str = "lifecycle_requirements_unmet";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, ToSchema, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    Proposed,
    Approved,
    Active,
    Deprecated,
    Retired,
}

impl Stage {
    pub fn may_call(self) -> bool {
        matches!(self, Self::Active | Self::Deprecated)
    }

    pub fn next(self) -> Option<Self> {
        <Self as strum::VariantArray>::VARIANTS.get(self as usize + 1).copied()
    }

    /// Whether a move can be tried: one stage forwards, any number backwards, or `active` again.
    pub fn may_move_to(self, to: Self) -> Result<(), Denial> {
        let Some(next) = self.next() else {
            return Err(Denial::conflict(
                "application_retired",
                "Retirement is final. Register a new application.",
            ));
        };
        if to > next {
            let message = format!("No stage can be skipped: after {self} comes {next}.");
            return Err(Denial::conflict("lifecycle_stage_skipped", message));
        }
        if to == self && to != Self::Active {
            return Err(Denial::conflict("conflict", format!("The application is already {to}.")));
        }
        Ok(())
    }
}

/// An application's standing in one word. Only an `active` one can call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ApplicationStatus)]
pub enum Status {
    Draft,
    Approved,
    Active,
    Suspended,
    Retired,
}

impl Status {
    pub fn of(stage: Stage, held: bool, deployed: bool) -> Self {
        match stage {
            Stage::Retired => Self::Retired,
            _ if held => Self::Suspended,
            Stage::Proposed => Self::Draft,
            _ if stage.may_call() && deployed => Self::Active,
            _ => Self::Approved,
        }
    }
}

/// What is known when a step is judged.
#[derive(Clone, Debug)]
pub struct Facts<'a> {
    pub record: &'a Record,
    /// The tier that the step is taken at.
    pub tier: Tier,
    pub now: Timestamp,
    pub attestations: &'a [Attestation],
    /// A release holds the configuration in question.
    pub released: bool,
    /// A deployment of a release has been approved.
    pub approved: bool,
    /// The fields in which the draft allows more than any approved release.
    pub widened: String,
    pub successor_stated: bool,
    pub human_approver: bool,
    pub last_call: Option<Timestamp>,
    pub quiet_period_days: u32,
}

impl Facts<'_> {
    /// What the record must say for anything to be approved.
    pub fn require_for_approval(&self, list: &mut Checklist) {
        let owned = self.record.all_owners().next().is_some();
        list.require(
            "owner",
            UNMET,
            owned,
            "An owner",
            "Set `business_owner` or `technical_owner` on the application.",
        );
        let stated = self.tier == Tier::Low || self.record.intended_use.is_some();
        list.require(
            "intended_use",
            UNMET,
            stated,
            "The intended use, from medium up",
            "Set `intended_use` on the application.",
        );
    }

    /// What the record must say for anything to go live.
    pub fn require_for_activation(&self, list: &mut Checklist) {
        let stated = self.tier == Tier::Low || self.record.liveness.is_some();
        let fix =
            "Set `liveness` on the application to continuous, scheduled, sporadic or on_demand.";
        list.require("liveness", UNMET, stated, "A liveness decision, from medium up", fix);
    }

    /// Adds the requirements of one move.
    pub fn require_step(&self, list: &mut Checklist, from: Stage, to: Stage) {
        match (from, to) {
            (Stage::Proposed, Stage::Approved) => {
                let fix = "Freeze the draft by requesting a deployment with a new version.";
                list.require(
                    "contract",
                    UNMET,
                    self.released,
                    "A release of the current configuration",
                    fix,
                );
                self.require_for_approval(list);
                if self.record.is_eu_high_risk() {
                    attestation::require(
                        list,
                        UNMET,
                        AttestationKind::ImpactAssessment,
                        self.attestations,
                        self.now,
                    );
                }
            }
            (Stage::Approved, Stage::Active) => {
                list.require(
                    "approver",
                    UNMET,
                    self.approved,
                    "An approved deployment",
                    "Have a deployment approved.",
                );
                self.require_for_activation(list);
            }
            (Stage::Active, Stage::Active) => {
                let fix =
                    format!("The draft widens {}. Deploy it and have it approved.", self.widened);
                list.require(
                    "no_unapproved_widening",
                    UNMET,
                    self.widened.is_empty(),
                    "No unapproved widening",
                    fix,
                );
            }
            (Stage::Active, Stage::Deprecated) => {
                let fix = "Name a `successor`, or give \"none\".";
                list.require(
                    "successor",
                    UNMET,
                    self.successor_stated,
                    "A successor, or a statement that there is none",
                    fix,
                );
            }
            (Stage::Deprecated, Stage::Retired) => self.require_quiet(list),
            _ => {}
        }
        if self.record.is_eu_high_risk() {
            let fix = "Name a person as `approver`: a high-risk system under the EU AI Act needs one for every move.";
            list.require(
                "human_approver",
                UNMET,
                self.human_approver,
                "A named human approver",
                fix,
            );
        }
    }

    /// Retirement from any stage, which only an application that never ran may reach directly.
    pub fn require_retirement(&self, list: &mut Checklist, from: Stage) {
        let in_order = from == Stage::Deprecated || self.last_call.is_none();
        let fix = "Deprecate it first, naming its `successor` or \"none\".";
        list.require("deprecated", UNMET, in_order, "Deprecated, unless it never ran", fix);
        self.require_step(list, Stage::Deprecated, Stage::Retired);
    }

    fn require_quiet(&self, list: &mut Checklist) {
        let quiet_at = self
            .last_call
            .map(|last| last + days(self.quiet_period_days))
            .filter(|&end| self.now < end);
        let fix = format!(
            "Stop its callers, and wait until {:.0}. To stop it now, suspend it.",
            quiet_at.unwrap_or(self.now)
        );
        let description = format!("No runs in a quiet period of {} days", self.quiet_period_days);
        list.require("quiet_period", UNMET, quiet_at.is_none(), description, fix);
    }
}
