//! One link in a project's audit chain. Its hash is the SHA-256 of its JSON, exactly as stored.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::ProjectId;
use crate::{digest::Digest, ids::ApplicationId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub project: ProjectId,
    /// Counts from 1, with no gaps.
    pub sequence: i64,
    pub at: Timestamp,
    /// A principal's name, or `system`.
    pub actor: String,
    pub action: String,
    pub outcome: Outcome,
    /// The id or name of what was acted on.
    pub subject: String,
    pub application_id: Option<ApplicationId>,
    /// The actor's reason, or a refusal's code.
    pub reason: Option<String>,
    pub detail: Value,
    /// The hash of the entry before, or zeros.
    pub previous: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schema(as = AuditOutcome)]
pub enum Outcome {
    Allow,
    Deny,
}
