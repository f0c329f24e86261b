//! Changes made while an agent calls without pause. No call may be refused.

use std::cell::Cell;

use remit_tests::{
    CHAT, Scene,
    mock::{McpMock, tool},
    until,
};

use super::*;

/// Repeats `call` until `change` ends. Some calls pass before it starts, and after.
async fn under_traffic(call: impl AsyncFn(usize), change: impl AsyncFnOnce(&Traffic)) {
    let traffic = Traffic::default();
    let calling = async {
        loop {
            call(traffic.0.get()).await;
            traffic.0.set(traffic.0.get() + 1);
        }
    };
    tokio::select! {
        () = calling => {}
        () = async { traffic.flow().await; change(&traffic).await; traffic.flow().await } => {}
    }
}

#[derive(Default)]
struct Traffic(Cell<usize>);

impl Traffic {
    async fn flow(&self) {
        let enough = self.0.get() + 20;
        until("calls go on", async || self.0.get() >= enough).await;
    }
}

#[tokio::test]
async fn a_rolling_deploy_with_a_new_prompt_and_its_rollback_drop_no_call() {
    let function = |name: &str| json!({"type": "function", "function": {"name": name, "parameters": {"type": "object"}}});
    let release = |n: usize| json!({"instructions": format!("Prompt {n} for {{{{user}}}}."), "functions": [function(&format!("f{n}"))]});
    let scene =
        Scene::with(merged(json!({"tier": "medium", "models": ["gpt-*"]}), release(0))).await;
    let app = Subject::existing(&scene.remit, "billing");
    let say = async |n: usize| {
        let messages = json!([{"role": "system", "content": format!("Prompt {n} for Ana.")}]);
        scene.agent.post(CHAT, json!({"model": "gpt-4o", "messages": messages, "tools": [function(&format!("f{n}"))]})).await
    };
    assert_eq!(say(1).await.code(), Some("release_instructions_drifted"));
    let versions_running = Cell::new(1);
    let call = async |count: usize| drop(say(count % versions_running.get()).await.ok());
    under_traffic(call, async |traffic| {
        app.edit(release(1)).await.ok();
        app.deploy("2").await;
        versions_running.set(2);
        traffic.flow().await;
        app.roll_back(&scene.remit.governance, "1").await.ok();
    })
    .await;
}

#[tokio::test]
async fn an_mcp_upgrade_approved_ahead_drops_no_call() {
    let scene = Scene::with(json!({"tier": "medium", "tools": ["erp.*"]})).await;
    let (remit, app) = (&scene.remit, Subject::existing(&scene.remit, "billing"));
    let upgraded = || {
        [
            tool("read", "Reads an invoice or a credit note"),
            tool("wipe", "Deletes every invoice"),
            tool("pay", "Pays"),
        ]
    };
    let staging = McpMock::start(upgraded()).await;
    remit
        .admin
        .put("/v1/upstreams/erp", json!({"environment": "staging", "url": staging.url}))
        .await
        .ok();

    let call = async |_| drop(scene.agent.call_tool("erp", "read", json!({})).await.ok());
    under_traffic(call, async |traffic| {
        let plan =
            json!({"environment": "prod", "definitions_from": "staging", "reason": "ERP 2.0"});
        let request = remit.admin.post("/v1/upstreams/erp/changes", plan).await.ok();
        assert_eq!(each(&request["diff"]["changes"], "field"), ["pins.tool.erp.read"]);
        approve(&remit.reviewer, &request).await.ok();
        traffic.flow().await;
        scene.tools.set_tools(upgraded());
        let listed = scene.agent.mcp("erp", "tools/list", json!({})).await.ok();
        assert_eq!(listed["result"]["tools"], json!(upgraded()[..2]));
    })
    .await;
    scene.agent.call_tool("erp", "pay", json!({})).await.refused(200, "release_toolkit_drifted");
    assert_eq!(app.read().await["certification"], "certified");
}
