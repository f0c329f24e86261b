//! Signing in and out, and what ends a session.

use jiff::SignedDuration;
use remit_control::sessions;
use remit_tests::{Api, Browser, Remit, Reply, Visitor, text, until};
use reqwest::Method;
use serde_json::json;

const SIGN_IN: &str = "/console/sign-in";

async fn is_signed_in(visitor: &Visitor) -> bool {
    visitor.get("/console").await.status == 200
}

#[tokio::test]
async fn a_person_signs_in_reaches_the_page_they_asked_for_and_signs_out() {
    let remit = Remit::start().await;
    let mut browser = Browser::start(&remit.url).await;
    browser.open("/console?tier=high").await;
    browser.fill("Token", "remit_token_mistyped").await;
    browser.click("Sign in").await;
    browser.refused("unauthenticated").await;
    assert_eq!(browser.read("#token").await, "remit_token_mistyped");
    browser.inspect("sign-in").await;

    browser.fill("Token", &remit.reviewer.token).await;
    browser.click("Sign in").await;
    assert_eq!(browser.path().await, "/console?tier=high");
    browser.open("/console/no-such-page").await;
    browser.refused("not_found").await;
    browser.inspect("not-found").await;

    browser.click("reviewer default").await;
    browser.click("Sign out").await;
    browser.open("/console").await;
    assert!(browser.path().await.starts_with(SIGN_IN));
}

#[tokio::test]
async fn a_session_works_on_every_replica_until_it_is_signed_out() {
    let remit = Remit::start().await;
    let (replica, here) = (remit.replica(&[]).await, Visitor::sign_in(&remit.auditor).await);
    let there = Visitor { pages: here.pages.at(&replica.url), ..here.clone() };
    assert!(is_signed_in(&there).await);
    there.post("/console/sign-out", &[]).await.ok();
    assert!(!is_signed_in(&here).await);
}

#[tokio::test]
async fn a_session_ends_with_its_token_its_principal_or_its_time() {
    let remit = Remit::start().await;
    let revoked = Visitor::sign_in(&remit.developer).await;
    let disabled = Visitor::sign_in(&remit.reviewer).await;
    let expired = Visitor::sign_in(&remit.auditor).await;

    let tokens = "/v1/principals/developer/tokens";
    let id = text(&remit.admin.get(tokens).await.ok()["items"][0]["id"]);
    remit.admin.delete(&format!("{tokens}/{id}")).await.ok();
    assert!(!is_signed_in(&revoked).await);

    remit.admin.patch("/v1/principals/reviewer", json!({"disabled": true})).await.ok();
    assert!(!is_signed_in(&disabled).await);

    remit.advance(sessions::LIFETIME - SignedDuration::from_mins(10));
    assert!(is_signed_in(&expired).await);
    remit.advance(SignedDuration::from_mins(10));
    assert!(!is_signed_in(&expired).await);
}

#[tokio::test]
async fn a_link_opens_the_console_for_a_time_and_never_the_api() {
    let remit = Remit::start().await;
    let link = sessions::link(&remit.control, &remit.operator.token.clone().into()).await.unwrap();
    let holder = Api::new(&remit.url, link.expose());
    holder.get("/v1/applications").await.refused(401, "unauthenticated");
    assert!(is_signed_in(&Visitor::sign_in(&holder).await).await);

    remit.advance(sessions::LIFETIME);
    let late = Visitor::anonymous(&remit.url).post(SIGN_IN, &[("token", link.expose())]).await;
    assert_eq!(late.status, 401);
}

#[tokio::test]
async fn signing_in_sets_a_guarded_cookie_and_leads_only_to_the_console() {
    let remit = Remit::start().await;
    let (mut nobody, token) = (Visitor::anonymous(&remit.url), remit.auditor.token.as_str());
    for next in ["https://example.com/console", "//example.com", "/v1/audit", "/console\nx: y"] {
        let reply = nobody.post(SIGN_IN, &[("token", token), ("next", next)]).await;
        assert_eq!(reply.header("hx-redirect"), Some("/console"), "{next}");
    }

    let plain_form = (nobody.pages.request(Method::POST, SIGN_IN))
        .header("content-type", "application/x-www-form-urlencoded")
        .body(format!("token={token}"));
    let reply = Reply::of(plain_form).await;
    assert_eq!((reply.status, reply.header("set-cookie")), (403, None));

    nobody.pages = nobody.pages.with_header("origin", "https://remit.example.com");
    let reply = nobody.post(SIGN_IN, &[("token", token)]).await;
    let cookie = reply.header("set-cookie").unwrap();
    for attribute in ["HttpOnly", "SameSite=Lax", "Secure", "Path=/console"] {
        assert!(cookie.contains(attribute), "{attribute}");
    }
    assert!(!cookie.contains(token));
}

#[tokio::test]
async fn a_session_cannot_approve_what_the_issuer_of_its_token_wrote() {
    let remit = Remit::start().await;
    let fields = json!({"name": "billing", "intended_use": "Pays", "liveness": "on_demand"});
    remit.admin.post("/v1/applications", fields).await.ok();
    let submitted =
        remit.admin.post("/v1/applications/billing/deployments", json!({"version": "1"}));
    let decide = format!("/console/changes/{}/decide", text(&submitted.await["approval_id"]));
    let issued = remit.admin.post("/v1/principals/reviewer/tokens", json!({})).await.ok();
    let approval = [("decision", "approve")];

    let borrowed = Visitor::sign_in(&Api::new(&remit.url, &text(&issued["token"]))).await;
    assert!(borrowed.post(&decide, &approval).await.text().contains("self_approval_refused"));
    Visitor::sign_in(&remit.reviewer).await.post(&decide, &approval).await.ok();
}

#[tokio::test]
async fn remit_dev_prints_a_link_that_signs_in_as_each_role() {
    let dir = tempfile::TempDir::new().unwrap();
    let dev = crate::stack::dev::Dev::start(dir.path()).await;
    until("the links are printed", async || dev.process.log().contains("remit init")).await;
    let (printed, mut browser) =
        (dev.process.log(), Browser::start(&dev.caller("admin").url).await);
    assert!(!printed.contains("remit_token"));
    for role in dev.session["tokens"].as_object().unwrap().keys() {
        let mut lines = printed.lines().filter_map(|line| line.trim().split_once(' '));
        let (_, link) = lines.find(|(name, rest)| name == role && rest.contains('#')).unwrap();
        browser.open(link.trim()).await;
        browser.sees("No applications yet").await;
        assert_eq!(browser.read(".account span").await, *role);
    }
}
