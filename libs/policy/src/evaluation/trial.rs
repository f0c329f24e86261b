//! What happened when a case was sent to a release.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Assertion, Case};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Side {
    Candidate,
    /// The release that is active.
    Baseline,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ModelReply)]
pub struct Reply {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ModelToolCall)]
pub struct ToolCall {
    pub name: String,
    pub arguments: Value,
}

/// The outcome of one assertion.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = AssertionCheck)]
pub struct Check {
    pub passed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Trial {
    pub reply: Reply,
    /// In the order of the case's assertions. It is short while a judge has yet to answer.
    pub checks: Vec<Check>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// With the judge's.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// At the upstreams' prices, where they have any.
    pub usd: f64,
}

impl Trial {
    /// The first assertion that has yet to be checked.
    pub fn awaits<'a>(&self, case: &'a Case) -> Option<&'a Assertion> {
        case.assert.get(self.checks.len()).filter(|_| self.error.is_none())
    }

    /// Checks assertions, up to the next that needs a judge.
    pub fn grade(&mut self, case: &Case) {
        while let Some(assertion) = self.awaits(case) {
            match assertion.check(&self.reply) {
                Ok(Some(check)) => self.checks.push(check),
                Ok(None) => return,
                Err(error) => self.error = Some(error),
            }
        }
    }

    /// Whether every assertion passed, or every one in a dimension. There is no answer for a trial
    /// that was not graded, or a dimension that the case does not test.
    pub fn passed(&self, case: &Case, dimension: Option<&str>) -> Option<bool> {
        if self.error.is_some() || self.checks.len() != case.assert.len() {
            return None;
        }
        (case.assert.iter().zip(&self.checks))
            .filter(|(assertion, _)| dimension.is_none_or(|name| assertion.dimension == name))
            .map(|(_, check)| check.passed)
            .reduce(|all, one| all && one)
    }
}

/// One case's trials, in the order that they ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Trials {
    pub candidate: Vec<Trial>,
    pub baseline: Vec<Trial>,
}

impl Trials {
    pub fn all(&self) -> impl Iterator<Item = &Trial> {
        self.candidate.iter().chain(&self.baseline)
    }
}

impl std::ops::Index<Side> for Trials {
    type Output = Vec<Trial>;

    fn index(&self, side: Side) -> &Vec<Trial> {
        match side {
            Side::Candidate => &self.candidate,
            Side::Baseline => &self.baseline,
        }
    }
}

impl std::ops::IndexMut<Side> for Trials {
    fn index_mut(&mut self, side: Side) -> &mut Vec<Trial> {
        match side {
            Side::Candidate => &mut self.candidate,
            Side::Baseline => &mut self.baseline,
        }
    }
}
