//! Who may approve a change, and how many must.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    denial::{Checklist, Denial},
    roles::{Actor, Role},
};
use crate::{evaluation::GateStatus, tier::Tier};

/// How much of an identity's digest marks a name that single sign-on cannot give plain.
pub const FINGERPRINT_DIGITS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Quorum {
    #[serde(rename = "required_approvals")]
    pub approvals: u32,
    /// How many of them must come from the governance role.
    #[serde(rename = "required_governance_approvals")]
    pub governance_approvals: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Approval {
    pub approver: String,
    /// Through whose hands the approver's token had passed.
    pub issuers: Vec<String>,
    pub governance: bool,
    pub human: bool,
    pub reason: Option<String>,
    pub at: Timestamp,
}

impl Quorum {
    /// A recertification needs a second person at every tier.
    pub fn at_least_one(self) -> Self {
        Self { approvals: self.approvals.max(1), ..self }
    }

    /// Above `low`, governance approves a release that only observes.
    pub fn for_release(self, tier: Tier, observes: bool) -> Self {
        let governance = u32::from(observes && tier > Tier::Low);
        Self { governance_approvals: self.governance_approvals.max(governance), ..self }
    }

    /// What is still needed after these approvals.
    pub fn remaining(self, given: &[Approval]) -> Self {
        let governance = given.iter().filter(|approval| approval.governance).count();
        Self {
            approvals: self.approvals.saturating_sub(given.len() as u32),
            governance_approvals: self.governance_approvals.saturating_sub(governance as u32),
        }
    }

    pub fn is_met(self, given: &[Approval]) -> bool {
        self.remaining(given) == Self { approvals: 0, governance_approvals: 0 }
    }

    /// Whether an approval by this actor would count.
    pub fn admits(self, actor: &Actor, given: &[Approval]) -> Result<(), Denial> {
        if given.iter().any(|approval| same_person(&approval.approver, &actor.name)) {
            return Err(Denial::conflict(
                "already_approved",
                "You have approved this. It needs someone else.",
            ));
        }
        let same_hands = |one: &&Approval| {
            actor.could_be(&one.approver)
                || one.issuers.iter().any(|issuer| same_person(issuer, &actor.name))
        };
        if let Some(Approval { approver, .. }) = given.iter().find(same_hands) {
            let message = format!(
                "{approver} has approved this, and one of you issued the other's token. It needs someone else."
            );
            return Err(Denial::conflict("already_approved", message));
        }
        let left = self.remaining(given);
        let roles = if left.approvals > left.governance_approvals {
            Role::APPROVERS
        } else {
            &[Role::Governance]
        };
        actor.require_as("approver_role_required", roles)
    }
}

/// Whether two names are one person's. Single sign-on adds ` (fingerprint)` to a name that is taken,
/// most often by the principal that they had before.
pub(super) fn same_person(one: &str, other: &str) -> bool {
    let marks = |marked: &str, name: &str| {
        let mark =
            marked.strip_prefix(name).and_then(|rest| rest.strip_prefix(" (")?.strip_suffix(')'));
        mark.is_some_and(|mark| {
            mark.len() == FINGERPRINT_DIGITS && mark.bytes().all(|c| c.is_ascii_hexdigit())
        })
    };
    one == other || marks(one, other) || marks(other, one)
}

/// Four eyes: refuses the author, the editors, and any token that one of them issued.
pub fn independent(actor: &Actor, author: &str, editors: &[String]) -> Result<(), Denial> {
    let mut writers = editors.iter().map(String::as_str).chain([author]);
    let message = match writers.find(|writer| actor.could_be(writer)) {
        None => return Ok(()),
        Some(writer) if same_person(writer, &actor.name) => {
            "You wrote part of this change, so someone else must judge it.".into()
        }
        Some(writer) => format!(
            "Your token came through {writer}, who wrote part of this change. Someone else must judge it."
        ),
    };
    Err(Denial::forbidden("self_approval_refused", message))
}

/// `accepted` is an override, or a failure that only shows the candidate to be stricter.
pub fn require_gate(list: &mut Checklist, status: GateStatus, tier: Tier, accepted: bool) {
    let (code, satisfied, fix) = match status {
        GateStatus::Pending => ("release_gate_pending", false, "Wait for the gate to finish."),
        GateStatus::Passed => ("release_gate_failed", true, ""),
        GateStatus::Failed => (
            "release_gate_failed",
            accepted,
            "The gate failed. Fix the candidate and submit again, or ask governance for an override.",
        ),
        GateStatus::NotRun => (
            "release_gate_failed",
            accepted || tier < Tier::High,
            "No gate ran, and this tier needs one. Add a suite and submit again, or ask governance for an override.",
        ),
    };
    list.require("gate", code, satisfied, "The evaluation gate does not block it", fix);
}
