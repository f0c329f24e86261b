//! MCP and A2A.

mod a2a;
mod calls;
mod clients;
mod drift;
mod lists;
mod rig;
mod sessions;
mod stdio;
