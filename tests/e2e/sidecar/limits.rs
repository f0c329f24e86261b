//! Limits hold across sidecars, replicas and restarts.

use std::{sync::Arc, time::Duration};

use axum::{Json, http::StatusCode, response::IntoResponse};
use futures_util::future::join_all;
use jiff::Timestamp;
use remit_policy::limits::Budget;
use remit_tests::{Api, App, CHAT, Remit, Reply, Scene, chat, mock::Mock, until};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{kill_admin, open_stream, summary, with_killable_admin};

fn limited(limits: Value) -> Value {
    json!({"models": ["*"], "tools": ["erp.read"], "limits": limits})
}

async fn ask(agent: &Api, max_tokens: u64) -> Reply {
    let mut request = chat("m");
    request["max_tokens"] = json!(max_tokens);
    agent.post(CHAT, request).await
}

/// Sidecars keep real time, so a test that counts within a window must not straddle two.
async fn clear_of_the_end_of(budget: Budget) {
    let left = Timestamp::now().duration_until(budget.window(Timestamp::now()).end).unsigned_abs();
    let needed = Duration::from_secs(if budget == Budget::RequestsPerMinute { 15 } else { 60 });
    if left < needed {
        tokio::time::sleep(left).await;
    }
}

/// An application whose model uses all of `max_tokens`, and answers when it gets a permit.
async fn spender(tokens_per_day: u64, permits: Arc<Semaphore>) -> (Remit, Mock, App) {
    clear_of_the_end_of(Budget::TokensPerDay).await;
    let model = Mock::start(move |request| {
        let permits = permits.clone();
        async move {
            permits.acquire().await.unwrap().forget();
            let usage =
                json!({"prompt_tokens": 0, "completion_tokens": request.json()["max_tokens"]});
            Json(json!({"choices": [], "usage": usage})).into_response()
        }
    })
    .await;
    let remit = Remit::start().await;
    remit.upstream("openai", "openai", &model.url).await;
    let app = remit
        .application(
            "billing",
            json!({"models": ["*"], "limits": {"tokens_per_day": tokens_per_day}}),
        )
        .await;
    (remit, model, app)
}

fn plenty() -> Arc<Semaphore> {
    Semaphore::new(Semaphore::MAX_PERMITS).into()
}

#[tokio::test]
async fn usage_is_reserved_before_calls_are_forwarded() {
    let permits = Arc::new(Semaphore::new(0));
    let (remit, model, app) = spender(1000, permits.clone()).await;
    let (sidecar, refused) = (remit.sidecar().await, std::cell::Cell::new(0));
    let calls = (0..20).map(async |_| {
        let reply = ask(&sidecar.agent(&app.key), 400).await;
        if reply.status != 200 {
            assert!(reply.header("retry-after").is_some());
            reply.refused(429, "limit_exceeded");
            refused.set(refused.get() + 1);
        }
    });
    let release = async {
        until("all are admitted or refused", async || refused.get() + model.count() == 20).await;
        permits.add_permits(20);
    };
    tokio::join!(join_all(calls), release);
    assert_eq!(model.count(), 2);
    remit.calls(&app, 20).await;
    assert_eq!(remit.auditor.get("/v1/calls/summary").await.ok()["output_tokens"], 800);
}

#[tokio::test]
async fn two_hundred_callers_on_three_sidecars_use_most_of_a_budget_and_never_more() {
    const LIMIT: u64 = 100_000;
    let (remit, model, app) = spender(LIMIT, plenty()).await;
    let replica = remit.replica(&[]).await;
    let elsewhere = [("REMIT_ADMIN_URL", replica.url.as_str())];
    let sidecars =
        [remit.sidecar().await, remit.sidecar().await, remit.sidecar_with(&[], &elsewhere).await];
    let agents = sidecars.each_ref().map(|sidecar| sidecar.agent(&app.key));
    let callers = agents.iter().cycle().take(200).zip(100..).map(async |(agent, max_tokens)| {
        loop {
            let reply = ask(agent, max_tokens).await;
            if reply.status != 200 {
                break reply.refused(429, "limit_exceeded");
            }
        }
    });
    join_all(callers).await;
    let spent: u64 =
        model.received().iter().map(|call| call.json()["max_tokens"].as_u64().unwrap()).sum();
    assert!((LIMIT * 8 / 10..=LIMIT).contains(&spent), "{spent}");
}

#[tokio::test]
async fn a_restart_does_not_refill_a_budget_and_a_higher_limit_applies_at_once() {
    let (remit, _model, app) = spender(1000, plenty()).await;
    let mut sidecar = remit.sidecar().await;
    ask(&sidecar.agent(&app.key), 800).await.ok();
    sidecar.restart().await;
    let refusal = ask(&sidecar.agent(&app.key), 800).await;
    assert_eq!(refusal.header("x-should-retry"), Some("false"));
    refusal.refused(429, "limit_exceeded");

    remit.developer.patch(&app.path, json!({"limits": {"tokens_per_day": 2000}})).await.ok();
    remit.deploy("billing", "2").await;
    ask(&sidecar.agent(&app.key), 800).await.ok();
    ask(&sidecar.agent(&app.key), 800).await.refused(429, "limit_exceeded");
}

#[tokio::test]
async fn what_a_call_did_not_use_is_freed_however_it_ends() {
    let scene = Scene::with(limited(json!({"tokens_per_day": 800}))).await;
    let sidecar = scene.remit.sidecar_with(&["--upstream-timeout", "1"], &[]).await;
    let agent = sidecar.agent(&scene.app.key);

    let (feed, response) = open_stream(&scene, &agent).await;
    ask(&agent, 400).await.refused(429, "limit_exceeded");
    drop(response);
    feed.closed().await;
    summary(&scene, 2).await;
    ask(&agent, 400).await.ok();

    scene.model.reply_next(StatusCode::INTERNAL_SERVER_ERROR);
    assert_eq!(ask(&agent, 400).await.status, 500);
    ask(&agent, 400).await.ok();

    let silent = remit_tests::mock::RawMock::start().await;
    scene.remit.upstream("silent", "openai", &silent.url).await;
    scene.remit.deploy("billing", "2").await;
    let request = json!({"model": "m", "messages": [], "max_tokens": 400});
    agent.post("/silent/v1/chat/completions", request).await.refused(502, "upstream_failed");
    ask(&agent, 400).await.ok();
}

#[tokio::test]
async fn requests_a_minute_are_shared_by_sidecars_and_count_tools_but_not_lists() {
    let scene = Scene::with(limited(json!({"requests_per_minute": 4}))).await;
    let second = scene.remit.sidecar().await;
    clear_of_the_end_of(Budget::RequestsPerMinute).await;
    for agent in [&scene.agent, &second.agent(&scene.app.key)] {
        agent.chat("m").await.ok();
        agent.mcp("erp", "tools/list", json!({})).await.ok();
        agent.call_tool("erp", "read", json!({})).await.ok();
    }
    let refusal = scene.agent.chat("m").await;
    assert!((1..=60).contains(&refusal.header("retry-after").unwrap().parse::<u32>().unwrap()));
    refusal.refused(429, "limit_exceeded");
}

#[tokio::test]
async fn calls_a_run_bind_only_runs_that_are_named() {
    let scene = Scene::with(limited(json!({"calls_per_run": 2}))).await;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    for (header, value) in [("x-remit-run", "a"), ("x-remit-run", "b"), ("traceparent", trace)] {
        let agent = scene.agent.with_header(header, value);
        agent.chat("m").await.ok();
        agent.chat("m").await.ok();
        agent.chat("m").await.refused(429, "limit_exceeded");
        scene.agent.chat("m").await.ok();
    }
}

#[tokio::test]
async fn dollars_come_from_the_upstreams_prices_and_an_unpriced_model_is_refused() {
    let (remit, model, _) = spender(0, plenty()).await;
    let prices = json!({"m": {"input": 0, "output": 1000}});
    let priced = json!({"protocol": "openai", "url": model.url, "min_tier": "low", "prices": prices, "accept_drift": true});
    remit.admin.put("/v1/upstreams/openai", priced).await.ok();
    let app =
        remit.application("priced", json!({"models": ["*"], "limits": {"usd_per_month": 1}})).await;
    let sidecar = remit.sidecar().await;
    let agent = sidecar.agent(&app.key);

    let unpriced = agent.chat("other").await;
    assert!(unpriced.text().contains("has no price"));
    unpriced.refused(429, "limit_exceeded");
    for _ in 0..2 {
        ask(&agent, 500).await.ok();
    }
    ask(&agent, 1).await.refused(429, "limit_exceeded");
}

#[tokio::test]
async fn with_admin_away_a_lease_lasts_until_it_runs_out() {
    clear_of_the_end_of(Budget::TokensPerDay).await;
    let mut scene = with_killable_admin(limited(json!({"tokens_per_day": 100_000}))).await;
    ask(&scene.agent, 100).await.ok();
    kill_admin(&mut scene);
    for _ in 0..10 {
        ask(&scene.agent, 100).await.ok();
    }
    ask(&scene.agent, 50_000).await.refused(503, "policy_unavailable");
}
