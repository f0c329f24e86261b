//! The registry and its governance, through admin's API.

mod access;
mod applications;
mod attestations;
mod certification;
mod database;
mod holds;
mod inventory;
mod lifecycle;
mod principals;
mod races;
mod random;
mod releases;
mod reviews;
mod tier_policy;
mod traffic;
mod upstreams;

use jiff::SignedDuration;
use remit_tests::{Api, Remit, Reply, text};
use serde_json::{Value, json};

/// Nothing listens there, and no test that uses it makes a call.
const NOWHERE: &str = "http://127.0.0.1:9/v1";

fn days(count: i64) -> SignedDuration {
    SignedDuration::from_hours(24 * count)
}

/// One field of each item.
fn each(items: &Value, field: &str) -> Vec<Value> {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// A step on the change request that a reply names.
fn on_request(reply: &Value, step: &str) -> String {
    format!("/v1/change-requests/{}{step}", text(&reply["approval_id"]))
}

async fn decide(who: &Api, reply: &Value, decision: &str) -> Reply {
    let path = format!("/v1/approvals/{}/decide", text(&reply["approval_id"]));
    who.post(&path, json!({"decision": decision, "reason": "Read it"})).await
}

async fn approve(who: &Api, reply: &Value) -> Reply {
    decide(who, reply, "approve").await
}

async fn override_gate(who: &Api, reply: &Value) -> Reply {
    who.post(&on_request(reply, "/gate-override"), json!({"reason": "Tested by hand"})).await
}

/// An application that the developer owns, and the steps that tests take with it.
struct Subject<'a> {
    remit: &'a Remit,
    name: String,
    path: String,
}

impl<'a> Subject<'a> {
    async fn new(remit: &'a Remit, name: &str, fields: Value) -> Self {
        let body = json!({
            "name": name, "environments": ["prod", "dev"], "models": ["gpt-*"],
            "intended_use": "Answers questions about invoices", "liveness": "on_demand",
        });
        remit.developer.post("/v1/applications", merged(body, fields)).await.ok();
        Self::existing(remit, name)
    }

    fn existing(remit: &'a Remit, name: &str) -> Self {
        Self { remit, name: name.into(), path: format!("/v1/applications/{name}") }
    }

    fn at(&self, rest: &str) -> String {
        format!("{}/{rest}", self.path)
    }

    async fn read(&self) -> Value {
        self.remit.auditor.get(&self.path).await.ok()
    }

    async fn edit(&self, fields: Value) -> Reply {
        self.remit.developer.patch(&self.path, fields).await
    }

    async fn post(&self, rest: &str, body: Value) -> Reply {
        self.remit.developer.post(&self.at(rest), body).await
    }

    async fn submit(&self, version: &str) -> Reply {
        self.post("deployments", json!({"version": version, "environment": "prod"})).await
    }

    async fn activate(&self, deployment: &Value) -> Reply {
        self.post(&format!("deployments/{}/activate", text(&deployment["id"])), json!({})).await
    }

    /// Gives a request all that the default policy asks at any tier below `critical`.
    async fn pass(&self, request: &Value) {
        override_gate(&self.remit.governance, request).await;
        approve(&self.remit.governance, request).await.ok();
    }

    async fn deploy(&self, version: &str) -> Value {
        let deployment = self.submit(version).await.ok();
        if deployment["status"] == "pending" {
            self.pass(&deployment).await;
        }
        self.activate(&deployment).await.ok()
    }

    async fn roll_back(&self, who: &Api, version: &str) -> Reply {
        let body = json!({"environment": "prod", "reason": "A regression"});
        who.post(&self.at(&format!("releases/{version}/rollback")), body).await
    }

    async fn key(&self) -> String {
        text(&self.post("keys", json!({"name": "agent"})).await.ok()["api_key"])
    }

    async fn attest(&self, kind: &str, fields: Value) -> Reply {
        let body = json!({"kind": kind, "subject_type": "agent", "subject_id": self.name});
        self.remit.attester.post("/v1/attestations", merged(body, fields)).await
    }
}

/// The stored audit entries with this action, oldest first.
async fn audited(remit: &Remit, action: &str) -> Vec<Value> {
    let tx = remit.control.read(remit.project).await.unwrap();
    let sql = "SELECT entry FROM audit_entries WHERE action = $1 ORDER BY sequence";
    let rows = tx.query(sql, &[&action]).await.unwrap();
    rows.iter().map(|row| serde_json::from_slice(row.get(0)).unwrap()).collect()
}
