//! What a gate sends, and what it makes of the replies.

use std::time::{Duration, Instant};

use axum::{Json, http::StatusCode, response::IntoResponse};
use remit_tests::{
    Api,
    mock::{INPUT_TOKENS, McpMock, Mock, model_reply, tool},
    run, text, until,
};
use serde_json::json;

use super::{APP, Lab, at_least, codes, echoes, reply};

#[tokio::test]
async fn approval_waits_for_a_gate_that_sends_the_frozen_candidate() {
    let lab = Lab::start(|_, question| question.into()).await;
    let prices = json!({"protocol": "openai", "url": lab.model.url, "credential": {"secret": "UPSTREAM"},
        "min_tier": "low", "prices": {"n*": {"input": 1e6, "output": 0}}});
    lab.remit.admin.put("/v1/upstreams/openai", prices).await.ok();
    let function = json!({"name": "look_up", "parameters": {"type": "object"}});
    lab.edit(json!({"instructions": ["Unused", "Teach {{topic}}."], "functions": [function]}))
        .await;
    let mut suite = echoes(1, at_least(100));
    // Offered a function, the mock calls it.
    suite["cases"][0]["assert"] = json!([{"type": "tool_call", "value": "look_up"}]);
    suite["cases"][0]["template"] = json!(1);
    suite["cases"][0]["vars"] = json!({"topic": "sums"});
    lab.save("basics", suite).await;
    let request = lab.submit().await;
    lab.edit(json!({"instructions": "Edited afterwards"})).await;
    lab.approve(&request).await.refused(409, "release_gate_pending");
    // A held application can still test its fix.
    lab.remit
        .operator
        .post(&format!("{APP}/status"), json!({"status": "suspended", "reason": "A test"}))
        .await
        .ok();

    let _worker = lab.worker(&[]);
    let gate = lab.settled(&request).await;
    assert_eq!(gate["status"], "passed", "{gate}");
    assert_eq!(gate["runs"][0]["scores"], json!({"accuracy": 100.0}));
    assert_eq!(gate["progress"], json!({"done": 1, "total": 1}));
    assert_eq!(gate["usage"]["input_tokens"], INPUT_TOKENS);
    assert_eq!(gate["usage"]["usd"], INPUT_TOKENS as f64);
    let sent = lab.model.last().json();
    assert_eq!((lab.model.count(), &sent["model"]), (1, &json!("new")));
    assert_eq!(
        sent["messages"],
        json!([{"role": "system", "content": "Teach sums."}, {"role": "user", "content": "q0"}])
    );
    assert_eq!(sent["tools"][0]["function"], function);
    lab.approve(&request).await.ok();

    let database = lab.remit.database.superuser().await;
    assert!(database.execute("UPDATE gates SET status = 'failed'", &[]).await.is_err());
}

#[tokio::test]
async fn a_broken_case_is_named_and_can_be_read_side_by_side() {
    let broken = "<wrong> & \0\u{1b}";
    let lab = Lab::start(move |model, question| match (model, question) {
        ("new", "q1") => broken.into(),
        _ => question.into(),
    })
    .await;
    let _worker = lab.worker(&[]);
    lab.save(
        "basics",
        echoes(4, json!({"regression": true, "criteria": [{"min_score": 80, "max_drop": 2}]})),
    )
    .await;
    let request = lab.submit().await;
    let gate = lab.settled(&request).await;
    assert_eq!(codes(&gate), ["gate_threshold_not_met", "gate_score_regressed", "gate_regression"]);
    assert_eq!(gate["failures"][2]["cases"], json!(["q1"]));
    assert_eq!(lab.model.count(), 2 * (3 + 5));
    lab.approve(&request).await.refused(409, "release_gate_failed");

    let path = format!("/v1/gates/{}/cases", text(&gate["id"]));
    let failed = &lab.read(&format!("{path}?passed=false")).await["items"][0];
    assert_eq!(failed["candidate"][4]["reply"]["text"], broken);
    assert_eq!(failed["baseline"][4]["reply"]["text"], "q1");
    let next = text(&lab.read(&format!("{path}?limit=3")).await["next"]);
    assert_eq!(lab.read(&format!("{path}?after={next}")).await["items"][0]["id"], "q3");

    let cli = |args: &[&str]| lab.remit.cli(&lab.remit.developer, args);
    let table = run(&mut cli(&["gate", "compare", &request])).await.ok();
    assert!(table.contains("pass: q1") && table.contains("FAIL: <wrong>"), "{table}");
    run(&mut cli(&["gate", "wait", &request, "--junit", "gate.xml"])).await.failed();
    let xml = std::fs::read_to_string(lab.remit.dir.path().join("gate.xml")).unwrap();
    assert!(xml.contains(r#"tests="7" "#) && xml.contains(r#"failures="4""#), "{xml}");
    assert!(xml.contains("&lt;wrong&gt; &amp; ") && !xml.contains(['\0', '\u{1b}']), "{xml}");
}

#[tokio::test]
async fn every_provider_can_be_the_target() {
    let lab = Lab::start(|_, question| question.into()).await;
    let _worker = lab.worker(&[]);
    lab.save("basics", echoes(1, at_least(100))).await;
    let openai = json!({"choices": [{"message": {"content": "q0"}}]});
    for (protocol, path, answer) in [
        ("anthropic", "/v1/messages", json!({"content": [{"type": "text", "text": "q0"}]})),
        ("azure", "/chat/completions", openai),
        (
            "gemini",
            "/new:generateContent",
            json!({"candidates": [{"content": {"parts": [{"text": "q0"}]}}]}),
        ),
        (
            "bedrock",
            "/model/new/converse",
            json!({"output": {"message": {"content": [{"text": "q0"}]}}}),
        ),
        ("ollama", "/api/chat", json!({"message": {"content": "q0"}})),
    ] {
        lab.remit.upstream(protocol, protocol, &lab.model.url).await;
        lab.model.reply_next(Json(answer));
        let function =
            json!({"name": "look_up", "description": "Finds", "parameters": {"type": "object"}});
        let model = json!({"upstream": protocol, "name": "new"});
        lab.edit(json!({"model": model, "instructions": "Teach.", "functions": [function]})).await;
        let request = lab.submit_as(protocol).await;
        let gate = lab.settled(&request).await;
        assert_eq!(gate["status"], "passed", "{gate}");
        assert!(lab.model.last().uri.path().ends_with(path), "{protocol}");
        lab.withdraw(&request).await;
    }
}

#[tokio::test]
async fn a_judge_needs_no_grant_and_its_silence_is_no_pass() {
    let lab = Lab::start(|model, question| match model {
        "judge" if question.contains("q0") => r#"{"pass": true}"#.into(),
        "judge" if question.contains("q1") => r#"{"pass": false, "reason": "Curt"}"#.into(),
        "judge" => "Hard to say".into(),
        _ => question.into(),
    })
    .await;
    let _worker = lab.worker(&[]);
    let mut suite = echoes(3, json!({"criteria": [{"dimension": "tone", "min_score": 50}]}));
    suite["judge"] = json!({"upstream": "openai", "name": "judge"});
    for case in suite["cases"].as_array_mut().unwrap() {
        case["assert"] =
            json!([{"type": "judge", "value": "Is kind", "dimension": "tone"}, case["assert"][0]]);
    }
    lab.save("manners", suite).await;
    let gate = lab.settled(&lab.submit().await).await;
    assert_eq!(codes(&gate), ["gate_run_errored", "gate_dimension_incomplete"]);
    assert_eq!(gate["failures"][0]["cases"], json!(["q2"]));
    assert_eq!(gate["runs"][0]["scores"], json!({"accuracy": 100.0, "tone": 50.0}));
}

#[tokio::test]
async fn an_endpoint_runs_the_candidate_with_sandboxed_tools_only() {
    let lab = Lab::start(|_, question| question.into()).await;
    let tools = McpMock::start([tool("read", "Reads")]).await;
    lab.remit.upstream("live", "mcp", &tools.url).await;
    let sandbox = json!({"protocol": "mcp", "url": tools.url, "min_tier": "low", "sandbox": true});
    let created = lab.remit.admin.put("/v1/upstreams/practice", sandbox).await.ok();
    assert_eq!(created["sandbox"], true, "{created}");
    let sidecar = lab.sidecar.url.clone();
    let harness = Mock::start(move |request| {
        let agent = Api::new(&sidecar, request.header("remit-gate-key").unwrap());
        async move {
            assert!(
                agent.call_tool("practice", "read", json!({})).await.ok()["result"].is_object()
            );
            agent
                .call_tool("live", "read", json!({}))
                .await
                .refused(200, "application_tool_not_granted");
            agent.chat("new").await.ok();
            model_reply(&request, str::to_owned)
        }
    })
    .await;
    lab.remit.upstream("harness", "http", &harness.url).await;
    lab.edit(json!({"tools": ["live.read", "practice.read"]})).await;
    lab.save("whole", echoes(1, json!({"endpoint": "harness", "criteria": [{"min_score": 100}]})))
        .await;
    let _worker = lab.worker(&[]);
    let gate = lab.settled(&lab.submit().await).await;
    assert_eq!(gate["status"], "passed", "{gate}");
    let sent = harness.last();
    assert_eq!(
        (sent.header("remit-gate-side"), sent.header("remit-gate-version")),
        (Some("candidate"), Some("2"))
    );
    let agent = lab.sidecar.agent(sent.header("remit-gate-key").unwrap());
    until("the gate's key ends with it", async || agent.chat("new").await.status == 401).await;
}

#[tokio::test]
async fn naming_a_tool_server_as_the_model_does_not_open_it() {
    let lab = Lab::start(|_, question| question.into()).await;
    lab.remit.upstream("payments", "http", &lab.model.url).await;
    let model = json!({"upstream": "payments", "name": "new"});
    lab.edit(json!({"tools": ["payments.*"], "model": model})).await;
    lab.save("basics", echoes(1, at_least(0))).await;
    let _worker = lab.worker(&[]);
    let gate = lab.settled(&lab.submit_as("2").await).await;
    assert!(text(&gate["failures"][0]["message"]).contains("not marked as a sandbox"), "{gate}");
    assert_eq!(lab.model.count(), 0);
}

#[tokio::test]
async fn rate_limits_are_waited_out_and_timeouts_fail() {
    let model = Mock::start(async |request| {
        if request.json()["messages"][0]["content"] == "q1" {
            std::future::pending::<()>().await;
        }
        reply(&request, &|_, question| question.into())
    });
    let lab = Lab::with(model.await).await;
    lab.model.reply_next((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")]).into_response());
    lab.model.reply_next(StatusCode::BAD_GATEWAY);
    lab.save("basics", echoes(2, at_least(0))).await;
    let request = lab.submit().await;
    let started = Instant::now();
    let _worker = lab.worker(&["--concurrency", "1", "--call-timeout", "3"]);
    until("it asks again", async || lab.model.count() > 1).await;
    assert!(started.elapsed() >= Duration::from_secs(2));
    let gate = lab.settled(&request).await;
    assert_eq!(codes(&gate), ["gate_run_errored", "gate_dimension_incomplete"]);
    assert_eq!(gate["failures"][0]["cases"], json!(["q1"]));
}

#[tokio::test]
async fn a_dead_model_is_not_asked_every_case() {
    let lab = Lab::with(
        Mock::start(async |_| (StatusCode::UNAUTHORIZED, "bad key sk-up…").into_response()).await,
    )
    .await;
    let _worker = lab.worker(&[]);
    lab.save("basics", echoes(200, at_least(0))).await;
    let gate = lab.settled(&lab.submit().await).await;
    assert_eq!(codes(&gate), ["gate_run_errored", "gate_run_missing", "gate_dimension_unscored"]);
    assert!(lab.model.count() < 50 && !gate.to_string().contains("sk-up"), "{gate}");
}

#[tokio::test]
async fn withdrawing_stops_the_calls() {
    let lab = Lab::start(|_, question| question.into()).await;
    let (first, second) = (lab.model.stream_next(), lab.model.stream_next());
    let _worker = lab.worker(&["--concurrency", "2"]);
    lab.save("basics", echoes(20, at_least(100))).await;
    let request = lab.submit().await;
    until("both slots are taken", async || lab.model.count() == 2).await;
    lab.withdraw(&request).await;
    tokio::join!(first.closed(), second.closed());
    assert_eq!(codes(&lab.settled(&request).await), ["gate_run_cancelled"]);
    assert_eq!(lab.model.count(), 2);
}

#[tokio::test]
async fn a_suite_with_nothing_to_run_or_nowhere_to_send_it_fails() {
    let lab = Lab::start(|_, question| question.into()).await;
    let _worker = lab.worker(&[]);
    lab.save("empty", at_least(0)).await;
    lab.save("lost", echoes(1, json!({"endpoint": "nowhere", "criteria": [{"min_score": 0}]})))
        .await;
    lab.save("traffic", json!({"kind": "replay"})).await;
    let mut unjudged = echoes(1, at_least(0));
    unjudged["cases"][0]["assert"][0]["type"] = json!("judge");
    lab.save("unjudged", unjudged).await;
    let gate = lab.settled(&lab.submit().await).await;
    assert_eq!(codes(&gate), ["gate_suite_not_runnable"; 4]);
}

#[tokio::test]
async fn a_comparison_that_cannot_be_made_is_no_pass() {
    let lab = Lab::start(|_, question| question.into()).await;
    let _worker = lab.worker(&[]);
    lab.edit(json!({"model": null})).await;
    lab.remit.deploy("tutor", "without-a-model").await;
    lab.save("basics", echoes(1, json!({"criteria": [{"max_drop": 0}]}))).await;
    assert_eq!(codes(&lab.settled(&lab.submit().await).await), ["gate_suite_not_runnable"]);
}

#[tokio::test]
async fn a_replay_suite_names_the_runs_that_the_candidate_would_stop() {
    let lab = Lab::start(|_, question| question.into()).await;
    let _worker = lab.worker(&[]);
    let agent = lab.sidecar.agent(&lab.key).with_header("x-remit-run", "lesson");
    agent.chat("old").await.ok();
    until("the run is recorded", async || {
        lab.read("/v1/runs?application=tutor").await["items"][0].is_object()
    })
    .await;
    lab.save("traffic", json!({"kind": "replay"})).await;
    let request = lab.submit().await;
    assert_eq!(lab.settled(&request).await["status"], "passed");
    lab.withdraw(&request).await;

    lab.edit(json!({"models": ["new"]})).await;
    let gate = lab.settled(&lab.submit_as("3").await).await;
    assert_eq!(codes(&gate), ["gate_regression"]);
    assert_eq!(gate["failures"][0]["cases"], json!(["lesson"]));
    assert_eq!(gate["replays"]["traffic"]["cases"][0]["verdict"], "outcome_changed");
}
