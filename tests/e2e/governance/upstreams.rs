use remit_control::Role;
use remit_tests::{Scene, mock::Mock};

use super::*;

const PATH: &str = "/v1/upstreams/openai";

fn settings(url: &str, more: Value) -> Value {
    merged(
        json!({"protocol": "openai", "url": url, "credential": {"secret": "UPSTREAM"}, "min_tier": "low"}),
        more,
    )
}

#[tokio::test]
async fn settings_are_checked_and_may_differ_by_environment() {
    let remit = Remit::start().await;
    for bad in [
        json!({"url": "file:///etc/hosts"}),
        json!({"url": "https://user:secret@example.com"}),
        json!({"url": null}),
        json!({"url": "https://example.com/?key=1"}),
        json!({"credential": {"secret": "sk-pasted"}}),
        json!({"credential": "sk-pasted"}),
        json!({"protocol": "ftp"}),
        json!({"command": "sh"}),
        json!({"credential": {"secret": "../key"}}),
        json!({"credential": {"secret": "KEY", "header": "x-key", "query": "key"}}),
        json!({"prices": {"gpt-*": {"input": -1, "output": 1}}}),
    ] {
        remit.admin.put(PATH, settings(NOWHERE, bad)).await.refused(400, "invalid_request");
    }
    remit
        .admin
        .put("/v1/upstreams/a.b", settings(NOWHERE, json!({})))
        .await
        .refused(400, "invalid_request");
    let local = remit.admin.put("/v1/upstreams/files", json!({"protocol": "mcp"})).await.ok();
    assert_eq!((&local["url"], &local["min_tier"]), (&json!("stdio:"), &json!("medium")));
    assert_eq!(remit.admin.put("/v1/upstreams/files", local.clone()).await.ok(), local);

    let (shared, own) = (Mock::model().await, Mock::model().await);
    remit.admin.put(PATH, settings(&shared.url, json!({}))).await.ok();
    remit.admin.put(PATH, json!({"environment": "dev", "url": own.url})).await.ok();
    let (app, sidecar) =
        (Subject::new(&remit, "billing", json!({"tier": "low"})).await, remit.sidecar().await);
    for (environment, mock) in [("prod", &shared), ("dev", &own)] {
        app.post(
            "deployments",
            json!({"version": "1", "environment": environment, "auto_activate": true}),
        )
        .await
        .ok();
        let key = app.post("keys", json!({"name": "agent", "environment": environment})).await.ok();
        sidecar.agent(&text(&key["api_key"])).chat("gpt-4o").await.ok();
        assert_eq!(mock.count(), 1);
    }
}

#[tokio::test]
async fn editing_a_pinned_upstream_names_what_it_would_stop() {
    let (scene, moved) = (Scene::start().await, Mock::model().await);
    let (remit, app) = (&scene.remit, Subject::existing(&scene.remit, "billing"));
    for stops in
        [settings(&moved.url, json!({})), settings(&scene.model.url, json!({"min_tier": "high"}))]
    {
        assert_eq!(
            remit.admin.put(PATH, stops).await.refused(409, "upstream_pinned")["applications"],
            json!(["billing"])
        );
    }
    remit.admin.delete(PATH).await.refused(409, "upstream_pinned");
    scene.agent.chat("gpt-4o").await.ok();

    remit.admin.put(PATH, settings(&moved.url, json!({"accept_drift": true}))).await.ok();
    assert_eq!(scene.agent.chat("gpt-4o").await.code(), Some("release_toolkit_drifted"));
    assert_eq!(app.read().await["certification"], "due");
    app.deploy("1").await;
    scene.agent.chat("gpt-4o").await.ok();
    assert_eq!(moved.count(), 1);
}

#[tokio::test]
async fn loosening_an_upstream_needs_governance_and_a_review() {
    let remit = Remit::start().await;
    let second = remit.person("second", &[Role::Governance]).await;
    let price = |usd: f64| json!({"input": usd, "output": usd});
    let strict = json!({"min_tier": "high", "prices": {"gpt-*": price(5.0)}});
    remit.admin.put(PATH, settings(NOWHERE, strict.clone())).await.ok();
    Subject::new(&remit, "billing", json!({"tier": "high"})).await.deploy("1").await;
    for looser in [
        json!({"min_tier": "medium"}),
        json!({"sandbox": true}),
        json!({"prices": {}}),
        json!({"prices": {"gpt-*": price(1.0)}}),
        json!({"prices": {"gpt-*": price(5.0), "gpt-4o": price(0.0)}}),
        json!({"environments": {"dev": {"min_tier": "low"}}}),
    ] {
        let body = settings(NOWHERE, merged(strict.clone(), looser));
        remit.admin.put(PATH, body.clone()).await.refused(403, "governance_role_required");
        let held = remit.governance.put(PATH, body).await;
        assert_eq!((held.status, &held["min_tier"]), (202, &json!("high")));
        approve(&remit.reviewer, &held.json).await.refused(403, "approver_role_required");
        decide(&second, &held.json, "reject").await.ok();
    }
    remit
        .governance
        .put(PATH, settings("http://127.0.0.1:9/other", strict.clone()))
        .await
        .refused(403, "forbidden");
    let dearer = json!({"min_tier": "high", "prices": {"gpt-*": price(6.0), "claude": price(1.0)}});
    assert_eq!(remit.admin.put(PATH, settings(NOWHERE, dearer)).await.status, 200);
    approve(&second, &remit.governance.put(PATH, settings(NOWHERE, json!({}))).await.ok())
        .await
        .ok();
    assert_eq!(remit.auditor.get(PATH).await["min_tier"], "low");
}

#[tokio::test]
async fn an_upstream_cannot_be_loosened_by_removing_it_and_adding_it_again() {
    let remit = Remit::start().await;
    remit.admin.put(PATH, settings(NOWHERE, json!({}))).await.ok();
    assert_eq!(remit.admin.delete(PATH).await.status, 200);
    remit.admin.put(PATH, settings(NOWHERE, json!({"min_tier": "high"}))).await.ok();
    remit.admin.delete(PATH).await.refused(403, "governance_role_required");
    let second = remit.person("second", &[Role::Governance]).await;
    approve(&second, &remit.governance.delete(PATH).await.ok()).await.ok();
    remit.auditor.get(PATH).await.refused(404, "upstream_not_found");
}

#[tokio::test]
async fn a_planned_move_is_reviewed_once_at_the_highest_tier_and_survives_deploys_and_rollbacks() {
    let (scene, moved) = (Scene::start().await, Mock::model().await);
    let (remit, app) = (&scene.remit, Subject::existing(&scene.remit, "billing"));
    app.deploy("2").await;
    let plan = async |url: &str| {
        remit
            .admin
            .post(
                &format!("{PATH}/changes"),
                json!({"environment": "prod", "config": {"url": url}}),
            )
            .await
    };
    plan(&scene.model.url).await.refused(409, "conflict");
    Subject::new(remit, "support", json!({})).await.deploy("1").await;
    let request = plan(&moved.url).await.ok();
    Subject::new(remit, "trading", json!({"tier": "high"})).await.deploy("1").await;
    approve(&remit.reviewer, &request).await.refused(409, "change_request_stale");
    remit.admin.post(&on_request(&request, "/withdraw"), json!({})).await.ok();

    let request = plan(&moved.url).await.ok();
    assert_eq!(
        (&request["tier"], request["diff"]["changes"].as_array().unwrap().len()),
        (&json!("high"), 1)
    );
    approve(&remit.governance, &request).await.ok();
    app.deploy("3").await;
    remit.admin.put(PATH, settings(&moved.url, json!({}))).await.ok();
    scene.agent.chat("gpt-4o").await.ok();
    app.roll_back(&remit.developer, "1").await.ok();
    scene.agent.chat("gpt-4o").await.ok();
    assert_eq!((moved.count(), &app.read().await["certification"]), (2, &json!("certified")));
}
