//! The sidecar that checks and forwards every call.
//!
//! A call flows one way: `listener` → `front` → its protocol (`models`, `mcp`, `a2a`) → `caller`,
//! which decides and records it → `ticket`, which sends it → `relay`, which passes the reply back.

mod a2a;
mod admin;
mod approvals;
mod args;
mod budgets;
mod caller;
mod catalogs;
mod clock;
mod front;
mod hosts;
mod intake;
mod link;
mod listener;
mod mcp;
mod metrics;
mod models;
mod open;
mod processes;
mod relay;
mod server;
mod sidecar;
mod spool;
mod state;
mod ticket;
mod tls;
mod traces;
mod upstream;

pub use args::Args;
use remit_host::watched;
pub use server::run;
use sidecar::Sidecar;
