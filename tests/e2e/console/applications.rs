//! The fleet, and the steps on an application's page.

use jiff::SignedDuration;
use remit_tests::{Browser, Remit, Scene, Signal, Visitor};
use serde_json::json;

use super::site::populated;

const BILLING: &str = "/console/applications/billing";

/// The applications on a page of the fleet, in order.
async fn listed(visitor: &Visitor, path: &str) -> Vec<String> {
    let page = visitor.get(path).await.text();
    let links = page.split(r#"href="/console/applications/"#).skip(1);
    links.map(|rest| rest.split('"').next().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn the_fleet_puts_what_needs_attention_first_and_exports_what_it_shows() {
    let remit = Remit::start().await;
    let medium = || json!({"tier": "medium"});
    remit.application("e-lapsed", medium()).await;
    remit.advance(SignedDuration::from_hours(366 * 24));
    remit.application("a-well", json!({"business_owner": "Zoë 100%"})).await;
    let due = remit.application("d-due", medium()).await;
    remit.operator.post(&format!("{}/mark-due", due.path), json!({"reason": "A test"})).await.ok();
    remit.suspend(&remit.application("f-held", json!({})).await).await;
    let in_review = remit.application("c-in-review", medium()).await;
    let submit = format!("{}/deployments", in_review.path);
    remit.developer.post(&submit, json!({"version": "2"})).await.ok();
    let visitor = Visitor::sign_in(&remit.auditor).await;

    for (query, expected) in [
        ("", &["f-held", "e-lapsed", "d-due", "c-in-review", "a-well"][..]),
        ("search=&tier=low&stage=&concern=", &["f-held", "a-well"]),
        ("concern=lapsed", &["e-lapsed"]),
        ("concern=due", &["d-due"]),
        ("search=+ZO", &["a-well"]),
        ("search=%25", &["a-well"]),
        ("stage=retired", &[]),
    ] {
        assert_eq!(listed(&visitor, &format!("/console?{query}")).await, expected, "{query}");
        let csv = visitor.get(&format!("/console/export?{query}")).await.text();
        let names = csv.lines().skip(1).map(|line| line.split('"').nth(5).unwrap());
        assert_eq!(names.collect::<Vec<_>>(), expected, "{query}");
    }
    for query in ["tier=huge", "after=nowhere", "search=%00"] {
        assert_eq!(visitor.get(&format!("/console?{query}")).await.status, 400, "{query}");
    }
}

#[tokio::test]
async fn the_fleet_is_paged_without_a_gap_or_a_repeat() {
    let remit = Remit::start().await;
    let mut names: Vec<_> = (0..55).map(|n| format!("agent-{n:02}")).collect();
    for name in &names {
        remit.developer.post("/v1/applications", json!({"name": name})).await.ok();
    }
    let hold = json!({"application": "agent-54", "reason": "A test"});
    remit.operator.post("/v1/holds", hold).await.ok();
    names.rotate_right(1);

    let visitor = Visitor::sign_in(&remit.auditor).await;
    let first = visitor.get("/console").await.text();
    let next = first.split(r#"">Next page"#).next().unwrap().rsplit('"').next().unwrap();
    assert_eq!([listed(&visitor, "/console").await, listed(&visitor, next).await].concat(), names);
}

#[tokio::test]
async fn every_tab_is_accessible_and_shows_markup_as_text() {
    let scene = populated().await;
    let mut browser = Browser::start(&scene.remit.url).await;
    browser.sign_in(&scene.remit.governance).await;
    browser.inspect("fleet").await;
    browser.press("/").await;
    browser.press("z").await;
    browser.sees("No application matches").await;
    assert!(browser.path().await.contains("search=z"));
    browser.click("show them all").await;
    browser.click("billing").await;
    browser.inspect("overview").await;
    for tab in
        ["Releases", "Runs", "Calls", "Attestations", "Keys", "Revisions", "Assurance", "Holds"]
    {
        browser.click(tab).await;
        browser.inspect(&tab.to_lowercase()).await;
    }
}

#[tokio::test]
async fn saving_keeps_what_someone_else_changed_meanwhile() {
    let Scene { remit, app, .. } = &Scene::with(json!({"limits": {"calls_per_run": 5}})).await;
    let mut browser = Browser::start(&remit.url).await;
    browser.sign_in(&remit.developer).await;
    browser.open(&format!("{BILLING}/edit")).await;
    let meanwhile = json!({"models": ["o3"], "limits": {"calls_per_run": 9}});
    remit.governance.patch(&app.path, meanwhile).await.ok();
    browser.fill("Description", "Pays invoices").await;
    browser.click("Save").await;

    let saved = remit.auditor.get(&app.path).await.ok();
    assert_eq!(saved["description"], "Pays invoices");
    assert_eq!((&saved["models"], &saved["limits"]["calls_per_run"]), (&json!(["o3"]), &json!(9)));
}

#[tokio::test]
async fn an_owner_rolls_back_revokes_a_key_and_deprecates() {
    let Scene { remit, app, agent, .. } = &Scene::start().await;
    remit.developer.patch(&app.path, json!({"models": ["o3"]})).await.ok();
    remit.deploy("billing", "2").await;
    agent.chat("gpt-4o").await.refused(403, "application_tool_not_granted");
    let mut browser = Browser::start(&remit.url).await;
    browser.sign_in(&remit.developer).await;

    browser.open(&format!("{BILLING}/releases")).await;
    browser.click("1").await;
    browser.inspect("release").await;
    browser.click("Roll back").await;
    browser.click("Roll back").await;
    agent.chat("gpt-4o").await.ok();

    browser.click("Keys").await;
    browser.click("Revoke").await;
    browser.click("Revoke").await;
    agent.chat("gpt-4o").await.refused(401, "invalid_key");

    browser.click("Overview").await;
    browser.click("Deprecate").await;
    browser.click("Change stage").await;
    browser.refused("lifecycle_requirements_unmet").await;
    browser.sees("A successor, or a statement that there is none").await;
    browser.inspect("refused-move").await;
    browser.fill("Successor", "none").await;
    browser.click("Change stage").await;
    assert_eq!(remit.auditor.get(&app.path).await["stage"], "deprecated");
}

#[tokio::test]
async fn the_rail_leads_an_attester_to_the_missing_assessment() {
    let remit = Remit::start().await;
    let fields = json!({"name": "billing", "eu_ai_act_risk_tier": "high"});
    remit.developer.post("/v1/applications", fields).await.ok();
    let mut browser = Browser::start(&remit.url).await;
    browser.sign_in(&remit.attester).await;
    browser.open(BILLING).await;
    browser.sees("Ask a developer").await;
    browser.click("Attach it").await;
    browser.fill("Title", "Assessment of rights").await;
    browser.inspect("attest").await;
    browser.click("Record").await;
    browser.sees("Assessment of rights").await;
    browser.click("Overview").await;
    assert!(!browser.offers("Attach it").await);
}

#[tokio::test]
async fn a_hold_shows_a_slow_sidecar_confirm_without_a_reload() {
    let Scene { remit, agent, .. } = &Scene::start().await;
    let slow = remit.sidecar().await;
    let mut browser = Browser::start(&remit.url).await;
    browser.sign_in(&remit.operator).await;
    browser.open(&format!("{BILLING}/keys")).await;

    slow.signal(Signal::SIGSTOP);
    browser.click("Stop").await;
    browser.click("Suspend billing").await;
    browser.sees("1 of 2 sidecars confirmed").await;
    agent.chat("gpt-4o").await.refused(403, "application_suspended");
    browser.inspect("hold").await;
    slow.signal(Signal::SIGCONT);
    browser.sees("2 of 2 sidecars confirmed").await;
}

#[tokio::test]
async fn a_blank_form_does_not_suspend_the_whole_project() {
    let remit = Remit::start().await;
    let operator = Visitor::sign_in(&remit.operator).await;
    let blank = [("upstream", ""), ("tool", ""), ("reason", "")];
    assert_eq!(operator.post("/console/holds", &blank).await.status, 400);
    operator.post("/console/holds", &[("project", "true"), ("reason", "")]).await.ok();
    let holds = remit.auditor.get("/v1/holds").await.ok();
    assert_eq!(holds["items"].as_array().unwrap().len(), 1);
    assert_eq!(holds["items"][0]["target"], "project");
    remit.developer.post("/v1/applications", json!({"name": "billing"})).await.ok();
    assert_eq!(listed(&operator, "/console?concern=held").await, ["billing"]);
}
