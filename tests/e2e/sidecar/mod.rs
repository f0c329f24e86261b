//! The sidecar's decisions, transport and behaviour under faults.

mod approvals;
mod calls;
mod crowds;
mod input;
mod limits;
mod outage;
mod partition;
mod shutdown;
mod spool;
mod stops;
mod transport;

use remit_tests::{Api, CHAT, Scene, chat, mock::Feed, within};
use reqwest::Response;
use serde_json::{Value, json};

/// A streamed chat whose first event has reached the agent.
async fn open_stream(scene: &Scene, agent: &Api) -> (Feed, Response) {
    let feed = scene.model.stream_next();
    feed.event(&json!({"choices": [{"delta": {"content": "Hel"}}]}));
    let mut request = chat("gpt-4o");
    (request["stream"], request["max_tokens"]) = (json!(true), json!(400));
    let mut response = agent.open(CHAT, request).await;
    assert_eq!(response.status(), 200);
    within("the first event", response.chunk()).await.unwrap().unwrap();
    (feed, response)
}

/// Asserts that Remit ended the stream with this code, and hung up on the upstream.
async fn assert_cut((feed, response): (Feed, Response), code: &str) {
    let rest = within("the stream ends", response.text()).await.unwrap();
    assert!(rest.contains(code) && !rest.contains("[DONE]"), "{rest}");
    within("the upstream is released", feed.closed()).await;
}

/// The ledger's totals, once they count this many calls.
async fn summary(scene: &Scene, calls: u64) -> Value {
    remit_tests::eventually("the ledger catches up", async || {
        let summary = scene.remit.auditor.get("/v1/calls/summary").await.ok();
        let counted = summary["allowed"].as_u64()? + summary["denied"].as_u64()?;
        (counted >= calls).then_some(summary)
    })
    .await
}

async fn with_killable_admin(fields: Value) -> Scene {
    Scene::on(remit_tests::Remit::start_process().await, fields).await
}

async fn stale_after(scene: &Scene, seconds: u32) {
    let policy = json!({"low_stale_after_seconds": seconds});
    scene.remit.admin.put("/v1/tier-policy", policy).await.ok();
}

fn kill_admin(scene: &mut Scene) {
    scene.remit.server.as_mut().unwrap().kill();
}

async fn restart_admin(scene: &mut Scene) {
    scene.remit.server.as_mut().unwrap().restart().await;
}

fn any_model() -> Value {
    json!({"models": ["*"]})
}
