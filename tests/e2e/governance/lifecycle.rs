use remit_tests::Scene;

use super::*;

async fn unmet(app: &Subject<'_>, to: &str) -> Vec<Value> {
    let view = app.remit.auditor.get(&app.at("lifecycle")).await.ok();
    let step = view["reachable"].as_array().unwrap().iter().find(|step| step["to"] == to).unwrap();
    let lines =
        step["requirements"].as_array().unwrap().iter().filter(|line| line["satisfied"] == false);
    let shown: Vec<_> = lines.map(|line| line["id"].clone()).collect();
    if !shown.is_empty() {
        let refusal = app.remit.governance.post(&app.at("lifecycle"), json!({"to": to})).await;
        assert_eq!(
            each(&refusal.refused(409, "lifecycle_requirements_unmet")["missing"], "id"),
            shown
        );
    }
    shown
}

#[tokio::test]
async fn each_step_shows_its_checklist_and_none_can_be_skipped() {
    let remit = Remit::start().await;
    let bare = json!({"technical_owner": null, "intended_use": null, "liveness": null});
    let app = Subject::new(&remit, "billing", bare).await;
    assert_eq!(unmet(&app, "approved").await, ["contract", "owner", "intended_use"]);
    app.post("lifecycle", json!({"to": "active"})).await.refused(409, "lifecycle_stage_skipped");
    for field in ["stage", "lifecycle_stage", "status"] {
        let refusal =
            app.edit(json!({field: "active"})).await.refused(409, "lifecycle_gate_required");
        assert!(text(&refusal["detail"]).contains("/lifecycle"));
    }
    remit
        .developer
        .post("/v1/applications", json!({"name": "b", "stage": "active"}))
        .await
        .refused(409, "lifecycle_gate_required");

    app.edit(json!({"technical_owner": "developer", "intended_use": "Invoices"})).await.ok();
    let deployment = app.submit("1").await.ok();
    let moved =
        app.post("lifecycle", json!({"to": "approved", "approver": "Dana Reyes"})).await.ok();
    let transition = &moved["transitions"][0];
    assert_eq!(
        (&transition["approver"], &transition["recorded_by"]),
        (&json!("Dana Reyes"), &json!("developer"))
    );
    assert_eq!(unmet(&app, "active").await, ["approver", "liveness"]);
    app.activate(&deployment).await.refused(409, "approval_required");

    app.edit(json!({"liveness": "scheduled"})).await.ok();
    app.pass(&deployment).await;
    app.activate(&deployment).await.ok();
    app.edit(json!({"models": ["gpt-4o"]})).await.ok();
    assert!(unmet(&app, "active").await.is_empty());
    app.edit(json!({"models": ["*"]})).await.ok();
    assert_eq!(unmet(&app, "active").await, ["no_unapproved_widening"]);
    assert_eq!(unmet(&app, "deprecated").await, ["successor"]);
    app.post("lifecycle", json!({"to": "deprecated", "successor": "billing"}))
        .await
        .refused(400, "invalid_request");
    assert_eq!(
        app.post("lifecycle", json!({"to": "deprecated", "successor": "billing-2"})).await.ok()["successor"],
        "billing-2"
    );
}

#[tokio::test]
async fn moving_back_is_free_and_retiring_waits_for_a_quiet_period() {
    let scene = Scene::start().await;
    let (remit, app) = (&scene.remit, Subject::existing(&scene.remit, "billing"));
    app.post("lifecycle", json!({"to": "approved"})).await.ok();
    scene.agent.chat("gpt-4o").await.refused(403, "application_suspended");
    app.post("lifecycle", json!({"to": "active"})).await.ok();
    scene.agent.chat("gpt-4o").await.ok();
    remit.calls(&scene.app, 2).await;

    let retire = async || {
        remit
            .admin
            .post(&app.at("status"), json!({"status": "retired", "reason": "Replaced"}))
            .await
    };
    let refusal = retire().await.refused(409, "lifecycle_requirements_unmet");
    assert_eq!(each(&refusal["missing"], "id"), ["deprecated", "quiet_period"]);
    app.post("lifecycle", json!({"to": "deprecated", "successor": "none"})).await.ok();
    scene.agent.chat("gpt-4o").await.ok();
    remit.advance(days(29));
    assert_eq!(unmet(&app, "retired").await, ["quiet_period"]);
    remit.advance(days(2));
    let retired = retire().await.ok();
    assert_eq!(
        (&retired["status"], &retired["deployments"][0]["status"]),
        (&json!("retired"), &json!("retired"))
    );
    remit.advance(days(-31));

    remit_tests::until("it stops", async || {
        scene.agent.chat("gpt-4o").await.code() == Some("application_suspended")
    })
    .await;
    app.submit("2").await.refused(409, "application_suspended");
    app.post("keys", json!({"name": "late"})).await.refused(409, "application_suspended");
    app.post("lifecycle", json!({"to": "active"})).await.refused(409, "application_retired");
}

#[tokio::test]
async fn an_application_that_never_ran_retires_at_once_with_its_open_requests() {
    let remit = Remit::start().await;
    let app = Subject::new(&remit, "billing", json!({})).await;
    let pending = app.submit("1").await.ok();
    remit
        .governance
        .post(&app.at("status"), json!({"status": "retired", "reason": "Dropped"}))
        .await
        .ok();
    approve(&remit.reviewer, &pending).await.refused(409, "change_request_closed");
}

#[tokio::test]
async fn a_high_risk_system_needs_a_person_and_an_unexpired_impact_assessment() {
    let remit = Remit::start().await;
    let app =
        Subject::new(&remit, "hiring", json!({"tier": "low", "eu_ai_act_risk_tier": "high"})).await;
    let service = json!({"name": "ci", "kind": "service", "roles": ["admin"]});
    let ci =
        Api::new(&remit.url, &text(&remit.admin.post("/v1/principals", service).await["token"]));
    let submit = json!({"version": "1", "environment": "prod"});
    let refusal =
        ci.post(&app.at("deployments"), submit).await.refused(409, "lifecycle_requirements_unmet");
    assert_eq!(each(&refusal["missing"], "id"), ["impact_assessment", "human_approver"]);

    let until =
        |count| json!({"title": "FRIA 7", "valid_until": remit.control.now() + days(count)});
    app.attest("impact_assessment", until(-1)).await.ok();
    let refusal = app.submit("1").await.refused(409, "lifecycle_requirements_unmet");
    assert!(text(&refusal["missing"][0]["fix"]).contains("FRIA 7"));
    app.attest("fria", until(1)).await.ok();
    let deployment = app.submit("1").await.ok();
    remit.advance(days(2));
    app.activate(&deployment).await.ok();

    let mut step = json!({"to": "deprecated", "successor": "none"});
    ci.post(&app.at("lifecycle"), step.clone()).await.refused(409, "lifecycle_requirements_unmet");
    step["approver"] = json!("ci");
    app.post("lifecycle", step.clone()).await.refused(409, "lifecycle_requirements_unmet");
    step["approver"] = json!("governance");
    let moved = ci.post(&app.at("lifecycle"), step).await.ok();
    assert_eq!(each(&moved["transitions"], "recorded_by"), ["developer", "developer", "ci"]);
}
