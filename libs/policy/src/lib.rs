//! Remit's rules, with no I/O and no clock. Time and stored state arrive as arguments, so the
//! sidecar, admin and replay all reach the same answer.

pub mod approval;
pub mod call;
pub mod catalog;
pub mod decide;
pub mod digest;
pub mod evaluation;
pub mod evidence;
pub mod function;
pub mod glob;
pub mod governance;
pub mod ids;
pub mod instructions;
pub mod ledger;
pub mod limits;
pub mod link;
pub mod manifest;
pub mod pins;
pub mod refusal;
pub mod restore;
pub mod rules;
pub mod snapshot;
pub mod tier;
pub mod upstream;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
