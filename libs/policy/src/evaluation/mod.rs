//! Suites of test cases, how replies are graded, and when a gate passes.

mod assertion;
mod judge;
mod loosening;
mod noise;
mod suite;
mod target;
mod trial;
mod verdict;

pub use assertion::{Assertion, AssertionKind, DEFAULT_DIMENSION};
pub use judge::{judge_prompt, read_judgement};
pub use loosening::loosenings;
pub use suite::{
    Case, Criterion, Endpoint, MAX_CRITERIA, MAX_SUITES, Speaker, Suite, SuiteKind, Turn,
};
pub use target::Targets;
pub use trial::{Check, Reply, Side, ToolCall, Trial, Trials};
pub use verdict::{Failure, FailureCode, GateStatus, Run, Verdict, verdict};

#[cfg(test)]
mod tests;
