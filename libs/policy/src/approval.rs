//! A person's approval of one call.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    ids::ReleaseId,
    refusal::{Code, Refusal},
    snapshot::AgentId,
};

/// `POST` an [`ApprovalRequest`]. The [`ApprovalAnswer`] comes as soon as there is a decision, or
/// after `wait_seconds`.
pub const APPROVALS_PATH: &str = "/v1/link/approvals";
/// More than a person can review.
pub const MAX_ARGUMENT_BYTES: usize = 64 << 10;

/// Two requests are for the same call if their agent, release, tool and arguments are equal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApprovalRequest {
    pub agent: AgentId,
    pub release: ReleaseId,
    /// `upstream.tool`
    pub tool: String,
    /// Canonical JSON.
    pub arguments: String,
    /// The rule that asks, as a person reads it.
    pub rule: String,
    pub run: Option<String>,
    pub wait_seconds: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalAnswer {
    /// This request has used the approval up.
    Granted {
        id: Uuid,
    },
    Pending {
        id: Uuid,
    },
    Rejected {
        id: Uuid,
        reason: String,
    },
    /// The application has too many calls waiting for a person.
    TooMany,
}

impl ApprovalAnswer {
    /// The approval that lets the call pass, or what the agent is told.
    pub fn verdict(self, rule: &str) -> Result<Uuid, Refusal> {
        let needs = format!("Rule {rule} needs a person to approve this call");
        let (code, message, approval) = match self {
            Self::Granted { id } => return Ok(id),
            Self::Pending { id } => (
                Code::ApprovalRequired,
                format!("{needs}. Once approval {id} is given, send the identical call again."),
                Some(id),
            ),
            Self::Rejected { id, reason } => {
                (Code::RuleDenied, format!("{needs}, and it was rejected: {reason}"), Some(id))
            }
            Self::TooMany => (
                Code::ApprovalRequired,
                format!(
                    "{needs}, but too many of this application's calls are waiting for one already."
                ),
                None,
            ),
        };
        Err(Refusal { approval, ..code.because(message) })
    }
}
