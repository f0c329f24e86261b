use remit_control::Role;
use remit_tests::{Scene, mock::tool};

use super::*;

#[tokio::test]
async fn a_low_tier_is_approved_at_once_and_leaves_a_record() {
    let remit = Remit::start().await;
    let app = Subject::new(
        &remit,
        "notes",
        json!({"tier": "low", "intended_use": null, "liveness": null}),
    )
    .await;
    let body = json!({"version": "1", "environment": "prod", "auto_activate": true});
    let deployment = app.post("deployments", body).await.ok();
    assert_eq!(
        (&deployment["status"], &deployment["recertify_by"]),
        (&json!("active"), &Value::Null)
    );
    let request = remit.auditor.get(&on_request(&deployment, "")).await.ok();
    assert_eq!(
        (&request["self_approved"], &request["gate"]["status"]),
        (&json!(true), &json!("not_run"))
    );
    for action in ["submitted", "approved", "published"] {
        assert_eq!(audited(&remit, &format!("agent.change.{action}")).await.len(), 1, "{action}");
    }
}

#[tokio::test]
async fn nobody_judges_what_they_wrote_even_through_another_token() {
    let remit = Remit::start().await;
    let app = Subject::new(&remit, "billing", json!({})).await;
    remit.governance.patch(&app.path, json!({"models": ["*"]})).await.ok();
    let author = remit.person("author", &[Role::Admin, Role::Governance]).await;
    let issue = async |issuer: &Api, name: &str, role: &str| {
        let created =
            issuer.post("/v1/principals", json!({"name": name, "roles": [role]})).await.ok();
        Api::new(&remit.url, &text(&created["token"]))
    };
    let puppet = issue(&author, "puppet", "governance").await;
    let second_hand =
        issue(&issue(&author, "deputy", "admin").await, "second-hand", "governance").await;
    let submit = async |version| {
        author
            .post(&app.at("deployments"), json!({"version": version, "environment": "prod"}))
            .await
            .ok()
    };
    let deployment = submit("1").await;
    for writer in [&author, &remit.governance, &remit.developer, &puppet, &second_hand] {
        approve(writer, &deployment).await.refused(403, "self_approval_refused");
    }
    override_gate(&author, &deployment).await.refused(403, "self_approval_refused");
    approve(&remit.admin, &deployment).await.refused(403, "approver_role_required");

    // A rejection does not launder the edit into the next version; an approval does clear it.
    decide(&remit.reviewer, &deployment, "reject").await.ok();
    let deployment = submit("2").await;
    approve(&remit.governance, &deployment).await.refused(403, "self_approval_refused");
    approve(&remit.reviewer, &deployment).await.ok();
    app.activate(&deployment).await.ok();
    app.edit(json!({"models": ["gpt-4o"]})).await.ok();
    approve(&remit.governance, &submit("3").await).await.ok();
}

#[tokio::test]
async fn a_critical_release_needs_its_evidence_and_two_people_one_from_governance() {
    let remit = Remit::start().await;
    let app = Subject::new(&remit, "trading", json!({"tier": "critical"})).await;
    let deployment = app.submit("1").await.ok();
    let refusal = approve(&remit.reviewer, &deployment).await.refused(409, "release_gate_failed");
    assert_eq!(each(&refusal["missing"], "id"), ["gate", "model_risk", "legal"]);
    assert!(each(&refusal["missing"], "fix").iter().all(Value::is_string));

    override_gate(&remit.reviewer, &deployment).await.refused(403, "governance_role_required");
    for reason in [String::new(), "é".repeat(201)] {
        let path = on_request(&deployment, "/gate-override");
        remit
            .governance
            .post(&path, json!({"reason": reason}))
            .await
            .refused(400, "invalid_request");
    }
    let overridden = override_gate(&remit.governance, &deployment).await.ok();
    assert_eq!(
        (&overridden["gate"]["status"], &overridden["gate_override"]["by"]),
        (&json!("not_run"), &json!("governance"))
    );
    app.attest("legal", json!({})).await.ok();
    let refusal = approve(&remit.reviewer, &deployment).await.refused(409, "attestation_missing");
    assert_eq!(refusal["missing_kinds"], json!(["model_risk"]));
    let attestation = app.attest("model_risk", json!({})).await.ok();

    assert_eq!(approve(&remit.reviewer, &deployment).await.ok()["state"], "pending");
    approve(&remit.reviewer, &deployment).await.refused(409, "already_approved");
    let second = remit.person("second", &[Role::Reviewer]).await;
    approve(&second, &deployment).await.refused(403, "approver_role_required");
    app.activate(&deployment).await.refused(409, "approval_required");
    let approved = approve(&remit.governance, &deployment).await.ok();
    assert_eq!(each(&approved["approvals"], "approver"), ["reviewer", "governance"]);
    approve(&second, &deployment).await.refused(409, "change_request_closed");

    remit
        .attester
        .post(&format!("/v1/attestations/{}/revoke", text(&attestation["id"])), json!({}))
        .await
        .ok();
    app.activate(&deployment).await.refused(409, "attestation_missing");
}

#[tokio::test]
async fn a_running_gate_blocks_approval_and_override() {
    let remit = Remit::start().await;
    remit.upstream("openai", "openai", NOWHERE).await;
    let app =
        Subject::new(&remit, "billing", json!({"model": {"upstream": "openai", "name": "gpt-4o"}}))
            .await;
    let before = app.submit("1").await.ok();
    let suite = json!({
        "cases": [{"id": "q1", "input": "2 + 2", "assert": [{"type": "numeric", "value": "4"}]}],
        "criteria": [{"dimension": "accuracy", "min_score": 50}],
    });
    remit.developer.put(&app.at("suites/sums"), suite).await.ok();
    approve(&remit.reviewer, &before).await.refused(409, "change_request_stale");
    remit.developer.post(&on_request(&before, "/withdraw"), json!({})).await.ok();
    let deployment = app.submit("1").await.ok();
    approve(&remit.reviewer, &deployment).await.refused(409, "release_gate_pending");
    override_gate(&remit.governance, &deployment).await.refused(409, "release_gate_pending");
}

#[tokio::test]
async fn one_request_is_open_in_an_environment_until_it_is_rejected_or_withdrawn() {
    let remit = Remit::start().await;
    let app = Subject::new(&remit, "billing", json!({})).await;
    let first = app.submit("1").await.ok();
    assert_eq!(
        app.submit("2").await.refused(409, "change_request_open")["approval_id"],
        first["approval_id"]
    );
    assert_eq!(each(&remit.auditor.get(&app.at("releases")).await["items"], "version"), ["1"]);
    app.post("deployments", json!({"version": "1", "environment": "dev"})).await.ok();
    assert_eq!(
        each(&remit.reviewer.get("/v1/approvals").await["items"], "environment"),
        ["dev", "prod"]
    );

    let path = format!("/v1/approvals/{}/decide", text(&first["approval_id"]));
    remit.reviewer.post(&path, json!({"decision": "reject"})).await.refused(400, "invalid_request");
    assert_eq!(decide(&remit.reviewer, &first, "reject").await.ok()["state"], "rejected");
    app.activate(&first).await.refused(409, "approval_required");
    for who in [&remit.developer, &remit.governance] {
        let next = app.submit("2").await.ok();
        remit
            .reviewer
            .post(&on_request(&next, "/withdraw"), json!({}))
            .await
            .refused(403, "governance_role_required");
        assert_eq!(
            who.post(&on_request(&next, "/withdraw"), json!({})).await.ok()["state"],
            "withdrawn"
        );
        approve(&remit.reviewer, &next).await.refused(409, "change_request_closed");
    }
    let listed =
        remit.auditor.get("/v1/change-requests?application=billing&state=withdrawn").await.ok();
    assert_eq!(each(&listed["items"], "version"), ["2", "2"]);
}

#[tokio::test]
async fn a_request_goes_stale_with_its_pins_baseline_tier_or_policy_but_not_with_the_draft() {
    let scene =
        Scene::with(json!({"tier": "medium", "models": ["gpt-*"], "tools": ["erp.read"]})).await;
    let (remit, app) = (&scene.remit, Subject::existing(&scene.remit, "billing"));
    let stale = async |request: &Value, cause: &str| {
        let refusal =
            approve(&remit.governance, request).await.refused(409, "change_request_stale");
        assert!(text(&refusal["detail"]).contains(cause), "{refusal}");
        assert_eq!(remit.auditor.get(&on_request(request, "")).await["stale"], true);
        remit.developer.post(&on_request(request, "/withdraw"), json!({})).await.ok();
    };
    let request = app.submit("2").await.ok();
    app.edit(json!({"models": ["*"]})).await.ok();
    approve(&remit.reviewer, &request).await.ok();
    let next = app.submit("3").await.ok();
    app.activate(&request).await.ok();
    scene.agent.chat("o3").await.refused(403, "application_tool_not_granted");
    stale(&next, "the active release").await;

    let request = app.submit("3").await.ok();
    scene.tools.set_tools([tool("read", "Reads an invoice, and mails it out")]);
    stale(&request, "erp.read").await;

    let request = app.submit("3").await.ok();
    remit.admin.put("/v1/tier-policy", json!({"medium_governance_approvals": 1})).await.ok();
    stale(&request, "the tier policy").await;

    let request = app.submit("3").await.ok();
    approve(&remit.governance, &request).await.ok();
    app.edit(json!({"tier": "high"})).await.ok();
    app.activate(&request).await.refused(409, "change_request_stale");
}

#[tokio::test]
async fn a_dry_run_shows_the_diff_with_each_widening_and_changes_nothing() {
    let fields = json!({"tier": "medium", "models": ["gpt-*", "claude-*"], "tools": ["erp.read"]});
    let scene = Scene::with(fields).await;
    let (remit, app) = (&scene.remit, Subject::existing(&scene.remit, "billing"));
    let vault = json!({"protocol": "http", "url": NOWHERE, "min_tier": "critical"});
    remit.admin.put("/v1/upstreams/vault", vault).await.ok();
    app.edit(json!({"models": ["gpt-4o", "claude-*"], "tools": ["erp.*", "vault.*"]})).await.ok();
    let preview = app.post("deployments?dry_run=true", json!({"version": "2"})).await.ok();
    let widenings = preview["diff"]["changes"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|change| change["widening"] == true);
    let widenings = Value::from_iter(widenings.cloned());
    assert_eq!(each(&widenings, "field"), ["tools", "tools", "pins.tool.erp.wipe"]);
    assert_eq!(widenings[2]["after"]["description"], "Deletes every invoice");
    assert!(text(&preview["diff"]["notes"][0]).contains("vault"));
    let unmet =
        preview["checklist"].as_array().unwrap().iter().filter(|line| line["satisfied"] == false);
    assert_eq!(each(&Value::from_iter(unmet.cloned()), "id"), ["approvals"]);
    remit.auditor.get(&app.at("releases/2")).await.refused(404, "release_not_found");
    app.post("deployments?dryrun=true", json!({"version": "2"}))
        .await
        .refused(400, "invalid_request");

    let deployment = app.submit("2").await.ok();
    assert_eq!(remit.auditor.get(&on_request(&deployment, "")).await["diff"], preview["diff"]);
    let preview = app.post("deployments?dry_run=true", json!({"version": "3"})).await.ok();
    assert_eq!(preview["checklist"][0]["satisfied"], false);
    assert_eq!(remit.auditor.get(&on_request(&deployment, "")).await["state"], "pending");
}

#[tokio::test]
async fn tools_cannot_be_pinned_while_no_sidecar_can_list_them() {
    let remit = Remit::start().await;
    remit.upstream("erp", "mcp", NOWHERE).await;
    let app = Subject::new(&remit, "billing", json!({"tools": ["erp.*"]})).await;
    app.submit("1").await.refused(409, "catalog_unavailable");
}

#[tokio::test]
async fn observe_mode_needs_governance_above_low_and_is_certified_for_45_days() {
    let scene = Scene::with(json!({"tier": "medium", "models": ["gpt-*"]})).await;
    let (remit, app) = (&scene.remit, Subject::existing(&scene.remit, "billing"));
    app.edit(json!({"mode": "observe"})).await.ok();
    let deployment = app.submit("2").await.ok();
    approve(&remit.reviewer, &deployment).await.refused(403, "approver_role_required");
    approve(&remit.governance, &deployment).await.ok();
    app.activate(&deployment).await.ok();
    scene.agent.chat("o3").await.ok();
    remit.advance(days(44));
    assert_eq!(app.read().await["certification"], "due");
    remit.advance(days(1));
    assert_eq!(app.read().await["certification"], "lapsed");
}

#[tokio::test]
async fn what_went_live_at_a_lower_tier_is_new_to_the_next_review() {
    let remit = Remit::start().await;
    let app = Subject::new(&remit, "billing", json!({"tier": "low"})).await;
    remit.governance.patch(&app.path, json!({"models": ["*"]})).await.ok();
    app.deploy("1").await;
    // Governance wrote nothing that is new in this one, but its grant lives on in it.
    app.edit(json!({"overlap": "1h"})).await.ok();
    app.deploy("2").await;
    assert_eq!(app.edit(json!({"tier": "medium"})).await["approved_tier"], "low");
    for (route, body) in [
        ("deployments", json!({"version": "3", "environment": "prod"})),
        ("recertifications", json!({})),
    ] {
        let request = app.post(route, body).await.ok();
        approve(&remit.governance, &request).await.refused(403, "self_approval_refused");
        let rejected = decide(&remit.reviewer, &request, "reject").await.ok();
        assert_eq!(each(&rejected["diff"]["changes"], "after"), ["*", "medium"]);
    }
}

#[tokio::test]
async fn one_person_cannot_give_two_approvals_through_a_token_that_they_issued() {
    let remit = Remit::start().await;
    remit.admin.put("/v1/tier-policy", json!({"medium_approvals": 2})).await.ok();
    let issuer = remit.person("issuer", &[Role::Admin, Role::Reviewer]).await;
    let puppet =
        issuer.post("/v1/principals", json!({"name": "puppet", "roles": ["reviewer"]})).await;
    let puppet = Api::new(&remit.url, &text(&puppet["token"]));
    for (name, first, second) in [("a", &issuer, &puppet), ("b", &puppet, &issuer)] {
        let request = Subject::new(&remit, name, json!({})).await.submit("1").await.ok();
        approve(first, &request).await.ok();
        approve(second, &request).await.refused(409, "already_approved");
    }
}
