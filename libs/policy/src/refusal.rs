//! Why the sidecar did not carry a call.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The stable code in `x-remit-reason`, in error bodies and in the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[derive(Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString)]
#[derive(strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schema(as = RefusalCode)]
pub enum Code {
    InvalidKey,
    PolicyUnavailable,
    ApplicationSuspended,
    AgentCertificationLapsed,
    UpstreamNotFound,
    /// An MCP session or a task that this key did not create.
    SessionNotFound,
    /// A foreign `Host` or `Origin`, as a page in a browser would send.
    OriginNotAllowed,
    InvalidRequest,
    UnsupportedMediaType,
    RequestTooLarge,
    /// A route or method that no grant can open, because Remit could not govern what follows.
    RouteNotSupported,
    ApplicationToolNotGranted,
    ReleaseToolkitDrifted,
    ReleaseInstructionsDrifted,
    RuleDenied,
    ApprovalRequired,
    LimitExceeded,
    LedgerUnavailable,
    /// The memory for request bodies is taken.
    Overloaded,
    SecretMissing,
    UpstreamFailed,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: Code,
    /// The cause, and what to do about it. Never holds a secret.
    pub message: String,
    /// Seconds until the same call may pass.
    pub retry_after: Option<u32>,
    /// The approval that the call is waiting for.
    pub approval: Option<uuid::Uuid>,
}

impl Code {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { code: self, message: message.into(), retry_after: None, approval: None }
    }
}
