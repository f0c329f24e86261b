//! Sessions and tasks belong to the key that started them.

use std::time::Duration;

use http::StatusCode;
use remit_tests::until;
use serde_json::json;

use super::rig::*;

const GONE: &str = "session_not_found";

#[tokio::test]
async fn a_session_serves_only_its_key_and_ends_when_the_server_forgets_it() {
    let rig = Rig::start().await;
    let agent = rig.session("s1").await;
    let other = rig.other_agent().await.with_header(SESSION, "s1");
    other.post("/erp", call(1, "read")).await.refused(404, GONE);
    other.get("/erp").await.refused(404, GONE);
    other.delete("/erp").await.refused(404, GONE);
    assert_eq!(rig.forwarded().len(), 1);
    agent.post("/erp", call(1, "read")).await.ok();

    rig.reply_next(StatusCode::NOT_FOUND);
    let expired = agent.post("/erp", call(1, "read")).await;
    assert_eq!((expired.status, expired.code()), (404, None));
    let agent = rig.session("s2").await;
    agent.post("/erp", call(1, "read")).await.ok();
    assert_eq!(rig.forwarded().pop().unwrap().header(SESSION), Some("s2"));
    agent.delete("/erp").await.ok();
    agent.post("/erp", call(1, "read")).await.refused(404, GONE);
}

#[tokio::test]
async fn an_idle_session_is_forgotten_unless_it_has_a_stream_open() {
    let rig = Rig::with(json!({"tools": ["erp.read"]}), &["read"], &["--session-idle", "2"]).await;
    let listening = rig.session("open").await;
    let _feed = rig.stream_next();
    let _stream = listen(&listening, "/erp").await;
    let idle = rig.session("idle").await;
    until("the session is forgotten", async || {
        // Asking counts as use.
        tokio::time::sleep(Duration::from_secs(3)).await;
        idle.mcp("erp", "ping", json!({})).await.status == 404
    })
    .await;
    listening.mcp("erp", "ping", json!({})).await.ok();
}

#[tokio::test]
async fn a_task_serves_only_its_key() {
    let rig = Rig::start().await;
    let other = rig.other_agent().await;
    rig.result_next(json!({"task": {"taskId": "t1"}}));
    rig.agent.post("/erp", call(1, "read")).await.ok();
    rig.result_next(json!({"resultType": "task", "taskId": "t2"}));
    other.post("/erp", call(1, "read")).await.ok();
    for method in ["tasks/get", "tasks/result", "tasks/cancel", "tasks/update"] {
        rig.agent.mcp("erp", method, json!({"taskId": "t1"})).await.ok();
        other.mcp("erp", method, json!({"taskId": "t2"})).await.ok();
        let refusal = other.mcp("erp", method, json!({"taskId": "t1"})).await.refused(200, GONE);
        assert_eq!(refusal["error"]["code"], -32602);
    }
    let follow = json!({"notifications": {"taskIds": ["t2", "t1"]}});
    other.mcp("erp", "subscriptions/listen", follow).await.refused(200, GONE);
    rig.result_next(json!({"tasks": [{"taskId": "t1"}, {"taskId": "t2"}]}));
    let listed = other.mcp("erp", "tasks/list", json!({})).await.ok();
    assert_eq!(listed["result"]["tasks"], json!([{"taskId": "t2"}]));
}

#[tokio::test]
async fn the_2024_transport_posts_through_the_sidecar_and_hears_refusals_on_its_stream() {
    let rig = Rig::start().await;
    let feed = rig.stream_next();
    feed.send("event: endpoint\ndata: /inbox?session=theirs\n\n");
    let mut stream = listen(&rig.agent, "/erp").await;
    let opening = read_through(&mut stream, "\n\n").await;
    let inbox = opening.strip_prefix("event: endpoint\ndata: ").unwrap().trim();
    assert!(inbox.starts_with("/erp/") && !inbox.contains("theirs"), "{inbox}");

    rig.reply_next((StatusCode::ACCEPTED, "Accepted"));
    assert_eq!(rig.agent.post(inbox, call(1, "read")).await.status, 202);
    assert_eq!(rig.forwarded().pop().unwrap().uri, "/inbox?session=theirs");
    rig.agent.post(inbox, call(2, "wipe")).await.refused(202, NOT_GRANTED);
    assert!(read_through(&mut stream, NOT_GRANTED).await.contains(r#""id":2"#));
    rig.other_agent().await.post(inbox, call(1, "read")).await.refused(404, GONE);

    let hold = json!({"tool": "erp.read", "reason": "A test"});
    rig.remit.operator.post("/v1/holds", hold).await.ok();
    feed.event(&answer(1, json!({"content": ["late"]})));
    let stopped = read_through(&mut stream, "application_suspended").await;
    assert!(stopped.contains(r#""id":1"#) && !stopped.contains("late"), "{stopped}");

    drop(stream);
    let ended = async || rig.agent.post(inbox, call(1, "read")).await.status == 404;
    until("the session ends with its stream", ended).await;

    // The credential must not follow the server to another origin.
    let elsewhere = remit_tests::mock::Mock::start(async |_| StatusCode::ACCEPTED).await;
    rig.stream_next().send(format!("event: endpoint\ndata: {}/inbox\n\n", elsewhere.url));
    assert!(listen(&rig.agent, "/erp").await.text().await.is_err());
    assert_eq!(elsewhere.count(), 0);
}
