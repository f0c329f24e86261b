//! The model APIs and plain HTTP tools.

mod clients;
mod connections;
mod fidelity;
mod grants;
mod one_reading;
mod providers;
mod streams;

use remit_tests::{Api, App, Remit, Sidecar};
use serde_json::{Value, json};

const CHAT: &str = "/up/v1/chat/completions";

/// One agent, and one upstream called `up`.
struct Setup {
    agent: Api,
    app: App,
    sidecar: Sidecar,
    remit: Remit,
}

impl Setup {
    /// The agent may use the model `m1`.
    async fn start(protocol: &str, url: &str) -> Self {
        Self::with(protocol, url, json!({"models": ["m1"]})).await
    }

    async fn with(protocol: &str, url: &str, manifest: Value) -> Self {
        let remit = Remit::start().await;
        remit.upstream("up", protocol, url).await;
        let sidecar = remit.sidecar().await;
        Self::on(remit, sidecar, manifest).await
    }

    async fn on(remit: Remit, sidecar: Sidecar, manifest: Value) -> Self {
        let app = remit.application("agent", manifest).await;
        Self { agent: sidecar.agent(&app.key), app, sidecar, remit }
    }

    /// The calls in the ledger, once there are at least this many.
    async fn calls(&self, at_least: usize) -> Vec<Value> {
        self.remit.calls(&self.app, at_least).await
    }
}

/// A call's input and output tokens, and whether they are estimates.
fn usage(call: &Value) -> (u64, u64, bool) {
    let count = |name| call[name].as_u64().unwrap_or(0);
    (count("input_tokens"), count("output_tokens"), call["estimated"] == true)
}
