use remit_control::Role;
use remit_tests::Scene;

use super::*;

fn lift(hold: &Value) -> String {
    format!("/v1/holds/{}/lift", text(&hold["hold_id"]))
}

#[tokio::test]
async fn a_held_application_cannot_call_but_can_deploy_its_fix() {
    let scene = Scene::start().await;
    let (remit, app) = (&scene.remit, Subject::existing(&scene.remit, "billing"));
    for bad in [
        json!({"status": "suspended"}),
        json!({"status": "suspended", "reason": " "}),
        json!({"status": "active", "reason": "x"}),
    ] {
        remit.operator.post(&app.at("status"), bad).await.refused(400, "invalid_request");
    }
    let hold = remit.suspend(&scene.app).await;
    assert_eq!(hold["sidecars"], json!({"acknowledged": 1, "pending": 0}));
    assert_eq!(
        (&hold["status"], &hold["deployments"][0]["status"]),
        (&json!("suspended"), &json!("suspended"))
    );
    app.deploy("2").await;
    scene.agent.chat("gpt-4o").await.refused(403, "application_suspended");

    remit
        .person("other", &[Role::Operator])
        .await
        .post(&lift(&hold), json!({}))
        .await
        .refused(403, "governance_role_required");
    remit.operator.post(&lift(&hold), json!({"reason": "Fixed"})).await.ok();
    remit.operator.post(&lift(&hold), json!({})).await.refused(409, "conflict");
    scene.agent.chat("gpt-4o").await.ok();
    assert_eq!(app.read().await["status"], "active");
}

#[tokio::test]
async fn a_hold_covers_an_upstream_a_tool_or_the_project_and_a_misspelt_one_is_refused() {
    let scene = Scene::start().await;
    let remit = &scene.remit;
    remit
        .admin
        .put(
            "/v1/upstreams/other",
            json!({"environment": "dev", "protocol": "http", "url": NOWHERE}),
        )
        .await
        .ok();
    let place = async |fields| {
        remit.operator.post("/v1/holds", merged(json!({"reason": "An incident"}), fields)).await
    };
    for (fields, stops) in [
        (json!({"upstream": "openai"}), [true, false]),
        (json!({"tool": "erp.re*"}), [false, true]),
        (json!({"upstream": "erp", "tool": "read"}), [false, true]),
        (json!({"upstream": "erp", "tool": " re* "}), [false, true]),
        (json!({}), [true, true]),
        (json!({"environment": "dev"}), [false, false]),
    ] {
        let hold = place(fields.clone()).await.ok();
        let replies = [
            scene.agent.chat("gpt-4o").await,
            scene.agent.call_tool("erp", "read", json!({})).await,
        ];
        assert_eq!(
            replies.map(|reply| reply.code() == Some("application_suspended")),
            stops,
            "{fields}"
        );
        remit.governance.post(&lift(&hold), json!({})).await.ok();
    }
    place(json!({"upstream": "opnai"})).await.refused(404, "upstream_not_found");
    for bad in [
        json!({"tool": "read"}),
        json!({"upstream": "erp", "tool": " "}),
        json!({"environment": "prd"}),
        json!({"project": false}),
        json!({"application": "billing", "upstream": "erp"}),
    ] {
        place(bad).await.refused(400, "invalid_request");
    }
    assert_eq!(remit.auditor.get("/v1/holds?active=true").await["items"], json!([]));
}

#[tokio::test]
async fn keys_are_shown_once_narrowed_by_scopes_and_revoked_at_once() {
    let scene = Scene::start().await;
    let (remit, app) = (&scene.remit, Subject::existing(&scene.remit, "billing"));
    let register = async |scopes: Value| {
        remit
            .admin
            .post(&app.at("external-agents"), json!({"name": "vendor", "scopes": scopes}))
            .await
    };
    register(json!(vec!["x"; 21])).await.refused(400, "invalid_request");
    let full = register(json!(["admin:all"])).await.ok();
    assert_eq!((&full["name"], &full["role"]), (&json!("app:billing:vendor"), &json!("agent")));
    assert_eq!(full["scopes"], json!(["tools:invoke", "models:invoke", "admin:all"]));
    register(json!(["model:invoke"])).await.refused(400, "invalid_request");
    let key = text(&full["api_key"]);
    scene.sidecar.agent(&key).chat("gpt-4o").await.ok();
    Api::new(&remit.url, &key).get("/v1/applications").await.refused(401, "unauthenticated");
    let narrow = scene.sidecar.agent(&text(&register(json!(["tools:invoke"])).await["api_key"]));
    narrow.chat("gpt-4o").await.refused(403, "application_tool_not_granted");

    let seen = remit.auditor.get(&app.at("keys")).await.text()
        + &json!(audited(remit, "application.key.issued").await).to_string();
    assert!(seen.contains("vendor") && !seen.contains(&key));
    remit.operator.delete(&app.at(&format!("keys/{}", text(&full["id"])))).await.ok();
    scene.sidecar.agent(&key).chat("gpt-4o").await.refused(401, "invalid_key");

    let draft = Subject::new(remit, "draft", json!({})).await;
    scene
        .sidecar
        .agent(&draft.key().await)
        .chat("gpt-4o")
        .await
        .refused(403, "application_suspended");
}
