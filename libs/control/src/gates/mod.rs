//! Suites, the gates that run them, and the queue of work for `remit worker`.

mod gate;
mod identities;
pub mod jobs;
mod versions;

pub use gate::{Gate, Outcome, Progress, Subject, Usage, cancel, start, state, suites_changed};
pub use versions::{SuiteChange, SuiteSummary, apply_suite_change};
