//! Why a step was refused, and what would let it through.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Invalid,
    Unauthenticated,
    Forbidden,
    NotFound,
    /// The request is sound, but the present state does not allow it.
    Conflict,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Denial {
    pub kind: Kind,
    pub code: &'static str,
    pub message: String,
    pub missing: Vec<Requirement>,
    /// Further members of the reply.
    pub facts: Map<String, Value>,
}

impl Denial {
    pub fn new(kind: Kind, code: &'static str, message: impl Into<String>) -> Self {
        Self { kind, code, message: message.into(), missing: Vec::new(), facts: Map::new() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Kind::Invalid, "invalid_request", message)
    }

    pub fn forbidden(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(Kind::Forbidden, code, message)
    }

    pub fn not_found(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(Kind::NotFound, code, message)
    }

    pub fn conflict(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(Kind::Conflict, code, message)
    }

    pub fn with(mut self, name: &str, fact: impl Serialize) -> Self {
        self.facts.insert(name.into(), serde_json::json!(fact));
        self
    }
}

/// One line of a checklist.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Requirement {
    pub id: String,
    pub description: String,
    pub satisfied: bool,
    /// The code that a step is refused with when this is its first unmet requirement.
    pub code: &'static str,
    /// What to do, while it is unmet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Checklist(pub Vec<Requirement>);

impl Checklist {
    pub fn require(
        &mut self,
        id: impl Into<String>,
        code: &'static str,
        satisfied: bool,
        description: impl Into<String>,
        fix: impl Into<String>,
    ) {
        let (id, description) = (id.into(), description.into());
        if self.0.iter().all(|other| other.id != id) {
            let fix = (!satisfied).then(|| fix.into());
            self.0.push(Requirement { id, description, satisfied, code, fix });
        }
    }

    pub fn is_satisfied(&self) -> bool {
        self.0.iter().all(|requirement| requirement.satisfied)
    }

    /// Refuses with every unmet requirement at once.
    pub fn check(&self) -> Result<(), Denial> {
        let missing: Vec<_> = self.0.iter().filter(|one| !one.satisfied).cloned().collect();
        let Some(first) = missing.first() else { return Ok(()) };
        let fixes: Vec<_> = missing.iter().filter_map(|one| one.fix.as_deref()).collect();
        let denial = Denial::conflict(first.code, fixes.join(" "));
        Err(Denial { missing, ..denial })
    }
}

/// Who did something, when and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Stamp {
    pub by: String,
    pub at: jiff::Timestamp,
    pub reason: Option<String>,
}
