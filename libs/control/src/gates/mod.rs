//! Suites, the gates that run them, and the queue of work for `remit worker`.

pub mod execution;
mod gate;
mod identities;
pub mod jobs;
mod junit;
pub mod results;
pub mod schedule;
pub mod suites;
mod versions;

pub use gate::{Gate, Outcome, Progress, Subject, Usage, cancel, start, state, suites_changed};
pub use identities::{Identities, KEY_LIFETIME};
pub use versions::{SuiteChange, SuiteSummary, apply_suite_change};
