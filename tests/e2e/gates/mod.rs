//! Suites, gates and the worker.

mod faults;
mod running;
mod suites;
mod time;

use axum::response::Response;
use remit_tests::{
    ENVIRONMENT, Process, Remit, Sidecar, eventually,
    mock::{Mock, Received, model_reply},
    text,
};
use serde_json::{Value, json};

const APP: &str = "/v1/applications/tutor";

/// The application `tutor`, at tier `medium`, whose active release tests the model `old`.
struct Lab {
    model: Mock,
    sidecar: Sidecar,
    key: String,
    remit: Remit,
}

impl Lab {
    /// `answer` gets the model's name and the last message.
    async fn start(answer: impl Fn(&str, &str) -> String + Send + Sync + 'static) -> Self {
        Self::with(Mock::start(move |request| std::future::ready(reply(&request, &answer))).await)
            .await
    }

    async fn with(model: Mock) -> Self {
        let remit = Remit::start().await;
        remit.upstream("openai", "openai", &model.url).await;
        let sidecar = remit.sidecar().await;
        let fields = json!({
            "tier": "medium", "models": ["old", "new"], "model": {"upstream": "openai", "name": "old"},
        });
        let key = remit.application("tutor", fields).await.key;
        Self { model, sidecar, key, remit }
    }

    fn worker(&self, flags: &[&str]) -> Process {
        self.remit.worker(&self.sidecar, flags)
    }

    async fn save(&self, name: &str, suite: Value) {
        let saved = self.remit.developer.put(&format!("{APP}/suites/{name}"), suite).await.ok();
        assert_eq!(saved["name"], name);
    }

    async fn edit(&self, fields: Value) {
        self.remit.developer.patch(APP, fields).await.ok();
    }

    /// Submits a release that tests the model `new`, and gives its change request's id.
    async fn submit(&self) -> String {
        self.edit(json!({"model": {"upstream": "openai", "name": "new"}})).await;
        self.submit_as("2").await
    }

    async fn submit_as(&self, version: &str) -> String {
        let body = json!({"version": version, "environment": ENVIRONMENT, "reason": "A test"});
        text(
            &self.remit.developer.post(&format!("{APP}/deployments"), body).await.ok()["approval_id"],
        )
    }

    async fn read(&self, path: &str) -> Value {
        self.remit.auditor.get(path).await.ok()
    }

    /// Admin may be between database connections.
    async fn gate_once(&self, request: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually("the gate gets there", async || {
            let reply = self.remit.auditor.get(&format!("/v1/change-requests/{request}")).await;
            Some(reply["gate"].clone()).filter(|gate| !gate.is_null() && holds(gate))
        })
        .await
    }

    async fn settled(&self, request: &str) -> Value {
        self.gate_once(request, |gate| gate["status"] != "pending").await
    }

    async fn approve(&self, request: &str) -> remit_tests::Reply {
        let decision = json!({"decision": "approve", "reason": "Fine"});
        self.remit.reviewer.post(&format!("/v1/approvals/{request}/decide"), decision).await
    }

    async fn withdraw(&self, request: &str) {
        let path = format!("/v1/change-requests/{request}/withdraw");
        self.remit.developer.post(&path, json!({"reason": "A test"})).await.ok();
    }
}

fn reply(request: &Received, answer: &impl Fn(&str, &str) -> String) -> Response {
    let model = text(&request.json()["model"]);
    model_reply(request, |question: &str| answer(&model, question))
}

/// Cases `q0`, `q1` and so on, each of which expects its own input back.
fn echoes(count: usize, mut fields: Value) -> Value {
    let case = |at| {
        let id = format!("q{at}");
        json!({"id": id, "input": id, "assert": [{"type": "equals", "value": id}]})
    };
    fields["cases"] = (0..count).map(case).collect();
    fields
}

fn at_least(score: u8) -> Value {
    json!({"criteria": [{"dimension": "accuracy", "min_score": score}]})
}

fn codes(gate: &Value) -> Vec<&str> {
    let failures = gate["failures"].as_array().unwrap();
    failures.iter().map(|failure| failure["code"].as_str().unwrap()).collect()
}
