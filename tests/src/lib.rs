//! What end-to-end tests and the benchmark share: real servers, callers and mock upstreams.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod api;
mod browser;
pub mod mock;
mod process;
mod scene;
pub mod scripted;
mod server;
mod services;
mod stack;
mod visitor;
mod wait;

pub use api::{Api, CHAT, Reply, chat, text};
pub use browser::Browser;
pub use nix::sys::signal::Signal;
pub use process::{
    Finished, Process, build_dir, command, free_address, node, python, remit, run, tests_dir,
};
pub use scene::Scene;
pub use server::{Server, Sidecar};
pub use services::{Database, Redis};
pub use stack::{App, ENVIRONMENT, Remit, SECRET};
pub use visitor::Visitor;
pub use wait::{eventually, until, within};

/// What `main` does for the binary.
fn prepare() {
    #[expect(deprecated, reason = "pingora is built on ring")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
