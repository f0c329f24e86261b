//! The record of calls: JSON Lines, sealed into the batches of a hash chain.
//!
//! A sidecar's spool, the body that it ships and the evidence that admin stores are the same bytes.

mod chain;
mod record;

pub use chain::*;
pub use record::*;
