//! Metrics, logs, traces and webhooks.

mod metrics;
mod traces;
mod webhooks;

use remit_tests::{Remit, Scene};
use serde_json::{Value, json};

async fn restart_sidecar_with(scene: &mut Scene, variables: &[(&str, &str)]) {
    scene.sidecar.command.envs(variables.iter().copied());
    scene.sidecar.restart().await;
}

/// Gives `billing` a suite that it passes, and submits its draft. Gives the change request's id.
async fn submit_with_gate(remit: &Remit) -> Value {
    let app = "/v1/applications/billing";
    let model = json!({"model": {"upstream": "openai", "name": "gpt-4o"}});
    remit.developer.patch(app, model).await.ok();
    let case =
        json!({"id": "q", "input": "hello", "assert": [{"type": "contains", "value": "hello"}]});
    let suite = json!({"cases": [case], "criteria": [{"dimension": "accuracy", "min_score": 100}]});
    remit.developer.put(&format!("{app}/suites/greets"), suite).await.ok();
    let deployment = json!({"version": "2", "environment": "prod", "reason": "A better model"});
    remit.developer.post(&format!("{app}/deployments"), deployment).await.ok()["approval_id"].take()
}

fn reviewed_agent() -> Value {
    json!({"tier": "medium", "models": ["gpt-*"], "tools": ["erp.read"]})
}
