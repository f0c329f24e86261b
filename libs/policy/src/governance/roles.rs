//! Who is acting, and what their roles let them do.

use serde::{Deserialize, Serialize};
use strum::VariantArray;
use utoipa::ToSchema;

use super::{ProjectId, denial::Denial};

/// Every principal may read, whatever its roles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString)]
#[derive(strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    /// Manages principals, upstreams and sidecars. Cannot approve.
    Admin,
    Developer,
    Reviewer,
    Governance,
    Operator,
    Attester,
    Auditor,
    /// Sets the tier policy, creates projects and reads all of them.
    PlatformAdmin,
}

impl Role {
    /// Those who register applications and deploy them.
    pub const AUTHORS: &[Self] = &[Self::Developer, Self::Admin];
    /// Those who may also work on one that exists: edit its draft, roll it back, have it recertified.
    pub const MAINTAINERS: &[Self] = &[Self::Developer, Self::Admin, Self::Governance];
    /// Those who place holds.
    pub const SUSPENDERS: &[Self] = &[Self::Operator, Self::Governance, Self::Admin];
    pub const APPROVERS: &[Self] = &[Self::Reviewer, Self::Governance];
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Actor {
    pub project: ProjectId,
    /// Unique in the project, and never reused.
    pub name: String,
    pub roles: Vec<Role>,
    pub human: bool,
    /// Everyone through whose hands the token in use has passed.
    #[serde(skip)]
    pub issuers: Vec<String>,
}

impl Actor {
    pub const SYSTEM: &str = "system";

    /// Remit itself, acting in a project.
    pub fn system(project: ProjectId) -> Self {
        let roles = Role::VARIANTS.to_vec();
        Self { project, name: Self::SYSTEM.into(), roles, human: false, issuers: Vec::new() }
    }

    pub fn is_system(&self) -> bool {
        self.name == Self::SYSTEM
    }

    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Refuses an actor who holds none of these roles.
    pub fn require(&self, any_of: &[Role]) -> Result<(), Denial> {
        self.require_as("forbidden", any_of)
    }

    pub fn require_as(&self, code: &'static str, any_of: &[Role]) -> Result<(), Denial> {
        if any_of.iter().any(|&role| self.has(role)) {
            return Ok(());
        }
        let roles: Vec<_> = any_of.iter().map(Role::to_string).collect();
        let message =
            format!("This needs the role {}, which {} lacks.", roles.join(" or "), self.name);
        Err(Denial::forbidden(code, message))
    }

    /// Whether this is `person`, or holds a token that `person` could have copied.
    pub fn could_be(&self, person: &str) -> bool {
        self.issuers.iter().chain([&self.name]).any(|name| super::review::same_person(name, person))
    }
}
