//! What passes, what does not, and what the ledger says of each.

use axum::http::StatusCode;
use remit_tests::{
    CHAT, SECRET, Scene, chat,
    mock::{INPUT_TOKENS, Mock, OUTPUT_TOKENS},
    until,
};
use serde_json::json;

use super::{any_model, open_stream, summary};

#[tokio::test]
async fn an_allowed_call_is_untouched_but_for_its_credential() {
    let scene = Scene::start().await;
    let body = "{ \"messages\" : [{\"role\":\"user\",\"content\":\"h\\u0069\"}],\n\"model\":\"gpt-4o\", \"n\": 1.0 }";
    let agent = scene.agent.with_header("x-remit-run", "r1").with_header("x-custom", "kept");
    agent.post_bytes(CHAT, body).await.ok();

    let received = scene.model.last();
    assert_eq!(
        (received.uri.path(), &received.body[..]),
        ("/v1/chat/completions", body.as_bytes())
    );
    assert_eq!(received.header("authorization"), Some(format!("Bearer {SECRET}").as_str()));
    assert_eq!((received.header("x-custom"), received.header("x-remit-run")), (Some("kept"), None));
    let call = &scene.remit.calls(&scene.app, 1).await[0];
    let seen = ["verdict", "resource", "release", "run", "end", "input_tokens", "output_tokens"]
        .map(|field| &call[field]);
    assert_eq!(
        json!(seen),
        json!(["allowed", "gpt-4o", "1", "r1", "completed", INPUT_TOKENS, OUTPUT_TOKENS])
    );
}

#[tokio::test]
async fn nothing_else_is_forwarded() {
    let scene = Scene::start().await;
    scene.agent.chat("llama").await.refused(403, "application_tool_not_granted");
    scene.sidecar.agent("remit_wrong").chat("gpt-4o").await.refused(401, "invalid_key");
    scene.sidecar.agent("").chat("gpt-4o").await.refused(401, "invalid_key");
    let unknown = scene.agent.post("/opnai/v1/chat/completions", chat("gpt-4o")).await;
    assert!(unknown.text().contains("opnai"));
    unknown.refused(404, "upstream_not_found");
    scene.remit.upstream("later", "openai", &scene.model.url).await;
    scene
        .agent
        .post("/later/v1/chat/completions", chat("gpt-4o"))
        .await
        .refused(409, "release_toolkit_drifted");

    assert_eq!(scene.model.count(), 0);
    assert_eq!(summary(&scene, 5).await["denied"], 5);
}

#[tokio::test]
async fn a_changed_upstream_is_refused_until_it_is_reviewed() {
    let scene = Scene::with(any_model()).await;
    let elsewhere = Mock::model().await;
    let moved = json!({"protocol": "openai", "url": elsewhere.url, "min_tier": "low", "accept_drift": true});
    scene.remit.admin.put("/v1/upstreams/openai", moved).await.ok();
    let refusal = scene.agent.chat("gpt-4o").await;
    assert_eq!(refusal.header("x-should-retry"), Some("false"));
    refusal.refused(409, "release_toolkit_drifted");
    assert_eq!(elsewhere.count(), 0);

    scene.remit.deploy("billing", "2").await;
    scene.agent.chat("gpt-4o").await.ok();
    assert_eq!((scene.model.count(), elsewhere.count()), (0, 1));
}

#[tokio::test]
async fn prompts_and_arguments_are_kept_only_on_request() {
    for keep in [false, true] {
        let record = json!({"prompts": keep, "arguments": keep});
        let scene =
            Scene::with(json!({"models": ["*"], "tools": ["erp.read"], "record": record})).await;
        let request =
            json!({"model": "m", "messages": [{"role": "user", "content": "a private question"}]});
        scene.agent.post(CHAT, request).await.ok();
        scene.agent.call_tool("erp", "read", json!({"id": "a private id"})).await.ok();
        scene.remit.calls(&scene.app, 2).await;

        let database = scene.remit.database.superuser().await;
        let batches = database.query("SELECT bytes FROM ledger_batches", &[]).await.unwrap();
        let stored =
            String::from_utf8(batches.iter().flat_map(|row| row.get::<_, Vec<u8>>(0)).collect())
                .unwrap();
        assert_eq!(
            [stored.contains("a private question"), stored.contains("a private id")],
            [keep; 2]
        );
    }
}

#[tokio::test]
async fn a_client_that_leaves_cancels_the_upstream() {
    let scene = Scene::with(any_model()).await;
    let (feed, response) = open_stream(&scene, &scene.agent).await;
    drop(response);
    remit_tests::within("the upstream is released", feed.closed()).await;
    let call = &scene.remit.calls(&scene.app, 1).await[0];
    assert_eq!((&call["end"], &call["estimated"]), (&json!("client_left"), &json!(true)));
}

#[tokio::test]
async fn a_redirect_is_not_passed_on_for_the_sdk_to_follow() {
    let scene = Scene::with(any_model()).await;
    scene.model.reply_next((StatusCode::TEMPORARY_REDIRECT, [("location", "/elsewhere")]));
    let reply = scene.agent.chat("gpt-4o").await;
    assert_eq!((reply.header("location"), scene.model.count()), (None, 1));
    reply.refused(502, "upstream_failed");
}

#[tokio::test]
async fn a_secret_comes_from_a_folder_and_rotates_without_a_restart() {
    let scene = Scene::with(any_model()).await;
    let secrets = scene.remit.dir.path();
    let upstream = json!({"protocol": "openai", "url": scene.model.url, "min_tier": "low", "credential": {"secret": "filed"}});
    scene.remit.admin.put("/v1/upstreams/other", upstream).await.ok();
    scene.remit.deploy("billing", "2").await;
    let sidecar =
        scene.remit.sidecar_with(&["--secrets-dir", secrets.to_str().unwrap()], &[]).await;
    let call =
        async || sidecar.agent(&scene.app.key).post("/other/v1/chat/completions", chat("m")).await;

    let missing = call().await;
    assert!(missing.text().contains("REMIT_SECRET_FILED"), "{missing:?}");
    missing.refused(502, "secret_missing");
    assert_eq!(scene.model.count(), 0);
    for secret in ["first-secret", "second-secret"] {
        std::fs::write(secrets.join("filed"), format!("{secret}\n")).unwrap();
        until("the secret is used", async || {
            call().await.ok();
            scene.model.last().header("authorization") == Some(&format!("Bearer {secret}"))
        })
        .await;
    }
}

#[tokio::test]
async fn no_secret_reaches_a_reply_a_log_or_the_ledger() {
    let remit = remit_tests::Remit::start().await;
    let mock = remit_tests::mock::RawMock::start().await;
    for (name, credential) in [
        ("query", json!({"secret": "Q", "query": "token"})),
        ("header", json!({"secret": "H", "header": "x-token"})),
    ] {
        let upstream = json!({"protocol": "http", "url": mock.url, "min_tier": "low", "credential": credential});
        remit.admin.put(&format!("/v1/upstreams/{name}"), upstream).await.ok();
    }
    let variables =
        [("REMIT_SECRET_Q", "DUMMY-Q"), ("REMIT_SECRET_H", "DUMMY-H"), ("REMIT_LOG", "trace")];
    let sidecar = remit.sidecar_with(&["--upstream-timeout", "1"], &variables).await;
    let app =
        remit.application("billing", json!({"tools": ["*"], "record": {"arguments": true}})).await;

    let mut seen = String::new();
    for name in ["query", "header"] {
        for behaviour in ["hang up", "stall", "quote the request"] {
            let upstream = async {
                let (mut socket, request) = mock.accept().await;
                let request = String::from_utf8(request).unwrap();
                assert!(
                    request.contains("DUMMY-")
                        && !request.contains(&app.key)
                        && !request.contains("token=mine"),
                    "{request}"
                );
                if behaviour == "quote the request" {
                    let (first, length) = (request.lines().next().unwrap(), request.len());
                    let reply = format!(
                        "HTTP/1.1 404 Not Found\r\nx-was: {first}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{request}"
                    );
                    tokio::io::AsyncWriteExt::write_all(&mut socket, reply.as_bytes())
                        .await
                        .unwrap();
                }
                (behaviour == "stall").then_some(socket)
            };
            let shadow = if name == "query" { "&token=mine" } else { "" };
            let (keyless, path) =
                (sidecar.agent(""), format!("/{name}/things?key={}{shadow}", app.key));
            let (reply, _stalled) = tokio::join!(keyless.get(&path), upstream);
            assert_eq!(reply.status, if behaviour == "quote the request" { 404 } else { 502 });
            seen += &format!("{:?}{}", reply.headers, reply.text());
        }
    }
    seen += &json!(remit.calls(&app, 6).await).to_string();
    seen += &remit.auditor.get("/v1/audit").await.text();
    seen += &sidecar.log();
    for secret in ["DUMMY-Q", "DUMMY-H", &app.key, &remit.sidecar_token] {
        assert!(!seen.contains(secret), "{secret} leaked");
    }
}

#[tokio::test]
async fn a_tools_reply_has_the_secret_masked_wherever_it_is_cut() {
    let scene = Scene::with(any_model()).await;
    scene.remit.upstream("bank", "http", &scene.model.url).await;
    let app = scene.remit.application("payer", json!({"tools": ["bank.*"]})).await;
    let body = format!("next: /items?token={SECRET}&s");
    let masked = body.replace(SECRET, &"*".repeat(SECRET.len()));
    for cut in 1..body.len() {
        let pieces = remit_tests::mock::event_stream(vec![body[..cut].into(), body[cut..].into()]);
        scene.model.reply_next(([("link", body.clone())], pieces));
        let reply = scene.sidecar.agent(&app.key).get("/bank/items").await;
        assert_eq!((reply.text(), reply.header("link")), (masked.clone(), Some(masked.as_str())));
    }
}
