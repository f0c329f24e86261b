//! What can be concluded from the ledger and the audit log.

pub mod checkpoint;
pub mod continuity;
pub mod export;
pub mod learn;
pub mod replay;
pub mod runs;
pub mod sample;
