//! Upstreams, sidecars, principals, the tier policy and the audit log.

use remit_control::Role;
use remit_tests::{Api, Browser, Remit, Scene, Visitor, mock::Mock, run, text, until};
use serde_json::json;

const MARKUP: &str = r#"<img class="injected">"#;
const AT: &str = "/console/administration";

async fn at(remit: &Remit, who: &Api, page: &str) -> Browser {
    let mut browser = Browser::start(&remit.url).await;
    browser.sign_in(who).await;
    browser.open(&format!("{AT}/{page}")).await;
    browser
}

async fn fill(browser: &mut Browser, fields: &[(&str, &str)]) {
    for (label, value) in fields {
        browser.fill(label, value).await;
    }
}

#[tokio::test]
async fn an_upstream_is_added_edited_and_removed_without_losing_its_other_settings() {
    let remit = Remit::start().await;
    let owner = remit.person("olga", &[Role::Admin, Role::Governance]).await;
    let stored = async || remit.auditor.get("/v1/upstreams/openai").await.ok();
    let mut browser = at(&remit, &owner, "upstreams").await;
    browser.sees("No upstreams yet").await;
    browser.click("Add an upstream").await;
    let fields = [
        ("Name", "openai"),
        ("URL", "http://127.0.0.1:9/v1"),
        ("Secret", "sk-pasted"),
        ("Prices", "gpt-4o 2.5 10\ngpt-5-mini 0.25 2"),
    ];
    fill(&mut browser, &fields).await;
    browser.click("Add").await;
    browser.refused("invalid_request").await;
    browser.inspect("upstream-add").await;
    browser.fill("Secret", "OPENAI").await;
    browser.click("Add").await;

    browser.click("Set up an environment").await;
    let fields = [
        ("Environment", "staging"),
        ("URL", "http://127.0.0.1:9/staging"),
        ("Send", "In a header"),
        ("Header", "x-key"),
    ];
    fill(&mut browser, &fields).await;
    browser.click("Save").await;
    let before = stored().await;
    let again = [("environment", "staging"), ("new", "true"), ("protocol", "mcp")];
    let replaced =
        Visitor::sign_in(&owner).await.post(&format!("{AT}/upstreams/openai"), &again).await;
    assert_eq!(replaced.status, 409);
    assert_eq!(
        before["environments"]["staging"]["credential"],
        json!({"secret": "OPENAI", "header": "x-key"})
    );
    browser.click("Edit").await;
    browser.fill("Lowest tier", "High").await;
    browser.click("Save").await;
    let after = stored().await;
    assert_eq!(
        (&after["min_tier"], &after["environments"]),
        (&json!("high"), &before["environments"])
    );
    assert_eq!(after["prices"]["gpt-5-mini"], json!({"input": 0.25, "output": 2.0}));

    remit.application("billing", json!({"models": ["gpt-*"]})).await;
    remit.upstream("erp", "mcp", "http://127.0.0.1:9/mcp").await;
    browser.open(&format!("{AT}/upstreams/openai")).await;
    browser.inspect("upstream").await;
    browser.click("Upstreams").await;
    browser.inspect("upstreams").await;
    browser.click("Add an upstream").await;
    fill(&mut browser, &[("Name", "openai"), ("URL", "http://127.0.0.1:9/other")]).await;
    browser.click("Add").await;
    browser.refused("conflict").await;

    browser.open(&format!("{AT}/upstreams/openai")).await;
    browser.click("Reset").await;
    browser.click("Reset").await;
    assert_eq!(stored().await["environments"], json!({}));
    browser.click("Edit").await;
    browser.fill("It is a sandbox", "on").await;
    browser.click("Save").await;
    browser.sees("Loosen the upstream openai").await;
    browser.inspect("change-upstream").await;
    assert_eq!(stored().await["sandbox"], false);

    browser.open(&format!("{AT}/upstreams/erp")).await;
    browser.click("Remove").await;
    browser.click("Remove").await;
    remit.auditor.get("/v1/upstreams/erp").await.refused(404, "upstream_not_found");
}

#[tokio::test]
async fn a_sidecar_token_is_shown_once_and_a_gone_sidecar_is_forgotten() {
    let scene = Scene::start().await;
    let remit = &scene.remit;
    let mut browser = at(remit, &remit.admin, "sidecars").await;
    browser.click("Issue a token").await;
    fill(
        &mut browser,
        &[("Name", MARKUP), ("Environments", "prod, staging"), ("Applications", "billing")],
    )
    .await;
    browser.click("Issue").await;
    let token = browser.read(".secret code").await;
    browser.inspect("sidecar-token").await;
    browser.click("Done").await;
    browser.sees("prod, staging").await;
    assert!(!browser.read("body").await.contains(&token));

    let mut gone = remit.sidecar_with(&[], &[("REMIT_TOKEN", &token)]).await;
    gone.agent(&scene.app.key).chat("gpt-4o").await.ok();
    gone.kill();
    let count = async |connected: bool| {
        let all = remit.auditor.get("/v1/sidecars").await.ok();
        all["items"].as_array().unwrap().iter().filter(|one| one["connected"] == connected).count()
    };
    until("admin misses it", async || count(false).await == 1).await;
    browser.open(&format!("{AT}/sidecars")).await;
    browser.inspect("sidecars").await;
    browser.click("Forget").await;
    browser.click("Forget").await;
    assert_eq!((count(true).await, count(false).await), (1, 0));
    browser.click("Revoke").await;
    browser.click("Revoke").await;
    assert!(
        remit.auditor.get("/v1/sidecar-tokens").await.ok()["items"][0]["revoked_at"].is_string()
    );

    let admin = Visitor::sign_in(&remit.admin).await;
    let issued = admin.post(&format!("{AT}/sidecar-tokens"), &[("name", "another")]).await;
    assert!(issued.text().contains("remit_sidecar_"));
    assert_eq!(
        (issued.header("cache-control"), issued.header("set-cookie")),
        (Some("no-store"), None)
    );
}

#[tokio::test]
async fn a_principal_is_added_given_roles_and_tokens_and_disabled() {
    let remit = Remit::start().await;
    let mut browser = at(&remit, &remit.admin, "principals").await;
    browser.click("Add a principal").await;
    fill(&mut browser, &[("Name", MARKUP), ("Kind", "Service"), ("Developer", "on")]).await;
    browser.inspect("principal-add").await;
    browser.click("Add").await;
    let first = Api::new(&remit.url, &browser.read(".secret code").await);
    browser.click("Done").await;
    browser.sees(MARKUP).await;
    browser.inspect("principals").await;
    browser.click(MARKUP).await;
    let path = browser.path().await.replace(AT, "/v1");
    assert_eq!(first.get(&path).await.ok()["roles"], json!(["developer"]));

    browser.click("Issue a token").await;
    fill(&mut browser, &[("Name", "pipeline"), ("Last day", "2099-01-31")]).await;
    browser.click("Issue").await;
    let second = Api::new(&remit.url, &browser.read(".secret code").await);
    browser.click("Done").await;
    browser.sees("pipeline").await;
    browser.inspect("principal").await;
    browser.fill("Developer", "off").await;
    browser.click("Save roles").await;
    assert_eq!(second.get(&path).await.ok()["roles"], json!([]));

    browser.click("Revoke").await;
    browser.click("Revoke").await;
    second.get(&path).await.refused(401, "unauthenticated");
    browser.click("Disable").await;
    browser.sees("You can enable them again.").await;
    browser.inspect("principal-disable").await;
    browser.click("Disable").await;
    first.get(&path).await.refused(401, "unauthenticated");
    browser.click("Enable").await;
    first.get(&path).await.ok();
}

#[tokio::test]
async fn the_tier_policy_sends_only_what_was_edited() {
    let remit = Remit::start().await;
    let policy = async || remit.auditor.get("/v1/tier-policy").await.ok();
    let mut browser = at(&remit, &remit.governance, "tier-policy").await;
    browser.inspect("tier-policy").await;
    remit.governance.put("/v1/tier-policy", json!({"quiet_period_days": 60})).await.ok();
    fill(
        &mut browser,
        &[("Approvals, high", "2"), ("Legal, high", "on"), ("On a lapse, medium", "Suspend")],
    )
    .await;
    browser.click("Save the policy").await;
    let now = policy().await;
    let names = ["high_approvals", "high_attestations", "medium_lapse_action", "quiet_period_days"];
    assert_eq!(json!(names.map(|name| &now[name])), json!([2, ["legal"], "suspend", 60]));

    browser.fill("Caps", "dev low").await;
    browser.click("Save the policy").await;
    browser.refused("forbidden").await;
    fill(&mut browser, &[("Caps", ""), ("Legal, high", "off")]).await;
    browser.click("Save the policy").await;
    browser.sees("Loosen the tier policy").await;

    browser.open(&format!("{AT}/tier-policy?scope=platform")).await;
    assert!(!browser.offers("Save the policy").await);
    browser.inspect("tier-policy-read").await;
    browser.sign_in(&remit.admin).await;
    browser.open(&format!("{AT}/tier-policy?scope=platform")).await;
    browser.fill("Caps", "dev low, staging medium").await;
    browser.click("Save the policy").await;
    assert_eq!(policy().await["environment_caps"], json!({"dev": "low", "staging": "medium"}));
}

#[tokio::test]
async fn an_auditor_filters_the_log_and_verifies_its_export() {
    let scene = Scene::with(json!({"tier": "medium", "models": ["gpt-*"]})).await;
    let remit = &scene.remit;
    let (status, hold) =
        (format!("{}/status", scene.app.path), json!({"status": "suspended", "reason": MARKUP}));
    remit.attester.post(&status, hold.clone()).await.refused(403, "forbidden");
    remit.operator.post(&status, hold).await.ok();

    let mut browser = at(remit, &remit.auditor, "audit").await;
    browser.click(MARKUP).await;
    browser.inspect("audit").await;
    fill(&mut browser, &[("Application", "billing"), ("Outcome", "Refused")]).await;
    browser.click("Filter").await;
    let shown = browser.read("main .card").await;
    assert!(shown.contains("attester") && shown.matches("\"sequence\"").count() == 1, "{shown}");
    browser.click("Export").await;
    browser.inspect("audit-export").await;
    let command = browser.read("#export pre").await;

    let auditor = Visitor::sign_in(&remit.auditor).await;
    let file = auditor.get(&format!("{AT}/audit/export")).await;
    assert!(file.header("content-disposition").unwrap().starts_with("attachment"));
    std::fs::write(remit.dir.path().join("FILE"), &file.bytes).unwrap();
    run(&mut remit.cli(&remit.auditor, &Vec::from_iter(command.split(' ').skip(1)))).await.ok();

    let first = remit.auditor.get("/v1/audit").await.ok();
    let day = text(&first["items"][0]["at"])[..10].to_owned();
    let finds = async |query: &str| {
        auditor.get(&format!("{AT}/audit?{query}")).await.text().contains("class=\"logged\"")
    };
    assert!(finds(&format!("from={day}&to={day}")).await);
    assert!(
        !finds("to=2020-01-01").await
            && !finds("from=2999-01-01").await
            && !finds("actor=nobody").await
    );
    assert_eq!(auditor.get(&format!("{AT}/audit?from=yesterday")).await.status, 400);

    for page in [
        "upstreams",
        "upstreams/erp",
        "sidecars",
        "principals",
        "principals/admin",
        "tier-policy",
        "webhooks",
    ] {
        let page = auditor.get(&format!("{AT}/{page}")).await;
        assert!(page.status == 200, "{page:?}");
        let main =
            page.text().split("<main").nth(1).unwrap().split("</main>").next().unwrap().to_owned();
        assert!(!main.contains("<button"), "{main}");
    }
}

#[tokio::test]
async fn a_webhook_is_added_tested_rotated_and_removed() {
    let scene = Scene::start().await;
    let remit = &scene.remit;
    let receiver = Mock::start(async |_| "ok").await;
    let mut worker = remit.worker(&scene.sidecar, &["--webhook-allow-host", "127.0.0.1"]);
    let stored = async || remit.auditor.get("/v1/webhooks/reviews").await;
    let mut browser = at(remit, &remit.admin, "webhooks").await;
    browser.sees("No webhooks yet").await;
    browser.click("Add a webhook").await;
    let url = format!("{}/T0/private-path", receiver.url);
    fill(&mut browser, &[("Name", "reviews"), ("URL", &url), ("gate.settled", "off")]).await;
    browser.inspect("webhook-add").await;
    browser.click("Add").await;
    let secret = browser.read(".secret code").await;
    browser.click("Done").await;
    browser.sees("approval.waiting").await;
    browser.inspect("webhooks").await;

    browser.click("reviews").await;
    browser.click("Edit").await;
    browser.fill("Format", "A Slack message").await;
    browser.click("Save").await;
    let edited = stored().await.ok();
    assert_eq!(
        (&edited["format"], edited["events"].as_array().unwrap().len()),
        (&json!("slack"), 8)
    );
    browser.click("Send a test").await;
    let path = "/v1/webhooks/reviews/deliveries?state=delivered";
    worker
        .until("it is delivered", async || remit.auditor.get(path).await["items"] != json!([]))
        .await;
    assert!(receiver.last().json()["text"].is_string());
    browser.open(&format!("{AT}/webhooks/reviews")).await;
    browser.sees("Answered 200").await;
    let page = browser.read("body").await;
    assert!(!page.contains(&secret) && !page.contains("private-path"), "{page}");
    browser.inspect("webhook").await;

    browser.click("Rotate").await;
    browser.click("Rotate").await;
    let rotated = browser.read(".secret code").await;
    assert!(rotated.starts_with("whsec_") && rotated != secret);
    browser.click("Done").await;
    browser.click("Remove").await;
    browser.click("Remove").await;
    stored().await.refused(404, "webhook_not_found");
}
