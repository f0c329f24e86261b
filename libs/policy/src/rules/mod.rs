//! Conditions on a tool's arguments.

mod arguments;
mod condition;
mod strict;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::arguments::Arguments;
pub use self::condition::Condition;
use crate::{
    glob::Glob,
    refusal::{Code, Refusal},
};

const DEFAULT_WAIT_SECONDS: u32 = 45;
const MAX_WAIT_SECONDS: u32 = 3600;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// What refusals call it. Without one, they give its position and condition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Matches `upstream.tool`, as a grant does.
    pub tool: Glob,
    /// A CEL condition on `args`.
    #[schema(value_type = String)]
    pub when: Condition,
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

impl Rule {
    pub fn wait_seconds(&self) -> u32 {
        self.wait_seconds.unwrap_or(DEFAULT_WAIT_SECONDS)
    }

    /// How to tell a person which rule this is, given its index in the manifest.
    pub fn label(&self, index: usize) -> String {
        match &self.name {
            Some(name) => format!("{name} (`{}`)", self.when),
            None => format!("{} (`{}`)", index + 1, self.when),
        }
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        if self.wait_seconds() > MAX_WAIT_SECONDS {
            return Err(format!("wait_seconds: at most {MAX_WAIT_SECONDS}"));
        }
        self.when.compiled().map(drop).map_err(|error| format!("when: {error}"))
    }
}

/// Applies the rules on a tool, named as `upstream.tool`. One that denies, or that cannot be
/// evaluated, wins over any that asks for approval; otherwise this is the first that asks.
pub fn apply(
    rules: &[Rule],
    tool: &str,
    arguments: Option<&str>,
) -> Result<Option<usize>, Refusal> {
    let (mut parsed, mut needs_approval) = (None, None);
    for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| rule.tool.catches(tool)) {
        let arguments = parsed.get_or_insert_with(|| Arguments::parse(arguments));
        let why = match (rule.when.holds(arguments), rule.then) {
            (Ok(false), _) => continue,
            (Ok(true), Action::Approve) => {
                needs_approval.get_or_insert(index);
                continue;
            }
            (Ok(true), Action::Deny) => "Change the arguments".into(),
            (Err(cause), _) => format!("It cannot be evaluated ({cause}). Correct the arguments"),
        };
        return Err(Code::RuleDenied.because(format!(
            "Rule {} denies this call to {tool}. {why}, or deploy a release with another rule.",
            rule.label(index)
        )));
    }
    Ok(needs_approval)
}

#[cfg(test)]
mod tests;
