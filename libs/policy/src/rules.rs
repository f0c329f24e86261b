//! Conditions on a tool's arguments.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::glob::Glob;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// What refusals call it. Without one, they give its position and condition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Matches `upstream.tool`, as a grant does.
    pub tool: Glob,
    /// A CEL condition on `args`.
    pub when: String,
    pub then: Action,
    /// How long a call waits for a person before it is refused. The default is 45.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = RuleAction)]
pub enum Action {
    Deny,
    Approve,
}
