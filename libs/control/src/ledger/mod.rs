//! Operations on ledger.
