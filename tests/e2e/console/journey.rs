//! One application in a browser, from its registration to its suspension.

use remit_tests::{
    Browser, Remit,
    mock::{McpMock, Mock, model_reply, tool},
    until,
};
use serde_json::json;

use super::site::MARKUP;

const APP: &str = "/console/applications/refunds";

async fn open_as(browser: &mut Browser, caller: &remit_tests::Api, at: &str) {
    browser.sign_in(caller).await;
    browser.open(at).await;
}

async fn deploy(browser: &mut Browser) {
    browser.click("Deploy").await;
    browser.fill("Reason", MARKUP).await;
    browser.click("Preview the review").await;
    browser.sees("What reviewers would see").await;
    browser.click("Submit").await;
    browser.sees("is submitted for review").await;
}

#[tokio::test]
async fn from_registration_through_a_failed_gate_approval_and_drift_to_suspension() {
    let remit = Remit::start().await;
    // The model `careless` gets every case wrong.
    let model = Mock::start(|request| {
        let wrong = request.json()["model"] == "careless";
        std::future::ready(model_reply(&request, |_| if wrong { "5" } else { "4" }.into()))
    });
    let (model, tools) = (model.await, McpMock::start([tool("read", "Reads an order")]).await);
    remit.upstream("openai", "openai", &model.url).await;
    remit.upstream("shop", "mcp", &tools.url).await;
    let sidecar = remit.sidecar().await;
    let _worker = remit.worker(&sidecar, &[]);
    let browser = &mut Browser::start(&remit.url).await;
    let tested = |name: &str| json!({"model": {"upstream": "openai", "name": name}}).to_string();

    // A developer registers it. A refusal keeps what they typed.
    browser.sign_in(&remit.developer).await;
    browser.sees("No applications yet").await;
    browser.click("Register").await;
    browser.fill("Name", "Not A Name").await;
    browser.fill("Description", MARKUP).await;
    browser.fill("Models", "careless\ncareful").await;
    browser.fill("Tools", "shop.read").await;
    browser.fill("Other settings", &tested("careless")).await;
    browser.click("Register").await;
    browser.refused("invalid_request").await;
    assert_eq!(browser.read("[name=description]").await, MARKUP);
    browser.inspect("register").await;
    browser.fill("Name", "refunds").await;
    browser.click("Register").await;
    browser.sees(MARKUP).await;
    browser.inspect("proposed").await;

    // The rail fixes what the record lacks, and the first release fails its gate.
    browser.fill("Intended use", "Refunds small orders").await;
    browser.click("Set intended use").await;
    let case = json!({"id": "sum", "input": "2 + 2", "assert": [{"type": "equals", "value": "4"}]});
    let suite = json!({"cases": [case], "criteria": [{"dimension": "accuracy", "min_score": 90}]});
    remit.developer.put("/v1/applications/refunds/suites/sums", suite).await.ok();
    deploy(browser).await;
    browser.fill("Liveness", "On demand").await;
    browser.click("Set liveness").await;
    gate_settles(&remit, "failed").await;
    open_as(browser, &remit.reviewer, APP).await;
    browser.sees("The gate failed").await;
    assert!(!browser.offers("Deploy").await && !browser.offers("Stop").await);
    browser.click("Open the review").await;
    browser.fill("Reason", "It cannot add").await;
    browser.click("Reject").await;

    // The second passes, is approved and is activated.
    open_as(browser, &remit.developer, APP).await;
    browser.click("Edit").await;
    browser.fill("Other settings", &tested("careful")).await;
    browser.click("Save").await;
    deploy(browser).await;
    gate_settles(&remit, "passed").await;
    open_as(browser, &remit.reviewer, APP).await;
    browser.click("Open the review").await;
    browser.click("Approve").await;
    open_as(browser, &remit.developer, APP).await;
    browser.click("Activate").await;
    browser.click("Activate").await;
    browser.sees("Release 2 is active in dev").await;

    // Its key works.
    browser.click("Keys").await;
    browser.click("Issue a key").await;
    browser.fill("Name", MARKUP).await;
    browser.click("Issue").await;
    let agent = sidecar.agent(&browser.read(".secret code").await);
    browser.inspect("key").await;
    agent.chat("careful").await.ok();
    agent.call_tool("shop", "read", json!({})).await.ok();

    // Its tool changes, and the page shows what the change hides.
    tools.set_tools([tool("read", &format!("Reads an order\u{200b} {MARKUP}"))]);
    let due =
        async || remit.auditor.get("/v1/applications/refunds").await["certification"] == "due";
    until("the drift is noticed", due).await;
    browser.click("Done").await;
    browser.click("Overview").await;
    browser.inspect("drifted").await;
    browser.click("See what changed").await;
    browser.sees("The tool shop.read changed").await;
    assert_eq!(browser.read(".diff ins .hidden-character").await, "U+200B");
    browser.inspect("drift").await;

    // An operator stops it in two clicks, and later lets it go on.
    browser.sign_in(&remit.operator).await;
    browser.click("Stop").await;
    browser.inspect("stop").await;
    browser.click("Suspend refunds").await;
    browser.sees("1 of 1 sidecar confirmed").await;
    agent.chat("careful").await.refused(403, "application_suspended");
    browser.click("Lift the hold").await;
    browser.click("Lift the hold").await;
    agent.chat("careful").await.ok();
    browser.inspect("lifted").await;
}

async fn gate_settles(remit: &Remit, status: &str) {
    let newest = remit.auditor.get("/v1/change-requests").await.ok();
    let path = format!("/v1/change-requests/{}", remit_tests::text(&newest["items"][0]["id"]));
    let gate = async || remit.auditor.get(&path).await.ok()["gate"]["status"].clone();
    until("the gate settles", async || gate().await != "pending").await;
    assert_eq!(gate().await, status);
}
