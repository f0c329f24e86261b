//! An allowed call, and its reply, are untouched.

use http::{Method, StatusCode};
use remit_tests::{Reply, SECRET, chat, mock::Mock};
use serde_json::json;

use super::{CHAT, Setup};

#[tokio::test]
async fn headers_and_bytes_arrive_as_sent_but_for_the_callers_identity() {
    let mock = Mock::model().await;
    let setup = Setup::start("anthropic", &mock.url).await;
    let body = "{ \"max_tokens\" : 1e1,\n\"x-later\":[null, 1.50, \"\\u00e9\\ud83d\"], \"model\":\"m\\u0031\" }";
    let request = (setup.agent.request(Method::POST, "/up/v1/messages?beta=true").body(body))
        .header("anthropic-beta", "aa,bb")
        .header("anthropic-beta", "cc")
        .header("anthropic-version", "2023-06-01")
        .header("idempotency-key", "i1")
        .header("x-api-key", &setup.app.key)
        .header("anthropic-workspace-id", "another")
        .header("cookie", "a=b")
        .header("connection", "x-private")
        .header("x-private", "1")
        .header("accept-encoding", "gzip");

    Reply::of(request).await.ok();

    let got = mock.last();
    assert_eq!(got.body, body);
    assert_eq!(got.headers.get_all("anthropic-beta").iter().collect::<Vec<_>>(), ["aa,bb", "cc"]);
    let sent = ["anthropic-version", "idempotency-key", "x-api-key", "accept-encoding"];
    assert_eq!(
        sent.map(|name| got.header(name)),
        ["2023-06-01", "i1", SECRET, "identity"].map(Some)
    );
    for name in ["authorization", "anthropic-workspace-id", "cookie", "x-private"] {
        assert_eq!(got.header(name), None, "{name}");
    }
}

#[tokio::test]
async fn an_upstreams_error_or_redirect_comes_back_as_it_is_after_one_try() {
    let (mock, elsewhere) = (Mock::model().await, Mock::model().await);
    let setup = Setup::start("openai", &mock.url).await;
    let headers = [("retry-after", "17"), ("retry-after-ms", "17000"), ("x-request-id", "r1")];
    let error = r#"{ "error": {"message": "Slow down"} }"#;

    for (tries, status) in [(1, 429), (2, 500), (3, 529)] {
        mock.reply_next((StatusCode::from_u16(status).unwrap(), headers, error));
        let reply = setup.agent.post(CHAT, chat("m1")).await;
        assert_eq!((reply.status, &*reply.text(), mock.count()), (status, error, tries));
        assert_eq!(headers.map(|(name, _)| (name, reply.header(name).unwrap())), headers);
    }

    mock.reply_next((StatusCode::TEMPORARY_REDIRECT, [("location", elsewhere.url.clone())]));
    assert_ne!(setup.agent.post(CHAT, chat("m1")).await.status, 200);
    assert_eq!(elsewhere.count(), 0);
}

#[tokio::test]
async fn a_query_arrives_as_sent_but_for_the_key() {
    let mock = Mock::model().await;
    let setup = Setup::start("openai", &mock.url).await;

    setup.agent.get("/up/v1/models?after=a%2Fb&t=1&t=2&empty=").await.ok();
    setup.agent.post(&format!("{CHAT}?api-version=v9"), chat("m1")).await.ok();
    let keyless = setup.sidecar.agent("");
    keyless.get(&format!("/up/v1/models?a=+&key={}&b", setup.app.key)).await.ok();

    let targets: Vec<_> = mock.received().iter().map(|got| got.uri.to_string()).collect();
    let expected = [
        "/v1/models?after=a%2Fb&t=1&t=2&empty=",
        "/v1/chat/completions?api-version=v9",
        "/v1/models?a=+&b",
    ];
    assert_eq!(targets, expected);
}

#[tokio::test]
async fn a_plain_tool_is_granted_by_method_and_path_and_ruled_by_its_arguments() {
    let mock = Mock::start(async |_| "done").await;
    let rule = json!({"tool": "up.POST /refunds", "when": "args.to == 'me'", "then": "deny"});
    let manifest = json!({"tools": ["up.GET /orders/*", "up.POST /refunds"], "rules": [rule]});
    let setup = Setup::with("http", &mock.url, manifest).await;
    let agent = &setup.agent;

    assert_eq!(agent.get("/up/orders/7?key=colour&t=1&t=2").await.text(), "done");
    assert_eq!(mock.last().uri, "/orders/7?key=colour&t=1&t=2");
    assert_eq!(mock.last().header("authorization").unwrap(), format!("Bearer {SECRET}"));
    agent.post("/up/refunds", json!({"to": "you"})).await.ok();

    agent.delete("/up/orders/7").await.refused(403, "application_tool_not_granted");
    agent.get("/up/orders").await.refused(403, "application_tool_not_granted");
    agent.post("/up/refunds", json!({"to": "me"})).await.refused(403, "rule_denied");
    agent.post("/up/refunds?to=me", json!({})).await.refused(403, "rule_denied");
    agent.post("/up/refunds?to=you&to=me", json!({})).await.refused(403, "rule_denied");
    agent.post("/up/refunds?to=me", json!({"to": "you"})).await.refused(400, "invalid_request");
    let unread = agent.request(Method::POST, "/up/refunds?to=you").body(r#"{"to":"me"}"#);
    Reply::of(unread).await.refused(403, "rule_denied");
    assert_eq!(mock.count(), 2);
}
