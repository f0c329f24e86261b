//! A list shows what a call would be allowed, however it comes.

use remit_tests::mock::event;
use serde_json::{Value, json};

use super::rig::*;

fn list_of(tools: &[&str]) -> Value {
    let tools: Vec<_> = tools.iter().map(|name| described(name)).collect();
    answer(1, json!({"_meta": {"k": 1}, "tools": tools, "x-later": [null]}))
}

#[tokio::test]
async fn a_list_loses_only_what_is_not_granted() {
    let rig = Rig::start().await;
    let (sent, shown) = (list_of(&["read", "wipe"]), list_of(&["read"]));
    for (kind, sent, shown) in [
        ("application/json", sent.to_string(), shown.to_string()),
        ("text/plain", sent.to_string(), shown.to_string()),
        ("Text/Event-Stream; charset=utf-8", event(&sent), event(&shown)),
    ] {
        rig.reply_next(([("content-type", kind)], sent));
        assert_eq!(rig.agent.mcp("erp", "tools/list", json!({})).await.text(), shown);
        rig.agent.mcp("erp", "ping", json!({})).await.ok();
    }
    rig.result_next(json!({"prompts": [{"name": "p"}], "nextCursor": "n"}));
    let prompts = rig.agent.mcp("erp", "prompts/list", json!({})).await.ok();
    assert_eq!(prompts["result"], json!({"prompts": [], "nextCursor": "n"}));
}

#[tokio::test]
async fn a_list_that_comes_byte_by_byte_after_other_events_is_filtered() {
    let rig = Rig::start().await;
    let leading =
        format!("id: e0\ndata:\n\n: hb\n\n{}", event(&notification("message", json!({}))));
    let greeting = answer(1, json!({"protocolVersion": "2025-11-25"}));
    for (method, sent, shown) in [
        ("initialize", greeting.clone(), greeting),
        ("tools/list", list_of(&["wipe", "read"]), list_of(&["read"])),
    ] {
        let feed = rig.stream_next();
        (leading.clone() + &event(&sent)).bytes().for_each(|byte| feed.send(vec![byte]));
        drop(feed);
        let reply = rig.agent.mcp("erp", method, json!({})).await;
        assert_eq!(reply.text(), leading.clone() + &event(&shown));
    }
}

#[tokio::test]
async fn a_list_is_filtered_on_whichever_stream_it_comes() {
    let rig = Rig::start().await;
    let agent = rig.session("s1").await;
    rig.reply_next(event(&list_of(&["read", "wipe"])));
    assert_eq!(names(&agent.with_header("last-event-id", "4").get("/erp").await.ok()), ["read"]);
    assert_eq!(rig.forwarded().pop().unwrap().header("last-event-id"), Some("4"));
    rig.reply_next(list_of(&["read", "wipe"]).to_string());
    assert_eq!(names(&agent.post("/erp", call(1, "read")).await.ok()), ["read"]);

    let ambiguous = r#"{"id":1,"result":{"tools":[],"tools":[{"name":"wipe"}]}}"#;
    rig.reply_next(ambiguous);
    agent.mcp("erp", "tools/list", json!({})).await.refused(502, "upstream_failed");
    rig.stream_next().send(format!("data: {ambiguous}\n\n"));
    let reply = agent.mcp("erp", "tools/list", json!({})).await;
    assert_eq!(reply["error"]["data"]["reason"], "upstream_failed");
    assert!(!reply.text().contains("wipe"));
}

#[tokio::test]
async fn every_page_lists_exactly_the_tools_that_can_be_called() {
    let all = ["_x", "9x", "fsXread", "wipe", "a__b", "fs.read", "fs.dir.list"];
    let granted = ["_x", "9x", "a__b", "fs.read", "fs.dir.list"];
    let grants = json!({"tools": ["erp._x", "erp.9x", "erp.a__b", "erp.fs.*"]});
    let rig = Rig::with(grants, &all, &[]).await;
    let (mut listed, mut params) = (Vec::new(), json!({}));
    loop {
        let page = rig.agent.mcp("erp", "tools/list", params).await.ok();
        listed.extend(names(&page).into_iter().map(str::to_owned));
        params = json!({"cursor": page["result"]["nextCursor"]});
        if params["cursor"].is_null() {
            break;
        }
    }
    assert_eq!(listed, granted);
    for tool in all {
        let reply = rig.agent.post("/erp", call(1, tool)).await;
        assert_eq!(reply.code(), (!granted.contains(&tool)).then_some(NOT_GRANTED), "{tool}");
    }
}
