//! What auditors and approvers read: the audit log, and conclusions drawn from the ledger.

pub mod audit;
pub mod signing;
