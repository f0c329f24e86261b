//! The link, the ledger, the audit log and replay.
