//! Rules on arguments, and a person's approval of one call.

use remit_tests::{Api, Reply, Scene, eventually, text};
use serde_json::{Value, json};

use super::{kill_admin, with_killable_admin};

fn manifest(wait_seconds: u32) -> Value {
    json!({"tools": ["erp.read"], "rules": [
        {"name": "ceiling", "tool": "erp.*", "when": "args.amount > 10000", "then": "deny"},
        {"tool": "erp.read", "when": "args.amount > 1000", "then": "approve", "wait_seconds": wait_seconds},
    ]})
}

async fn pay(agent: &Api, amount: impl Into<Value>) -> Reply {
    agent.call_tool("erp", "read", json!({"amount": amount.into()})).await
}

fn approval_asked_for(reply: Reply) -> String {
    let id = reply.header("x-remit-approval").unwrap().to_owned();
    assert!(reply.text().contains(&id));
    reply.refused(200, "approval_required");
    id
}

async fn decide(scene: &Scene, id: &str, decision: &str) {
    let body = json!({"decision": decision, "reason": "Not our supplier"});
    scene.remit.reviewer.post(&format!("/v1/approvals/{id}/decide"), body).await.ok();
}

async fn in_inbox(scene: &Scene) -> Value {
    eventually("the call is in the inbox", async || {
        let inbox = scene.remit.reviewer.get("/v1/approvals").await.ok();
        inbox["items"].as_array()?.iter().find(|item| item["kind"] == "call").cloned()
    })
    .await
}

#[tokio::test]
async fn a_rule_denies_by_name_and_so_does_what_it_cannot_read() {
    let scene = Scene::with(manifest(0)).await;
    pay(&scene.agent, 1000).await.ok();
    for reply in [
        pay(&scene.agent, 10001).await,
        pay(&scene.agent, "1").await,
        scene.agent.call_tool("erp", "read", json!({})).await,
    ] {
        assert!(reply.text().contains("Rule ceiling"), "{reply:?}");
        reply.refused(200, "rule_denied");
    }
    assert_eq!(scene.tools.called().len(), 1);
}

#[tokio::test]
async fn rules_read_an_http_tools_body_and_query() {
    let scene = Scene::with(manifest(0)).await;
    scene.remit.upstream("bank", "http", &scene.model.url).await;
    let rules =
        json!([{"tool": "bank.POST /pay", "when": "int(args.amount) > 100", "then": "deny"}]);
    let app = scene.remit.application("payer", json!({"tools": ["bank.*"], "rules": rules})).await;
    let agent = scene.sidecar.agent(&app.key);
    agent.post("/bank/pay", json!({"amount": 101})).await.refused(403, "rule_denied");
    agent.post("/bank/pay?amount=101", json!({})).await.refused(403, "rule_denied");
    assert_eq!(scene.model.count(), 0);
    scene.model.reply_next("paid");
    assert_eq!(agent.post("/bank/pay", json!({"amount": 100})).await.text(), "paid");
}

#[tokio::test]
async fn a_bad_rule_is_refused_when_the_draft_is_saved() {
    let scene = Scene::with(manifest(0)).await;
    let rules =
        json!({"rules": [{"tool": "*", "when": "args.a > 1 && amount > 2", "then": "deny"}]});
    let problem =
        scene.remit.developer.patch(&scene.app.path, rules).await.refused(400, "invalid_request");
    assert!(text(&problem["detail"]).contains("rules[0].when: line 1, column 15"), "{problem}");
}

#[tokio::test]
async fn a_call_waits_for_a_person_and_then_goes_on_or_hears_why_not() {
    let scene = Scene::with(manifest(600)).await;
    let review =
        async |decision| decide(&scene, &text(&in_inbox(&scene).await["id"]), decision).await;
    tokio::join!(pay(&scene.agent, 5000), review("approve")).0.ok();
    let rejected = tokio::join!(pay(&scene.agent, 5000), review("reject")).0;
    assert!(rejected.text().contains("Not our supplier"), "{rejected:?}");
    assert_eq!(scene.tools.called().len(), 1);
}

#[tokio::test]
async fn a_later_approval_passes_the_identical_call_once_though_sidecars_race() {
    let scene = Scene::with(manifest(0)).await;
    let second = scene.remit.sidecar().await;
    let id = approval_asked_for(pay(&scene.agent, 5000).await);
    decide(&scene, &id, "approve").await;
    assert_ne!(approval_asked_for(pay(&scene.agent, 5001).await), id);

    let agents = [scene.sidecar.agent(&scene.app.key), second.agent(&scene.app.key)];
    let racing = agents.iter().cycle().take(8).map(|agent| pay(agent, 5000));
    let replies = futures_util::future::join_all(racing).await;
    assert_eq!(replies.iter().filter(|reply| reply.code().is_none()).count(), 1);
    assert_eq!(scene.tools.called().len(), 1);
}

#[tokio::test]
async fn an_approval_does_not_carry_over_to_the_next_release() {
    let scene = Scene::with(manifest(0)).await;
    let id = approval_asked_for(pay(&scene.agent, 5000).await);
    decide(&scene, &id, "approve").await;
    scene.remit.deploy("billing", "2").await;
    assert_ne!(approval_asked_for(pay(&scene.agent, 5000).await), id);
}

#[tokio::test]
async fn a_suspension_ends_the_wait() {
    let scene = Scene::with(manifest(600)).await;
    let suspend = async {
        in_inbox(&scene).await;
        scene.remit.suspend(&scene.app).await
    };
    tokio::join!(pay(&scene.agent, 5000), suspend).0.refused(200, "application_suspended");
}

#[tokio::test]
async fn with_admin_away_only_calls_that_need_a_person_are_refused() {
    let mut scene = with_killable_admin(manifest(600)).await;
    kill_admin(&mut scene);
    pay(&scene.agent, 5000).await.refused(200, "policy_unavailable");
    pay(&scene.agent, 5).await.ok();
}

#[tokio::test]
async fn a_call_that_is_refused_for_now_uses_none_of_its_runs_calls() {
    let mut manifest = manifest(0);
    manifest["limits"] = json!({"calls_per_run": 1});
    let scene = Scene::with(manifest).await;
    let agent = scene.agent.with_header("x-remit-run", "r");
    decide(&scene, &approval_asked_for(pay(&agent, 5000).await), "approve").await;
    pay(&agent, 5000).await.ok();
    pay(&agent, 1).await.refused(200, "limit_exceeded");
}
