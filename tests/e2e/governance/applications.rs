use remit_control::Role;

use super::*;

#[tokio::test]
async fn an_application_goes_from_draft_to_active_through_someone_elses_approval() {
    let remit = Remit::start().await;
    let body = json!({
        "name": "invoice-assistant", "kind": "assistant", "environments": ["dev", "prod"],
        "tools": ["erp.*"], "models": ["gpt-*"],
    });
    let keyed = Api::new(&remit.url, "").with_header("x-api-key", &remit.developer.token);
    let created = keyed.post("/v1/applications", body.clone()).await;
    assert_eq!(created.status, 201);
    let defaults = json!({
        "status": "draft", "stage": "proposed", "tier": "medium", "risk_level": "medium", "origin": "internal",
        "certification": "uncertified", "technical_owner": "developer", "tools": ["erp.*"],
    });
    assert_eq!(merged(created.json.clone(), defaults), created.json);
    remit.developer.post("/v1/applications", body).await.refused(409, "conflict");
    assert_eq!(audited(&remit, "application.create").await[0]["outcome"], "allow");

    let app = Subject::existing(&remit, "invoice-assistant");
    app.post("deployments", json!({"version": "1.2.0", "environment": "qa"}))
        .await
        .refused(400, "invalid_request");
    let submitted = app.submit("1.2.0").await;
    assert_eq!((submitted.status, &submitted["status"]), (201, &json!("pending")));
    let deployment = submitted.ok();
    app.submit("1.2.0").await.refused(409, "conflict");
    app.activate(&deployment).await.refused(409, "approval_required");
    let denied = &audited(&remit, "application.deployment.activate").await[0];
    assert_eq!(
        (&denied["outcome"], &denied["reason"]),
        (&json!("deny"), &json!("approval_required"))
    );
    assert_eq!(denied["application_id"], created["id"]);

    let unmet =
        approve(&remit.reviewer, &deployment).await.refused(409, "lifecycle_requirements_unmet");
    assert_eq!(each(&unmet["missing"], "id"), ["intended_use"]);
    app.edit(json!({"intended_use": "Reads invoices"})).await.ok();
    assert_eq!(approve(&remit.reviewer, &deployment).await.ok()["state"], "approved");
    assert_eq!(app.read().await["status"], "approved");
    let unmet = app.activate(&deployment).await.refused(409, "lifecycle_requirements_unmet");
    assert_eq!(each(&unmet["missing"], "id"), ["liveness"]);
    app.edit(json!({"liveness": "continuous"})).await.ok();
    let active = app.activate(&deployment).await.ok();
    assert_eq!((&active["status"], &active["approved_by"]), (&json!("active"), &json!("reviewer")));
    assert_eq!(remit.auditor.get(&on_request(&deployment, "")).await["state"], "published");
    app.submit("1.2.0").await.refused(409, "conflict");

    app.deploy("1.3.0").await;
    let by_id = remit.auditor.get(&format!("/v1/applications/{}", text(&created["id"]))).await.ok();
    assert_eq!(
        (&by_id["status"], &by_id["certification"]),
        (&json!("active"), &json!("certified"))
    );
    assert_eq!(each(&by_id["deployments"], "status"), ["active", "retired"]);
    remit.auditor.get("/v1/applications/nobody").await.refused(404, "application_not_found");
    let other = Subject::new(&remit, "other", json!({})).await;
    other.activate(&deployment).await.refused(404, "application_deployment_not_found");
    other.activate(&json!({"id": "7"})).await.refused(404, "application_deployment_not_found");
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause() {
    let remit = Remit::start().await;
    let cases = [
        (json!({"name": ""}), "name"),
        (json!({"name": "Upper"}), "name"),
        (json!({"name": "-dash"}), "name"),
        (json!({"name": "a".repeat(129)}), "name"),
        (json!({"name": "0194f1e2-0000-7000-8000-000000000000"}), "UUID"),
        (json!({"modles": []}), "modles"),
        (json!({"models": "gpt-*"}), "models"),
        (json!({"limits": {"per_day": 1}}), "per_day"),
        (json!({"kind": "robot"}), "kind"),
        (json!({"tier": "low", "risk_level": "high"}), "risk_level"),
        (json!({"environments": []}), "environments"),
        (json!({"environments": Vec::from_iter((0..11).map(|n| format!("e{n}")))}), "environments"),
        (json!({"environments": ["dev", "dev"]}), "twice"),
        (json!({"intended_use": "a\0b"}), "U+0000"),
        (json!({"overlap": "soon"}), "overlap"),
        (
            json!({"functions": [{"name": "f", "parameters": (0..62).fold(json!(1), |inner, _| json!({"a": inner}))}]}),
            "64 levels",
        ),
    ];
    for (fields, cause) in cases {
        let reply =
            remit.developer.post("/v1/applications", merged(json!({"name": "a"}), fields)).await;
        assert_eq!(reply.header("content-type"), Some("application/problem+json"));
        let problem = reply.refused(400, "invalid_request");
        assert!(text(&problem["detail"]).contains(cause), "{problem}");
    }
    for body in [r#"{"name": "a", "name": "b"}"#, "{", "[]", &"[".repeat(10_000)] {
        remit
            .developer
            .post_bytes("/v1/applications", body.to_owned())
            .await
            .refused(400, "invalid_request");
    }
    remit.developer.get("/v1/applications/a%00").await.refused(400, "invalid_request");
    remit.developer.get("/v1/applications?limit=0").await.refused(400, "invalid_request");
    remit.developer.get("/v1/nothing").await.refused(404, "route_not_found");
    assert_eq!(remit.auditor.get("/v1/applications").await["items"], json!([]));
    remit.developer.post_bytes("/v1/applications", "\u{feff}{\"name\": \"a\"}\r\n").await.ok();
}

#[tokio::test]
async fn the_list_is_paged_by_name() {
    let remit = Remit::start().await;
    for name in ["c", "a.b", "b", "a-b", "a"] {
        Subject::new(&remit, name, json!({"risk_level": "high", "kind": "external_agent"})).await;
    }
    let first = remit.auditor.get("/v1/applications?limit=3").await.ok();
    assert_eq!(each(&first["items"], "name"), ["a", "a-b", "a.b"]);
    assert_eq!(
        (&first["items"][0]["tier"], &first["items"][0]["origin"]),
        (&json!("high"), &json!("third_party"))
    );
    let rest =
        remit.auditor.get(&format!("/v1/applications?after={}", text(&first["next"]))).await.ok();
    assert_eq!(
        (each(&rest["items"], "name"), &rest["next"]),
        (vec![json!("b"), json!("c")], &Value::Null)
    );
}

#[tokio::test]
async fn only_owners_and_governance_edit_unless_there_is_no_owner() {
    let remit = Remit::start().await;
    let app = Subject::new(&remit, "billing", json!({})).await;
    let (other, edit) =
        (remit.person("other", &[Role::Developer]).await, json!({"data_classes": ["pii"]}));
    for stranger in [&other, &remit.admin] {
        stranger.patch(&app.path, edit.clone()).await.refused(403, "registry_owner_required");
    }
    other
        .post(&app.at("keys"), json!({"name": "mine"}))
        .await
        .refused(403, "registry_owner_required");
    remit.governance.patch(&app.path, json!({"business_owner": "auditor"})).await.ok();
    remit.auditor.patch(&app.path, json!({"tier": "high"})).await.ok();
    remit.auditor.patch(&app.path, json!({"models": ["*"]})).await.refused(403, "forbidden");

    app.edit(json!({"business_owner": null, "technical_owner": null})).await.ok();
    assert_eq!(other.patch(&app.path, edit.clone()).await.ok()["data_classes"], json!(["pii"]));
    remit.auditor.patch(&app.path, edit).await.refused(403, "forbidden");
}

#[tokio::test]
async fn each_save_that_changes_something_is_a_revision_and_none_changes_what_runs() {
    let remit = Remit::start().await;
    let app = Subject::new(&remit, "billing", json!({"tier": "low"})).await;
    app.deploy("1").await;
    app.edit(json!({"models": ["gpt-*"]})).await.ok();
    app.edit(json!({"models": ["gpt-4o", "claude-*"], "out_of_scope_use": "Payments"})).await.ok();
    let revisions = remit.auditor.get(&app.at("revisions")).await.ok();
    assert_eq!(each(&revisions["items"], "number"), [2, 1]);
    let changes = &revisions["items"][0]["diff"]["changes"];
    assert_eq!(
        each(changes, "after"),
        [json!("Payments"), Value::Null, json!("gpt-4o"), json!("claude-*")]
    );
    assert_eq!(each(changes, "widening"), [false, false, false, true]);
    assert_eq!(
        remit.auditor.get(&app.at("releases/1")).await["manifest"]["models"],
        json!(["gpt-*"])
    );
    app.edit(json!({"environments": ["dev"]})).await.refused(409, "conflict");
    app.edit(json!({"name": "other"})).await.refused(400, "invalid_request");
}

#[tokio::test]
async fn lowering_a_tier_or_clearing_the_eu_flag_is_reviewed_at_the_tier_being_left() {
    let remit = Remit::start().await;
    let app =
        Subject::new(&remit, "billing", json!({"tier": "high", "eu_ai_act_risk_tier": "high"}))
            .await;
    let second = remit.person("second", &[Role::Governance]).await;
    app.edit(json!({"tier": "low"})).await.refused(403, "tier_lowering_requires_governance");
    app.edit(json!({"eu_ai_act_risk_tier": null})).await.refused(403, "governance_role_required");

    let lowering =
        json!({"tier": "low", "eu_ai_act_risk_tier": "minimal", "description": "Now internal"});
    let held = remit.governance.patch(&app.path, lowering.clone()).await;
    assert_eq!(
        (held.status, &held["tier"], &held["description"]),
        (202, &json!("high"), &json!("Now internal"))
    );
    approve(&remit.governance, &held.json).await.refused(403, "self_approval_refused");
    approve(&remit.reviewer, &held.json).await.refused(403, "approver_role_required");

    app.edit(json!({"tier": "critical"})).await.ok();
    approve(&second, &held.json).await.refused(409, "change_request_stale");
    remit.governance.post(&on_request(&held.json, "/withdraw"), json!({})).await.ok();
    let held = remit.governance.patch(&app.path, lowering).await.ok();
    approve(&second, &held).await.ok();
    assert_eq!(app.read().await["tier"], "critical");
    approve(&remit.reviewer, &held).await.ok();
    let after = app.read().await;
    assert_eq!((&after["tier"], &after["eu_ai_act_risk_tier"]), (&json!("low"), &json!("minimal")));
    let changed = audited(&remit, "agent.registry.tier_changed").await;
    assert_eq!(changed[1]["detail"], json!({"from": "critical", "to": "low"}));
}
