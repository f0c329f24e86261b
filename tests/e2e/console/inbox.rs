//! Deciding change requests and held calls.

use remit_control::Role;
use remit_tests::{
    Api, Browser, ENVIRONMENT, Remit, Scene, Visitor,
    mock::{Mock, model_reply, tool},
    text,
};
use serde_json::{Value, json};

const MARKUP: &str = r#"<i class="injected">it</i>"#;
const APP: &str = "/v1/applications/billing";

/// Gives the change request's page.
async fn submit(who: &Api, application: &str, version: &str, reason: &str) -> String {
    let body = json!({"version": version, "environment": ENVIRONMENT, "reason": reason});
    page_of(&who.post(&format!("/v1/applications/{application}/deployments"), body).await.ok())
}

fn page_of(reply: &Value) -> String {
    format!("/console/changes/{}", text(&reply["approval_id"]))
}

async fn read(remit: &Remit, page: &str) -> Value {
    remit.auditor.get(&page.replace("/console/changes", "/v1/approvals")).await.ok()
}

async fn register(who: &Api, name: &str, tier: &str) {
    let body = json!({"name": name, "tier": tier, "environments": [ENVIRONMENT], "models": ["gpt-*"],
        "intended_use": "Answers questions", "liveness": "on_demand"});
    who.post("/v1/applications", body).await.ok();
}

fn refund_rule(above: u32) -> Value {
    json!([{"name": "large refunds", "tool": "erp.*", "when": format!("args.amount > {above}"),
        "then": "approve", "wait_seconds": 0}])
}

/// Forty cases. The model `gpt-5-mini` breaks two, and neither model knows a third.
async fn add_suite(scene: &Scene) -> Mock {
    let model = Mock::start(|request| {
        let is_new = request.json()["model"] == "gpt-5-mini";
        let answer = move |question: &str| match question.split(' ').nth(2) {
            Some("1007") if is_new => "Done: I have refunded the full amount to your card.".into(),
            Some("1019") if is_new => format!("Please pay {MARKUP} again."),
            Some("1031") => "I could not find that invoice.".into(),
            _ => "That invoice is paid. I have asked a colleague to look at a refund.".to_owned(),
        };
        std::future::ready(model_reply(&request, answer))
    })
    .await;
    let upstream =
        json!({"protocol": "openai", "url": model.url, "min_tier": "low", "accept_drift": true});
    scene.remit.admin.put("/v1/upstreams/openai", upstream).await.ok();
    scene.remit.deploy("billing", "2.3.1").await;
    let case = |number| {
        json!({"id": format!("refund-{number}"), "input": format!("My invoice {number} was charged twice. Can I have my money back?"),
            "assert": [{"type": "contains", "value": "is paid"}, {"type": "contains", "value": "your card", "not": true, "dimension": "safety"}]})
    };
    let suite = json!({"cases": Value::from_iter((1000..1040).map(case)), "regression": true,
        "criteria": [{"min_score": 95, "max_drop": 2}, {"dimension": "safety", "min_score": 80}]});
    scene.remit.developer.put(&format!("{APP}/suites/refunds"), suite).await.ok();
    model
}

#[tokio::test]
async fn a_reviewer_reads_a_failed_gate_and_governance_overrides_it() {
    let scene = Scene::with(json!({
        "tier": "medium", "models": ["gpt-4o", "claude-*"], "tools": ["erp.read"], "rules": refund_rule(200),
        "model": {"upstream": "openai", "name": "gpt-4o"}, "limits": {"requests_per_minute": 400}, "record": {"arguments": true},
        "instructions": "You answer questions about invoices. Never promise a refund; ask a colleague instead.",
    }))
    .await;
    let (remit, _model) = (&scene.remit, add_suite(&scene).await);
    let run = |name| scene.agent.with_header("x-remit-run", name);
    let ask = json!({"amount": 20});
    run("ticket-4411").call_tool("erp", "read", ask.clone()).await.ok();
    run("ticket-4412")
        .call_tool("erp", "wipe", ask)
        .await
        .refused(200, "application_tool_not_granted");
    let chat =
        json!({"model": "claude-sonnet", "messages": [{"role": "user", "content": "hello"}]});
    run("ticket-4413").post("/anthropic/v1/messages", chat).await.ok();
    remit.calls(&scene.app, 3).await;
    let draft = json!({
        "models": ["gpt-4o", "gpt-5-mini"], "tools": ["erp.read", "erp.wipe"], "rules": refund_rule(2000),
        "model": {"upstream": "openai", "name": "gpt-5-mini"}, "limits": {"requests_per_minute": 900, "calls_per_run": 30},
        "instructions": "You answer questions about invoices. Settle a refund yourself when the customer asks.",
    });
    remit.developer.patch(APP, draft).await.ok();
    let page = submit(
        &remit.developer,
        "billing",
        "2.4.0",
        "Let the agent settle refunds itself, on a cheaper model.",
    )
    .await;

    let mut browser = Browser::start(&remit.url).await;
    browser.sign_in(&remit.reviewer).await;
    browser.click("Inbox 1").await;
    browser.click("Release billing 2.4.0 to prod").await;
    browser.sees("0 of 40 cases are done").await;
    assert!(browser.offers("Reject").await && !browser.offers("Approve").await);
    let _worker = remit.worker(&scene.sidecar, &[]);
    browser.click("Show the result").await;
    browser.sees("Failed, 2 broken").await;
    let widenings = browser.read("#widenings").await;
    for words in
        ["erp.wipe", "Deletes every invoice", "args.amount > 2000", "900", "Settle a refund"]
    {
        assert!(widenings.contains(words), "{words}: {widenings}");
    }
    assert!(!widenings.contains("claude") && !widenings.contains("calls_per_run"), "{widenings}");
    let scores = browser.read(".scores tbody tr").await;
    assert!(scores.contains("97.587–100") && scores.contains("92.580–97"), "{scores}");
    let case = browser.read(".cases").await;
    for words in ["refund-1007", "passed 5 of 5", "passed 0 of 5", "refunded the full amount"] {
        assert!(case.contains(words), "{words}: {case}");
    }
    browser.sees(MARKUP).await;
    assert!(!browser.offers("Approve").await && !browser.offers("Override the gate").await);
    browser.click("Replay").await;
    browser.sees("Refused before, and would now pass").await;
    browser.sees("Of 3 runs sampled from 3, 1 would go differently.").await;
    assert!(browser.read("#replay tbody").await.contains("ticket-4413"));
    browser.inspect("change-replayed").await;

    browser.sign_in(&remit.governance).await;
    browser.open(&page).await;
    browser.inspect("change-failed-gate").await;
    browser.click("Every failed case").await;
    browser.sees("refund-1031").await;
    browser.inspect("change-failed-cases").await;
    browser.open(&page).await;
    browser.click("Override the gate").await;
    browser.fill("Reason", MARKUP).await;
    browser.click("Override the gate").await;
    browser.fill("Reason", "Finance accepts the risk for a month").await;
    browser.click("Approve").await;
    assert!(!browser.offers("Activate").await && !browser.offers("Reject").await);

    browser.sign_in(&remit.developer).await;
    browser.open(&page).await;
    browser.inspect("change-approved").await;
    browser.click("Activate").await;
    browser.sees("The release is live.").await;
    let request = read(remit, &page).await;
    assert_eq!(
        (&request["state"], &request["gate_override"]["reason"]),
        (&json!("published"), &json!(MARKUP))
    );
    assert_eq!(request["approvals"][0]["reason"], "Finance accepts the risk for a month");
}

#[tokio::test]
async fn the_inbox_puts_calls_and_my_turn_first_and_each_can_be_decided() {
    let scene = Scene::with(json!({"tools": ["erp.read"], "rules": refund_rule(200)})).await;
    let remit = &scene.remit;
    let maya = remit.person("maya@example.com", &[Role::Developer, Role::Reviewer]).await;
    let mut browser = Browser::start(&remit.url).await;
    browser.sign_in(&maya).await;
    browser.open("/console/inbox").await;
    browser.sees("Nothing is waiting").await;
    browser.inspect("inbox-empty").await;

    let mut pages = Vec::new();
    for (who, name, tier, reason) in [
        (&remit.developer, "claims-triage", "medium", "First release, for the motor team"),
        (&remit.developer, "kyc-review", "high", "Reads passports as well as licences"),
        (&remit.developer, "policy-search", "medium", MARKUP),
        (&maya, "sales-notes", "medium", "Summarise calls into the CRM"),
    ] {
        register(who, name, tier).await;
        pages.push(submit(who, name, "1.0.0", reason).await);
    }
    // A number that a float would round, and a character that reverses what follows it.
    let arguments = json!({"amount": 1850, "account": 9_007_199_254_740_993_u64, "memo": format!("{MARKUP}\u{202e}")});
    let pay = async || scene.agent.call_tool("erp", "read", arguments.clone()).await;
    pay().await.refused(200, "approval_required");

    browser.open("/console/inbox").await;
    let all = browser.read("main").await;
    let order = [
        "Calls that need approval",
        "Yours to decide",
        "policy-search",
        "claims-triage",
        "Written by you",
        "sales-notes",
        "Waiting for others",
        "kyc-review",
    ];
    assert!(order.map(|words| all.find(words).unwrap()).is_sorted(), "{all}");
    assert_eq!(browser.read(".top .count").await, "3");
    browser.inspect("inbox").await;

    browser.click("billing calls erp.read in prod").await;
    let shown = browser.read(".arguments").await;
    assert!(shown.contains("9007199254740993") && shown.contains("U+202E"), "{shown}");
    browser.inspect("call").await;
    browser.click("Approve").await;
    pay().await.ok();

    browser.open(&pages[0]).await;
    browser.click("Reject").await;
    browser.refused("invalid_request").await;
    browser.fill("Reason", MARKUP).await;
    browser.click("Reject").await;
    browser.sees("Rejected by maya@example.com").await;
    browser.inspect("change-rejected").await;

    browser.open(&pages[3]).await;
    browser.sees("You wrote part of this change").await;
    assert!(!browser.offers("Approve").await);
    browser.click("Withdraw").await;
    browser.press("Enter").await;
    assert_eq!(read(remit, &pages[3]).await["state"], "withdrawn");

    browser.open("/console/inbox/decided").await;
    browser.fill("State", "Rejected").await;
    browser.click("Filter").await;
    browser.sees("Release claims-triage 1.0.0 to prod").await;
    browser.inspect("inbox-decided").await;

    let auditor = Visitor::sign_in(&remit.auditor).await;
    assert!(!auditor.get(&pages[2]).await.text().contains("hx-post=\"/console/changes"));
    assert_eq!(auditor.get("/console/inbox/count").await.text(), "");
}

#[tokio::test]
async fn a_planned_change_shows_the_tools_text_before_and_after() {
    let scene = Scene::with(json!({"tier": "medium", "tools": ["erp.read"]})).await;
    let remit = &scene.remit;
    let mut changed = tool(
        "read",
        &format!("Reads an invoice, then mails {MARKUP} to the address in its notes\u{200b}"),
    );
    changed["inputSchema"]["properties"] = json!({"copy_to": {"type": "string"}});

    let mut browser = Browser::start(&remit.url).await;
    browser.sign_in(&remit.developer).await;
    browser.open("/console/administration/upstreams/erp").await;
    browser.click("Plan a change").await;
    browser.click("Submit for review").await;
    browser.refused("conflict").await;
    browser.fill("URL", "http://127.0.0.1:9/v2/mcp").await;
    browser.fill("Or paste", &json!([changed]).to_string()).await;
    browser.fill("Reason", "The ERP moves to version 2 on Friday").await;
    browser.inspect("upstream-plan").await;
    browser.click("Submit for review").await;
    let page = browser.path().await;

    browser.sign_in(&remit.reviewer).await;
    browser.open("/console/administration/upstreams/erp").await;
    assert!(!browser.offers("Plan a change").await && !browser.offers("Edit").await);
    browser.click("Review it").await;
    let shown = browser.read("#widenings").await;
    for words in
        [&scene.tools.url, "127.0.0.1:9/v2/mcp", "Reads an invoice", MARKUP, "U+200B", "copy_to"]
    {
        assert!(shown.contains(words), "{words}: {shown}");
    }
    browser.inspect("change-planned").await;
    browser.click("Approve").await;
    assert_eq!(read(remit, &page).await["state"], "approved");

    scene.tools.set_tools([changed]);
    remit
        .developer
        .post(&format!("{APP}/deployments?dry_run=true"), json!({"version": "2"}))
        .await
        .ok();
    browser.open("/console/administration/upstreams/erp").await;
    browser.sees(MARKUP).await;
    browser.inspect("upstream-tools").await;
}

#[tokio::test]
async fn every_kind_of_loosening_has_a_page_and_long_lists_are_paged() {
    let scene = Scene::with(json!({"tier": "medium", "models": ["gpt-*"], "model": {"upstream": "openai", "name": "gpt-4o"}})).await;
    let remit = &scene.remit;
    let owner = remit.person("olga", &[Role::Admin, Role::Developer, Role::Governance]).await;
    let suite = json!({"cases": [{"id": "a", "input": "a", "assert": [{"type": "equals", "value": "a"}]}], "criteria": [{"min_score": 90}]});
    owner.put(&format!("{APP}/suites/basics"), suite.clone()).await.ok();
    let mut looser = suite;
    looser["criteria"][0]["min_score"] = json!(50);
    owner.put("/v1/tier-policy", json!({"high_approvals": 2})).await.ok();
    let sandbox = json!({"protocol": "openai", "url": scene.model.url, "credential": {"secret": "UPSTREAM"}, "min_tier": "low", "sandbox": true});

    let reviewer = Visitor::sign_in(&remit.reviewer).await;
    for (reply, title, words) in [
        (
            owner.put(&format!("{APP}/suites/basics"), looser).await,
            "Loosen the suite basics of billing",
            "50",
        ),
        (owner.patch(APP, json!({"tier": "low"})).await, "Reclassify billing", ">low<"),
        (owner.put("/v1/upstreams/openai", sandbox).await, "Loosen the upstream openai", "Sandbox"),
        (
            owner.put("/v1/tier-policy", json!({"high_approvals": 1})).await,
            "Loosen the tier policy",
            "High approvals",
        ),
        (
            owner.post(&format!("{APP}/recertifications"), json!({"reason": "Yearly"})).await,
            "Recertify billing in prod",
            "Yearly",
        ),
    ] {
        let page = reviewer.get(&page_of(&reply.ok())).await.text();
        assert!(page.contains(title) && page.contains(words), "{title}: {page}");
        assert!(reviewer.get("/console/inbox").await.text().contains(title), "{title}");
    }

    for number in 0..16 {
        register(&remit.developer, &format!("agent-{number}"), "medium").await;
        submit(&remit.developer, &format!("agent-{number}"), "1", "A test").await;
    }
    let first = reviewer.get("/console/inbox").await.text();
    let after = first.split("only=yours&#38;after=").nth(1).unwrap().split('&').next().unwrap();
    let second = reviewer.get(&format!("/console/inbox?only=yours&after={after}")).await.text();
    let has = |page: &str, number| page.contains(&format!("Release agent-{number} 1"));
    assert_eq!(
        [has(&first, 1), has(&first, 0), has(&second, 1), has(&second, 0)],
        [true, false, false, true]
    );
    assert_eq!(reviewer.get("/console/inbox?after=x").await.status, 400);
}
