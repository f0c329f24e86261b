//! What admin does for single calls: shares of budgets, people's approvals, and explanations.

pub mod approvals;
pub mod explain;
pub mod inbox;
pub mod leases;
