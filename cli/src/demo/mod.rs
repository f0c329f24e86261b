//! `remit demo`: the real stack governs a sample agent. It prints what the servers answered, and
//! fails if that is not what it should be.

mod samples;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use remit_policy::refusal::Code;
use samples::Samples;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    client::{Client, http_client},
    dev::{Session, stack},
    output::{cell, line},
};

const APP: &str = "/v1/applications/invoice-assistant";

pub async fn run(stop: CancellationToken) -> Result<()> {
    line("Starting Remit in a temporary folder: PostgreSQL, admin, a worker and a sidecar.")?;
    line("The model endpoint and the MCP server are samples. All else is the real thing.")?;
    let (dir, any_port) = (TempDir::with_prefix("remit-demo-")?, ([127, 0, 0, 1], 0).into());
    stack::run(dir.path(), any_port, any_port, stop, tour).await?;
    dir.close()?;
    line("\nCleaned up. To govern an agent of your own, start with `remit dev`.")
}

async fn tour(session: &Session) -> Result<()> {
    let samples = Samples::start().await?;
    line("\n1. A developer asks to release invoice-assistant, and a reviewer approves")?;
    let mut agent =
        Agent { url: &session.proxy_url, key: release(session, &samples).await?, calls: 0 };

    line("\n2. Calls within the release pass")?;
    agent.chat("sample-small", None).await?;
    agent.tool("lookup", None).await?;

    line("\n3. Calls that were not granted are refused")?;
    agent.chat("sample-large", Some(Code::ApplicationToolNotGranted)).await?;
    agent.tool("refund", Some(Code::ApplicationToolNotGranted)).await?;

    line("\n4. The sample MCP server changes a tool after its approval")?;
    line(format_args!("   was: {}\n   now: {}", samples::APPROVED, samples::CHANGED))?;
    samples.change_tool();
    let (_, _, listing) = agent.mcp("tools/list", json!({})).await?;
    line(format_args!("   tools that the agent now sees: {}", listing["result"]["tools"]))?;
    agent.tool("lookup", Some(Code::ReleaseToolkitDrifted)).await?;

    line("\n5. An operator suspends the agent")?;
    let hold = json!({"status": "suspended", "reason": "Its tool server changed"});
    let hold: Value = client(session, "operator")?.post(&format!("{APP}/status"), hold).await?;
    let sidecars = &hold["sidecars"];
    line(format_args!(
        "   sidecars: {} acknowledged, {} pending",
        sidecars["acknowledged"], sidecars["pending"]
    ))?;
    agent.chat("sample-small", Some(Code::ApplicationSuspended)).await?;

    line("\n6. The ledger holds every call, the listing too")?;
    let auditor = client(session, "auditor")?;
    let ledger = timeout(Duration::from_secs(60), summary(&auditor, agent.calls));
    let ledger = ledger.await.context("the ledger is missing calls")??;
    line(format_args!(
        "   {} allowed, {} denied; {} tokens in, {} out",
        ledger["allowed"], ledger["denied"], ledger["input_tokens"], ledger["output_tokens"]
    ))
}

fn client(session: &Session, role: &str) -> Result<Client> {
    Client::new(session.admin_url.parse()?, session.token(role)?.into())
}

/// Takes the application from nothing to active, and gives its key.
async fn release(session: &Session, samples: &Samples) -> Result<String> {
    let (admin, developer) = (client(session, "admin")?, client(session, "developer")?);
    for (name, protocol, path) in [("sample-model", "openai", "v1"), ("sample-erp", "mcp", "mcp")] {
        let upstream = json!({"protocol": protocol, "url": format!("{}/{path}", samples.url)});
        admin.put::<Value>(&format!("/v1/upstreams/{name}"), upstream).await?;
    }
    let application = json!({
        "name": "invoice-assistant", "kind": "assistant", "environments": ["prod"],
        "intended_use": "Answers questions about invoices", "liveness": "on_demand",
        "models": ["sample-small"], "tools": ["sample-erp.lookup"],
    });
    let created: Value = developer.post("/v1/applications", application).await?;
    line(format_args!(
        "   models: {}; tools: {}",
        cell(&created["models"]),
        cell(&created["tools"])
    ))?;

    let request = json!({"version": "1.0", "environment": "prod", "reason": "First release"});
    let deployment: Value = developer.post(&format!("{APP}/deployments"), request).await?;
    let decide = format!("/v1/approvals/{}/decide", cell(&deployment["approval_id"]));
    let decision = json!({"decision": "approve", "reason": "It only reads"});
    client(session, "reviewer")?.post::<Value>(&decide, decision).await?;
    let activate = format!("{APP}/deployments/{}/activate", cell(&deployment["id"]));
    let active: Value = developer.post(&activate, json!({})).await?;
    line(format_args!(
        "   release 1.0: {}, then {}",
        cell(&deployment["status"]),
        cell(&active["status"])
    ))?;

    let key = json!({"name": "demo", "environment": "prod"});
    Ok(cell(&developer.post::<Value>(&format!("{APP}/keys"), key).await?["api_key"]))
}

async fn summary(auditor: &Client, calls: u64) -> Result<Value> {
    loop {
        let summary: Value = auditor.get("/v1/calls/summary").await?;
        if ["allowed", "denied"].iter().filter_map(|count| summary[count].as_u64()).sum::<u64>()
            >= calls
        {
            return Ok(summary);
        }
        sleep(Duration::from_millis(50)).await;
    }
}

struct Agent<'a> {
    url: &'a str,
    key: String,
    calls: u64,
}

/// The HTTP status, the refusal's code, and the body.
type Answer = (u16, Option<Code>, Value);

impl Agent<'_> {
    async fn chat(&mut self, model: &str, expected: Option<Code>) -> Result<()> {
        let body = json!({"model": model, "messages": [{"role": "user", "content": "Hello"}]});
        let answer = self.post("sample-model/chat/completions", body).await?;
        self.report(&format!("model {model}"), answer, "/choices/0/message/content", expected)
    }

    async fn tool(&mut self, name: &str, expected: Option<Code>) -> Result<()> {
        let answer =
            self.mcp("tools/call", json!({"name": name, "arguments": {"id": "42"}})).await?;
        self.report(&format!("tool sample-erp.{name}"), answer, "/result/content/0/text", expected)
    }

    async fn mcp(&mut self, method: &str, params: Value) -> Result<Answer> {
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        self.post("sample-erp", message).await
    }

    async fn post(&mut self, path: &str, body: Value) -> Result<Answer> {
        self.calls += 1;
        let request = http_client(&self.url.parse()?)?.post(format!("{}/{path}", self.url));
        let request =
            request.bearer_auth(&self.key).header("accept", "application/json, text/event-stream");
        let reply = request.json(&body).send().await?;
        let code =
            reply.headers().get("x-remit-reason").and_then(|code| code.to_str().ok()?.parse().ok());
        Ok((reply.status().as_u16(), code, reply.json().await?))
    }

    fn report(
        &self,
        call: &str,
        (status, code, body): Answer,
        text_at: &str,
        expected: Option<Code>,
    ) -> Result<()> {
        let verdict = match code {
            None => format!("{status} allowed"),
            // MCP refuses inside a 200, so that the client stays connected.
            Some(code) if status == 200 => format!("JSON-RPC error {code}"),
            Some(code) => format!("{status} {code}"),
        };
        let said = body.pointer(text_at).unwrap_or(&body["error"]["message"]);
        line(format_args!("   {call:<24} {verdict}\n   {:<24} {}", "", cell(said)))?;
        ensure!(
            code == expected && (code.is_some() || status == 200),
            "that should not have happened"
        );
        Ok(())
    }
}
