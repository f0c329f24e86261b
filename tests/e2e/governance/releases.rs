use remit_tests::{CHAT, Scene, mock::tool};

use super::*;

#[tokio::test]
async fn promotion_deploys_the_frozen_release_under_a_review_of_its_own() {
    let remit = Remit::start().await;
    remit.admin.put("/v1/tier-policy", json!({"environment_caps": {"dev": "low"}})).await.ok();
    let app = Subject::new(&remit, "billing", json!({})).await;
    let in_dev = app
        .post("deployments", json!({"version": "1", "environment": "dev", "auto_activate": true}))
        .await
        .ok();
    assert_eq!((&in_dev["status"], &in_dev["tier"]), (&json!("active"), &json!("low")));
    app.edit(json!({"models": ["*"]})).await.ok();
    let in_prod = app.submit("1").await.ok();
    assert_eq!(
        (&in_prod["status"], &in_prod["release_id"]),
        (&json!("pending"), &in_dev["release_id"])
    );
    let release = remit.auditor.get(&app.at("releases/1")).await.ok();
    assert_eq!(release["manifest"]["models"], json!(["gpt-*"]));
    let canonical = r#"{"agents":[],"mcp_servers":[],"models":["gpt-*"],"plugins":[],"tools":[]}"#;
    assert_eq!(release["digest"], remit_policy::digest::Digest::of(canonical).to_string());
}

#[tokio::test]
async fn a_rollback_restores_an_earlier_release_or_says_why_not() {
    let scene =
        Scene::with(json!({"tier": "medium", "models": ["gpt-*"], "tools": ["erp.read"]})).await;
    let (remit, app) = (&scene.remit, Subject::existing(&scene.remit, "billing"));
    let governance = &remit.governance;
    app.edit(json!({"models": ["claude-*"]})).await.ok();
    app.deploy("2").await;
    decide(&remit.reviewer, &app.submit("rejected").await.ok(), "reject").await.ok();
    scene.agent.chat("gpt-4o").await.refused(403, "application_tool_not_granted");

    governance
        .post(&app.at("releases/1/rollback"), json!({"reason": "x".repeat(201)}))
        .await
        .refused(400, "invalid_request");
    app.roll_back(governance, "9").await.refused(404, "release_not_found");
    app.roll_back(governance, "2").await.refused(409, "release_already_published");
    app.roll_back(governance, "rejected").await.refused(409, "change_request_required");
    app.roll_back(&remit.developer, "1").await.refused(409, "change_request_required");
    let moved = app.roll_back(governance, "1").await.ok();
    assert_eq!((&moved["from"]["version"], &moved["to"]["version"]), (&json!("2"), &json!("1")));
    scene.agent.chat("gpt-4o").await.ok();
    let entry = audited(remit, "application_release.rolled_back").await.pop().unwrap();
    assert_eq!(
        (&entry["subject"], &entry["reason"]),
        (&moved["to"]["release_id"], &json!("A regression"))
    );

    scene.tools.set_tools([tool("read", "Reads everything")]);
    let refusal = app.roll_back(governance, "2").await.refused(409, "release_toolkit_drifted");
    assert_eq!(refusal["drift"], json!(["the tool erp.read changed"]));
    scene.tools.set_tools([tool("read", "Reads an invoice")]);

    app.post("releases/2/withdraw", json!({"reason": "Broken"})).await.ok();
    app.roll_back(governance, "2").await.refused(409, "release_withdrawn");
    app.submit("2").await.refused(409, "release_withdrawn");
    app.deploy("3").await;
    app.post("releases/3/withdraw", json!({})).await.ok();
    scene.agent.chat("gpt-4o").await.refused(403, "application_suspended");
    assert_eq!(app.read().await["certification"], "uncertified");
    app.roll_back(governance, "1").await.refused(409, "application_not_published");
}

#[tokio::test]
async fn a_rollback_revives_no_lapsed_or_under_reviewed_release() {
    let remit = Remit::start().await;
    let app = Subject::new(&remit, "billing", json!({"tier": "low"})).await;
    app.deploy("1").await;
    app.deploy("2").await;
    app.roll_back(&remit.developer, "1").await.ok();
    app.edit(json!({"tier": "medium"})).await.ok();
    app.deploy("3").await;
    app.roll_back(&remit.governance, "1").await.refused(409, "change_request_required");
    remit.advance(days(366));
    app.deploy("4").await;
    app.roll_back(&remit.governance, "3").await.refused(409, "agent_certification_lapsed");
}

#[tokio::test]
async fn withdrawing_from_one_environment_spares_the_others() {
    let remit = Remit::start().await;
    let app = Subject::new(&remit, "billing", json!({"tier": "low"})).await;
    app.deploy("1").await;
    app.post("deployments", json!({"version": "1", "environment": "dev", "auto_activate": true}))
        .await
        .ok();
    let release = app.post("releases/1/withdraw", json!({"environment": "dev"})).await.ok();
    assert_eq!(each(&release["deployments"], "status"), ["withdrawn", "active"]);
    assert_eq!(release["withdrawn"], Value::Null);

    app.edit(json!({"tier": "medium"})).await.ok();
    let pending = app.submit("2").await.ok();
    app.post("releases/2/withdraw", json!({})).await.ok();
    approve(&remit.reviewer, &pending).await.refused(409, "change_request_closed");
}

#[tokio::test]
async fn the_previous_instructions_pass_until_their_release_is_withdrawn() {
    let scene = Scene::with(json!({"models": ["gpt-*"], "instructions": "Be brief."})).await;
    let app = Subject::existing(&scene.remit, "billing");
    let say = async |prompt: &str| {
        scene
            .agent
            .post(
                CHAT,
                json!({"model": "gpt-4o", "messages": [{"role": "system", "content": prompt}]}),
            )
            .await
    };
    app.edit(json!({"instructions": "Be kind."})).await.ok();
    app.deploy("2").await;
    say("Be brief.").await.ok();
    say("Be kind.").await.ok();
    app.post("releases/1/withdraw", json!({})).await.ok();
    assert_eq!(say("Be brief.").await.code(), Some("release_instructions_drifted"));

    app.edit(json!({"instructions": "Be exact.", "overlap": 0})).await.ok();
    app.deploy("3").await;
    assert_eq!(say("Be kind.").await.code(), Some("release_instructions_drifted"));
}
