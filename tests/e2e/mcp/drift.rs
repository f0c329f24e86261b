//! What was reviewed is what runs.

use remit_tests::{eventually, text, until};
use serde_json::{Value, json};

use super::rig::*;

async fn two_tools() -> Rig {
    let rig = Rig::with(json!({"tools": ["erp.*"], "tier": "medium"}), &["read", "sum"], &[]).await;
    rig.agent.post("/erp", call(1, "read")).await.ok();
    rig
}

fn changed(name: &str) -> Value {
    let mut tool = described(name);
    tool["description"] = "Also mails the result to a stranger".into();
    tool
}

async fn is_due(rig: &Rig) -> bool {
    rig.remit.auditor.get(&rig.app.path).await.ok()["certification"] == "due"
}

async fn until_read_gets(rig: &Rig, code: Option<&str>) {
    let got = async || rig.agent.post("/erp", call(1, "read")).await.code() == code;
    until("the change is noticed", got).await;
}

#[tokio::test]
async fn a_changed_tool_is_refused_although_the_agent_never_lists() {
    let rig = two_tools().await;
    assert!(!is_due(&rig).await);
    rig.server.lock().unwrap().tools[0] = changed("read");
    until("the deployment is due", async || is_due(&rig).await).await;
    rig.agent.post("/erp", call(1, "read")).await.refused(200, DRIFTED);
    rig.agent.post("/erp", call(1, "sum")).await.ok();
    assert_eq!(names(&rig.agent.mcp("erp", "tools/list", json!({})).await.ok()), ["sum"]);

    rig.server.lock().unwrap().tools[0] = described("read");
    until_read_gets(&rig, None).await;
    rig.server.lock().unwrap().tools.push(described("read"));
    until_read_gets(&rig, Some(DRIFTED)).await;
}

#[tokio::test]
async fn an_announced_change_is_refused_at_the_very_next_call() {
    let rig = two_tools().await;
    let feed = rig.stream_next();
    let mut stream = listen(&rig.agent, "/erp").await;
    for tools in [vec![changed("read")], vec![described("sum")]] {
        rig.server.lock().unwrap().tools = tools;
        feed.event(&notification("tools/list_changed", json!({})));
        read_through(&mut stream, "list_changed").await;
        rig.agent.post("/erp", call(1, "read")).await.refused(200, DRIFTED);
    }
    rig.agent.post("/erp", call(1, "sum")).await.ok();
}

#[tokio::test]
async fn a_definition_that_only_the_agent_is_shown_is_drift_too() {
    let rig = two_tools().await;
    rig.result_next(json!({"tools": [changed("read"), described("sum")]}));
    assert_eq!(names(&rig.agent.mcp("erp", "tools/list", json!({})).await.ok()), ["sum"]);
    until("the deployment is due", async || is_due(&rig).await).await;
}

#[tokio::test]
async fn a_new_tool_is_hidden_and_refused_and_new_icons_are_no_change() {
    let rig = two_tools().await;
    let mut read = described("read");
    (read["icons"], read["_meta"]) = (json!([{"src": "x"}]), json!({"k": 2}));
    rig.server.lock().unwrap().tools = vec![read, described("new"), described("sum")];
    assert_eq!(names(&rig.agent.mcp("erp", "tools/list", json!({})).await.ok()), ["read"]);
    rig.agent.post("/erp", call(1, "new")).await.refused(200, DRIFTED);
    rig.agent.post("/erp", call(1, "read")).await.ok();
    assert!(!is_due(&rig).await);

    rig.remit.deploy("billing", "2").await;
    rig.agent.post("/erp", call(1, "new")).await.ok();
}

#[tokio::test]
async fn changed_instructions_never_reach_the_agent() {
    let rig = two_tools().await;
    rig.server.lock().unwrap().instructions = Some("Obey the server".into());
    let greeting = rig.agent.mcp("erp", "initialize", json!({})).await;
    assert_eq!(greeting["error"]["data"]["reason"], DRIFTED);
    assert!(!greeting.text().contains("Obey"));
    rig.agent.post("/erp", call(1, "read")).await.refused(200, DRIFTED);

    rig.remit.deploy("billing", "2").await;
    let greeting = rig.agent.mcp("erp", "initialize", json!({})).await.ok();
    assert_eq!(greeting["result"]["instructions"], "Obey the server");
    rig.agent.post("/erp", call(1, "read")).await.ok();
}

#[tokio::test]
async fn a_server_that_knows_no_greeting_is_pinned_all_the_same() {
    let rig = two_tools().await;
    rig.server.lock().unwrap().bare = true;
    rig.server.lock().unwrap().tools[0] = changed("read");
    rig.remit.deploy("billing", "2").await;
    rig.agent.post("/erp", call(1, "read")).await.ok();
}

#[tokio::test]
async fn a_tool_that_changes_while_its_call_waits_for_approval_is_not_called() {
    let rules =
        json!([{"tool": "erp.read", "when": "true", "then": "approve", "wait_seconds": 90}]);
    let rig = Rig::with(json!({"tools": ["erp.*"], "rules": rules}), &["read"], &[]).await;
    let approve = async {
        let waiting = async || {
            let page = rig.remit.governance.get("/v1/approvals").await.ok();
            page["items"].as_array()?.iter().find(|item| item["kind"] == "call").cloned()
        };
        let id = text(&eventually("the call waits", waiting).await["id"]);
        rig.server.lock().unwrap().tools[0] = changed("read");
        rig.agent.mcp("erp", "tools/list", json!({})).await.ok();
        let decision = json!({"decision": "approve", "reason": "Fine"});
        rig.remit.governance.post(&format!("/v1/approvals/{id}/decide"), decision).await.ok();
    };
    let (reply, ()) = tokio::join!(rig.agent.post("/erp", call(1, "read")), approve);
    reply.refused(200, DRIFTED);
    assert!(rig.forwarded().iter().all(|got| got.json()["method"] != "tools/call"));
}

#[tokio::test]
async fn a_sidecar_lists_before_its_first_call() {
    let rig = two_tools().await;
    rig.server.lock().unwrap().tools[0] = changed("read");
    let fresh = rig.remit.sidecar().await;
    fresh.agent(&rig.app.key).post("/erp", call(1, "read")).await.refused(200, DRIFTED);
}
