//! One binary for all end-to-end tests, since linking dominates their build time.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod console;
mod deploy;
mod evidence;
mod gates;
mod governance;
mod mcp;
mod models;
mod sidecar;
mod signals;
mod stack;
