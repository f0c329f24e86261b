//! Requests and their replies, on streamable HTTP.

use std::io;

use axum::Json;
use futures_util::stream;
use http::StatusCode;
use remit_tests::{SECRET, eventually, within};
use serde_json::{Value, json};

use super::rig::*;

#[tokio::test]
async fn a_call_and_its_result_keep_their_bytes() {
    let rig = Rig::start().await;
    let sent = r#"{ "params":{"x-later":[null],"_meta":{"k":1.0},"name":"re\u0061d"}, "id":1,"method":"tools/call"}"#;
    let result = r#"{"result": {"x-later":[null],"_meta":{"k":1e3},"content":[],"tasks":[{"id":1}],"tools":["saw"]},"id":1 }"#;
    for (kind, body) in [
        ("application/json", result.to_owned()),
        ("text/event-stream", format!("data:{result}\r\r")),
    ] {
        rig.reply_next(([("content-type", kind)], body.clone()));
        assert_eq!(rig.agent.post_bytes("/erp", sent).await.text(), body);
        let got = rig.forwarded().pop().unwrap();
        assert_eq!((got.uri.path(), &got.body[..]), ("/mcp", sent.as_bytes()));
        assert_eq!(got.header("authorization").unwrap(), format!("Bearer {SECRET}"));
    }
    for method in ["initialized", "roots/list_changed"] {
        let sent = notification(method, json!({}));
        let reply = rig.agent.post("/erp", sent.clone()).await;
        assert_eq!((reply.status, reply.bytes.len()), (202, 0));
        assert_eq!(rig.forwarded().pop().unwrap().json(), sent);
    }
}

#[tokio::test]
async fn a_refusal_answers_under_the_requests_own_id_and_sends_nothing() {
    let rig = Rig::start().await;
    for id in [json!(7), json!("a-1"), json!(0), json!("0")] {
        let refusal =
            rig.agent.post("/erp", call(id.clone(), "wipe")).await.refused(200, NOT_GRANTED);
        assert_eq!(
            (&refusal["id"], &refusal["error"]["data"]["reason"]),
            (&id, &json!(NOT_GRANTED))
        );
    }
    let unanswerable = json!({"method": "tools/call", "params": {"name": "wipe"}});
    rig.agent.post("/erp", unanswerable).await.refused(403, NOT_GRANTED);
    for method in ["prompts/get", "resources/read", "resources/subscribe", "completion/complete"] {
        rig.agent
            .mcp("erp", method, json!({"name": "p", "uri": "x://a"}))
            .await
            .refused(200, NOT_GRANTED);
    }
    let unknown = rig.agent.mcp("erp", "skills/get", json!({})).await;
    assert_eq!(unknown.refused(200, "route_not_supported")["error"]["code"], -32601);
    rig.agent.post("/erp/admin", call(1, "read")).await.refused(200, "route_not_supported");
    let twice = r#"{"id":1,"method":"tools/call","params":{"name":"read","name":"wipe"}}"#;
    rig.agent.post_bytes("/erp", twice).await.refused(400, "invalid_request");
    let mismatch = rig.agent.with_header("mcp-name", "wipe").post("/erp", call(1, "read")).await;
    assert_eq!(mismatch.refused(400, "invalid_request")["error"]["code"], -32020);
    rig.sidecar.agent("rk_unknown").post("/erp", call(1, "read")).await.refused(401, "invalid_key");
    rig.remit.suspend(&rig.app).await;
    let stopped = rig.agent.post("/erp", call(9, "read")).await;
    assert_eq!(stopped.refused(200, "application_suspended")["id"], 9);
    assert_eq!(rig.forwarded().len(), 0);
}

#[tokio::test]
async fn a_reply_that_quotes_the_secret_does_not_show_it() {
    let rig = Rig::start().await;
    let error = json!({"id": 1, "error": {"message": format!("bad token {SECRET}")}});
    rig.reply_next(Json(error.clone()));
    rig.stream_next().event(&error);
    for _ in 0..2 {
        let reply = rig.agent.post("/erp", call(1, "read")).await;
        assert_eq!(reply["error"]["message"], format!("bad token {}", "*".repeat(SECRET.len())));
    }
}

#[tokio::test]
async fn a_batch_passes_only_if_all_of_it_does() {
    let rig = Rig::start().await;
    let refused = rig.agent.post("/erp", json!([call(1, "read"), call(2, "wipe")])).await;
    let errors = refused.refused(200, NOT_GRANTED);
    assert_eq!([&errors[0]["id"], &errors[1]["id"]], [1, 2]);
    assert_eq!(rig.forwarded().len(), 0);
    let recorded = rig.remit.calls(&rig.app, 1).await;
    assert!(recorded.len() == 1 && recorded[0].to_string().contains("wipe"), "{recorded:?}");

    let list = json!({"tools": [described("read"), described("wipe")]});
    rig.reply_next(Json(json!([answer(1, json!({"content": []})), answer(2, list)])));
    let batch = json!([call(1, "read"), request(2, "tools/list", json!({}))]);
    assert_eq!(names(&rig.agent.post("/erp", batch).await.ok()[1]), ["read"]);
}

#[tokio::test]
async fn ids_that_differ_only_in_type_are_different_calls() {
    let rig = Rig::start().await;
    let agent = rig.session("s1").await;
    let (number, string) = (rig.stream_next(), rig.stream_next());
    let numbered = agent.open("/erp", call(0, "read")).await;
    let named = agent.open("/erp", call("0", "read")).await;
    let cancel = notification("cancelled", json!({"requestId": 0}));
    assert_eq!(agent.post("/erp", cancel.clone()).await.status, 202);
    assert_eq!(rig.forwarded().pop().unwrap().json(), cancel);
    drop(numbered);
    number.closed().await;
    string.event(&answer("0", json!({})));
    drop(string);
    assert!(within("the answer", named.text()).await.unwrap().contains(r#""id":"0""#));
}

#[tokio::test]
async fn large_arguments_and_results_arrive_whole() {
    let rig = Rig::start().await;
    let text = "é".repeat(3 << 19);
    rig.result_next(json!({"content": [{"text": text}]}));
    let reply = rig.agent.call_tool("erp", "read", json!({"text": text})).await.ok();
    assert!(reply["result"]["content"][0]["text"] == text);
    assert!(rig.forwarded()[0].json()["params"]["arguments"]["text"] == text);
}

#[tokio::test]
async fn a_call_passes_up_to_the_size_limit_and_not_past_it() {
    const LIMIT: usize = 128 << 20;
    let rig = Rig::start().await;
    let start = r#"{"id":1,"method":"tools/call","params":{"name":"read","arguments":{"text":""#;
    let of_size = |size: usize| [start, &"a".repeat(size - start.len() - 4), r#""}}}"#].concat();
    let chunked = |text| reqwest::Body::wrap_stream(stream::iter([io::Result::Ok(text)]));
    for body in [of_size(LIMIT + 1).into(), chunked(of_size(LIMIT + 1))] {
        let refusal = rig.agent.post_bytes("/erp", body).await.refused(413, "request_too_large");
        assert!(refusal["error"]["message"].as_str().unwrap().contains("128 MiB"));
    }
    rig.result_next(json!({"content": []}));
    rig.agent.post_bytes("/erp", chunked(of_size(LIMIT))).await.ok();
    let sizes: Vec<_> = rig.forwarded().iter().map(|request| request.body.len()).collect();
    assert_eq!(sizes, [LIMIT]);
}

#[tokio::test]
async fn a_suspension_ends_an_open_call_with_an_error() {
    let rig = Rig::start().await;
    let feed = rig.stream_next();
    let mut stream = rig.agent.open("/erp", call("c", "read")).await;
    feed.send(": hb\n\ndata: {\"half");
    read_through(&mut stream, ": hb\n\n").await;
    rig.remit.suspend(&rig.app).await;
    let rest = within("the cut", stream.text()).await.unwrap();
    let error: Value =
        serde_json::from_str(rest.strip_prefix("event: message\ndata: ").unwrap()).unwrap();
    assert_eq!([&error["id"], &error["error"]["data"]["reason"]], ["c", "application_suspended"]);
    feed.closed().await;
}

#[tokio::test]
async fn sampling_needs_a_grant_and_the_server_is_told_so() {
    let rig = Rig::start().await;
    let agent = rig.session("s1").await;
    let feed = rig.stream_next();
    feed.event(&request(5, "sampling/createMessage", json!({"messages": []})));
    feed.event(&request(6, "elicitation/create", json!({})));
    let mut stream = agent.open("/erp", call(1, "read")).await;
    assert!(!read_through(&mut stream, "elicitation/create").await.contains("sampling"));
    let told = eventually("the server is answered", async || {
        rig.mock.received().into_iter().find(|request| request.json()["id"] == 5)
    });
    let told = told.await;
    assert_eq!(told.header(SESSION), Some("s1"));
    assert_eq!(told.json()["error"]["data"]["reason"], NOT_GRANTED);
    assert_eq!(agent.post("/erp", answer(6, json!({"action": "decline"}))).await.status, 202);
}

#[tokio::test]
async fn a_failing_server_is_a_502_and_the_ledger_tells_how_each_call_ended() {
    let rig = Rig::start().await;
    rig.agent.post("/erp", call(1, "read")).await.ok();
    rig.result_next(json!({"content": [], "isError": true}));
    rig.agent.post("/erp", call(1, "read")).await.ok();
    rig.reply_next((StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")], "{no"));
    let reply = rig.agent.post("/erp", call(1, "read")).await;
    assert_eq!((reply.status, reply.header("www-authenticate")), (401, None));
    rig.reply_next(([("content-encoding", "gzip")], "packed"));
    rig.agent.post("/erp", call(1, "read")).await.refused(502, "upstream_failed");
    let calls = rig.remit.calls(&rig.app, 4).await;
    let mut ends: Vec<_> = calls.iter().map(|call| call["end"].as_str().unwrap()).collect();
    ends.sort_unstable();
    assert_eq!(ends, ["completed", "errored", "errored", "upstream_failed"]);

    rig.mock.stop().await;
    let reply = rig.agent.post("/erp", call(3, "read")).await;
    assert_eq!(reply.refused(502, "upstream_failed")["id"], 3);
    rig.agent.post("/erp", call(1, "wipe")).await.refused(200, NOT_GRANTED);
}
