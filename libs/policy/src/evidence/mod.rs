//! What can be concluded from the ledger and the audit log.

pub mod checkpoint;
pub mod continuity;
pub mod explain;
pub mod export;
pub mod gaps;
pub mod learn;
pub mod replay;
pub mod runs;
pub mod sample;
