//! What can be concluded from the ledger and the audit log.

pub mod continuity;
pub mod learn;
pub mod replay;
pub mod runs;
pub mod sample;
