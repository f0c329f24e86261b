use remit_control::{Role, certification::sweep};
use remit_tests::{
    Scene,
    mock::{Mock, tool},
    until,
};

use super::*;

#[tokio::test]
async fn time_makes_a_certification_due_then_lapsed_and_a_new_review_renews_it() {
    let remit = Remit::start().await;
    let app = Subject::new(&remit, "billing", json!({})).await;
    app.post("recertifications", json!({})).await.refused(409, "application_not_published");
    app.deploy("1").await;
    for (wait, state) in [(334, "certified"), (2, "due"), (28, "due"), (1, "lapsed")] {
        remit.advance(days(wait));
        assert_eq!(app.read().await["certification"], state);
        sweep(&remit.control, remit.project).await.unwrap();
    }
    assert_eq!(
        each(&json!(audited(&remit, "agent.certification.due").await), "reason"),
        ["recertify_window"]
    );
    assert_eq!(audited(&remit, "agent.certification.lapsed").await.len(), 1);

    let request = app.post("recertifications", json!({"reason": "Yearly"})).await.ok();
    assert_eq!(request["kind"], "recertification");
    app.submit("2").await.refused(409, "change_request_open");
    approve(&remit.reviewer, &request).await.ok();
    assert_eq!(app.read().await["certification"], "certified");
    assert_eq!(audited(&remit, "agent.certification.certified").await.len(), 2);
}

#[tokio::test]
async fn the_sidecar_stops_a_lapsed_high_tier_by_its_own_clock() {
    let (remit, model) = (Remit::start().await, Mock::model().await);
    remit.upstream("openai", "openai", &model.url).await;
    remit.advance(days(-181));
    let app = Subject::new(&remit, "billing", json!({"tier": "high"})).await;
    app.deploy("1").await;
    remit.advance(days(181));
    let (key, sidecar) = (app.key().await, remit.sidecar().await);
    let call = async || sidecar.agent(&key).chat("gpt-4o").await;
    assert_eq!(call().await.code(), Some("agent_certification_lapsed"));
    assert_eq!(app.read().await["certification"], "suspended");

    remit.admin.put("/v1/tier-policy", json!({"lapse_action": "warn"})).await.ok();
    call().await.ok();
    assert_eq!(app.read().await["certification"], "lapsed");
    remit.admin.put("/v1/tier-policy", json!({"lapse_action": "suspend"})).await.ok();
    assert_eq!(call().await.code(), Some("agent_certification_lapsed"));
    assert_eq!(audited(&remit, "agent.certification.suspended").await.len(), 1);

    app.pass(&app.post("recertifications", json!({})).await.ok()).await;
    call().await.ok();
}

#[tokio::test]
async fn a_change_of_tier_moves_the_deadline() {
    let remit = Remit::start().await;
    let app = Subject::new(&remit, "billing", json!({})).await;
    app.deploy("1").await;
    remit.advance(days(160));
    assert_eq!(app.edit(json!({"tier": "high"})).await["certification"], "due");
    assert_eq!(app.edit(json!({"tier": "critical"})).await["certification"], "suspended");

    let lowering = remit.governance.patch(&app.path, json!({"tier": "low"})).await.ok();
    approve(&remit.reviewer, &lowering).await.ok();
    approve(&remit.person("second", &[Role::Governance]).await, &lowering).await.ok();
    remit.advance(days(2000));
    let after = app.read().await;
    assert_eq!(
        (&after["certification"], &after["recertify_by"]),
        (&json!("certified"), &Value::Null)
    );
    assert_eq!(
        audited(&remit, "agent.certification.certified").await[1]["reason"],
        "tier_without_cadence"
    );
}

#[tokio::test]
async fn only_a_certified_application_is_marked_due_and_any_tier_needs_a_second_person_to_renew() {
    let remit = Remit::start().await;
    let app = Subject::new(&remit, "notes", json!({"tier": "low"})).await;
    let mark = async |body| remit.operator.post(&app.at("mark-due"), body).await;
    let reason = json!({"reason": "Output drift"});
    mark(reason.clone()).await.refused(409, "agent_not_certified");
    app.deploy("1").await;
    mark(json!({})).await.refused(400, "invalid_request");
    let marked = mark(reason.clone()).await.ok();
    assert_eq!(
        (&marked["certification"], &marked["due_reasons"]),
        (&json!("due"), &json!(["external_mark"]))
    );
    mark(reason).await.refused(409, "agent_not_certified");

    let request = app.post("recertifications", json!({"environment": "prod"})).await.ok();
    assert_eq!(request["state"], "pending");
    approve(&remit.developer, &request).await.refused(403, "self_approval_refused");
    approve(&remit.reviewer, &request).await.ok();
    assert_eq!(app.read().await["certification"], "certified");
}

#[tokio::test]
async fn a_changed_tool_makes_it_due_and_a_recertification_shows_and_pins_the_change() {
    let scene = Scene::start().await;
    let (remit, app) = (&scene.remit, Subject::existing(&scene.remit, "billing"));
    let read = async || scene.agent.call_tool("erp", "read", json!({})).await;
    read().await.ok();
    scene.tools.set_tools([tool("read", "Reads a\0 receipt"), tool("nul\0", "Cannot be pinned")]);
    scene.agent.mcp("erp", "tools/list", json!({})).await;
    until("it is due", async || {
        app.read().await["due_reasons"] == json!(["release_toolkit_drifted"])
    })
    .await;
    read().await.refused(200, "release_toolkit_drifted");

    let request = app.post("recertifications", json!({})).await.ok();
    let change = &request["diff"]["changes"][0];
    assert_eq!(change["before"]["description"], "Reads an invoice");
    assert!(text(&change["after"]).contains("receipt"));
    approve(&remit.reviewer, &request).await.ok();
    read().await.ok();
    assert_eq!(app.read().await["certification"], "certified");
}

#[tokio::test]
async fn a_raised_tier_shows_until_a_review_at_it_takes_the_place_of_the_first() {
    let remit = Remit::start().await;
    remit.admin.put("/v1/tier-policy", json!({"environment_caps": {"dev": "low"}})).await.ok();
    let app = Subject::new(&remit, "billing", json!({"tier": "low"})).await;
    app.deploy("1").await;
    let capped = json!({"version": "1", "environment": "dev", "auto_activate": true});
    app.post("deployments", capped).await.ok();
    let assurance = async || remit.auditor.get(&app.at("assurance")).await.ok();
    let places = |report: &Value, code: &str| {
        let gaps = report["gaps"].as_array().unwrap().iter().filter(|gap| gap["code"] == code);
        Vec::from_iter(gaps.map(|gap| text(&gap["environment"])))
    };

    let raised = app.edit(json!({"tier": "high"})).await.ok();
    assert_eq!(raised["certification"], "certified");
    assert_eq!(each(&raised["warnings"], "code"), ["approved_at_lower_tier"]);
    assert_eq!(places(&assurance().await, "approved_at_lower_tier"), ["prod"]);

    let request = app.post("recertifications", json!({"environment": "prod"})).await.ok();
    app.pass(&request).await;
    assert_eq!(app.read().await["warnings"], json!([]));
    let report = assurance().await;
    assert!(places(&report, "approved_at_lower_tier").is_empty());
    assert_eq!(places(&report, "self_approved"), ["dev"]);
    let prod = &report["deployments"][1];
    assert_eq!(prod["review_id"], request["id"]);
    assert_eq!(each(&prod["approvals"], "approver"), ["governance"]);
    assert_eq!(prod["gate_override"]["by"], "governance");
}
