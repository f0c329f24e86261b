//! What auditors and approvers read: the audit log, and conclusions drawn from the ledger.

pub mod assurance;
pub mod audit;
pub mod drafts;
pub mod replay;
pub mod signing;
