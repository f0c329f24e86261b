//! Every page and form that links lead to: as nobody, without the proof, and as every role.

use std::collections::BTreeSet;

use remit_control::Role::{self, *};
use remit_tests::{Api, Browser, Remit, Visitor, text};
use serde_json::json;

use super::site::{MARKUP, NOWHERE, Site, populated};

const ROLES: [Role; 8] =
    [Admin, Developer, Reviewer, Governance, Operator, Attester, Auditor, PlatformAdmin];

type Fields = &'static [(&'static str, &'static str)];

/// The end of each form's address, who may post it, and sound fields for it. The developer owns
/// the applications and wrote the change requests; the operator placed the holds.
const FORMS: &[(&str, &[Role], Fields)] = &[
    ("/sign-out", &ROLES, &[]),
    ("/register", &[Admin, Developer], &[("name", "new")]),
    ("/edit", &[Developer, Governance], &[("description", "Edited")]),
    ("/deploy", &[Admin, Developer], &[("version", "9")]),
    ("/deploy/preview", &[Admin, Developer], &[("version", "9")]),
    ("/deployments/*/activate", &[Admin, Developer], &[]),
    ("/lifecycle", &[Admin, Developer, Governance], &[("to", "proposed")]),
    ("/recertify", &[Admin, Developer, Governance], &[]),
    ("/mark-due", &[Governance, Operator], &[("reason", "A test")]),
    ("/releases/*/rollback", &[Admin, Developer, Governance], &[]),
    ("/releases/*/withdraw", &[Admin, Developer, Governance], &[]),
    ("/keys", &[Admin, Developer], &[("name", "new")]),
    ("/keys/*/revoke", &[Admin, Developer, Governance, Operator], &[]),
    ("/attestations", &[Attester], &[("kind", "legal"), ("subject_id", "billing")]),
    ("/attestations/*/revoke", &[Attester], &[]),
    ("/holds", &[Admin, Governance, Operator], &[("application", "idle"), ("reason", "")]),
    ("/holds/*/lift", &[Governance, Operator], &[]),
    ("/changes/*/decide", &[Reviewer, Governance], &[("decision", "approve")]),
    ("/changes/*/override", &[Governance], &[("reason", "A test")]),
    ("/changes/*/withdraw", &[Developer, Governance], &[]),
    ("/changes/*/activate", &[Admin, Developer], &[]),
    ("/upstreams", &[Admin], &[("name", "new"), ("protocol", "openai"), ("url", NOWHERE)]),
    ("/upstreams/*", &[Admin, Governance], &[("protocol", "openai"), ("url", NOWHERE)]),
    ("/upstreams/*/reset", &[Admin, Governance], &[("environment", "prod")]),
    ("/upstreams/*/remove", &[Admin, Governance], &[]),
    (
        "/upstreams/*/plan",
        &[Admin, Developer, Governance],
        &[("environment", "prod"), ("protocol", "openai"), ("url", NOWHERE)],
    ),
    ("/sidecars/*/forget", &[Admin], &[]),
    ("/sidecar-tokens", &[Admin], &[("name", "new")]),
    ("/sidecar-tokens/*/revoke", &[Admin], &[]),
    ("/principals", &[Admin], &[("name", "new")]),
    ("/principals/*/roles", &[Admin, PlatformAdmin], &[("roles", "auditor")]),
    ("/principals/*/access", &[Admin, PlatformAdmin], &[("disabled", "true")]),
    ("/principals/*/tokens", &[Admin, PlatformAdmin], &[]),
    ("/principals/*/tokens/*/revoke", &[Admin, PlatformAdmin], &[]),
    ("/tier-policy", &[Admin, Governance, PlatformAdmin], &[]),
    ("/webhooks", &[Admin], &[("name", "new"), ("url", NOWHERE)]),
    ("/webhooks/*", &[Admin], &[]),
    ("/webhooks/*/test", &[Admin], &[]),
    ("/webhooks/*/rotate", &[Admin], &[]),
    ("/webhooks/*/remove", &[Admin], &[]),
];

fn form(url: &str) -> (&'static str, &'static [Role], Fields) {
    let mut parts: Vec<_> = url.split('?').next().unwrap().split('/').collect();
    for at in 1..parts.len() {
        let named = ["upstreams", "principals", "webhooks"].contains(&parts[at - 1]);
        if named || uuid::Uuid::try_parse(parts[at]).is_ok() {
            parts[at] = "*";
        }
    }
    let route = parts.join("/");
    let rows = FORMS.iter().filter(|(end, ..)| route.ends_with(end));
    *rows.max_by_key(|(end, ..)| end.len()).unwrap_or_else(|| panic!("FORMS lacks {route}"))
}

fn name(role: Role) -> String {
    if matches!(role, Developer | Operator) { role.to_string() } else { format!("only-{role}") }
}

async fn holder(remit: &Remit, role: Role) -> Api {
    match role {
        Developer => remit.developer.clone(),
        Operator => remit.operator.clone(),
        _ => remit.person(&name(role), &[role]).await,
    }
}

#[tokio::test]
async fn every_page_and_form_admits_only_those_it_should() {
    let scene = populated().await;
    let (remit, mut visitors) = (&scene.remit, Vec::new());
    let mut own_tokens = Vec::new();
    for role in ROLES {
        visitors.push((role, Visitor::sign_in(&holder(remit, role).await).await));
        let principal = remit.admin.get(&format!("/v1/principals/{}", name(role))).await.ok();
        own_tokens.push((role, format!("/principals/{}/tokens/", text(&principal["id"]))));
    }
    // Anyone may also revoke a token of their own.
    let admits = |url: &str, role: Role| {
        form(url).1.contains(&role)
            || own_tokens.iter().any(|(owner, path)| *owner == role && url.contains(path))
    };
    let (mut pages, mut posts, mut wrong) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    for (role, visitor) in &visitors {
        let site = Site::walk(visitor).await;
        for (path, page) in &site.pages {
            assert!(!page.contains(&MARKUP[3..]), "{path} takes text for markup");
        }
        for url in &site.posts {
            if !admits(url, *role) {
                wrong.push(format!("{role} is offered {url}"));
            }
        }
        pages.extend(site.pages.into_keys());
        posts.extend(site.posts);
    }
    let unseen = FORMS.iter().filter(|row| posts.iter().all(|url| form(url).0 != row.0));
    wrong.extend(unseen.map(|row| format!("no page offers {}", row.0)));

    let nobody = Visitor::anonymous(&remit.url);
    for path in &pages {
        let reply = nobody.get(path).await;
        assert!(reply.header("location").unwrap().starts_with("/console/sign-in?next="), "{path}");
        assert!(reply.bytes.is_empty(), "{path}");
    }
    for url in &posts {
        let fields = form(url).2;
        assert_eq!(nobody.post(url, fields).await.status, 401, "{url}");
        for (at, (role, visitor)) in visitors.iter().enumerate() {
            if !admits(url, *role) {
                let reply = visitor.post(url, fields).await;
                if reply.status != 403 {
                    wrong.push(format!("{role} at {url}: {reply:.200?}"));
                }
                continue;
            }
            for proof in ["", &visitors[(at + 1) % ROLES.len()].1.proof] {
                let forged = Visitor { proof: proof.into(), ..visitor.clone() };
                let reply = forged.post(url, fields).await;
                assert_eq!(reply.status, 403, "{url}");
                assert!(reply.text().contains("csrf_proof_missing"), "{url}");
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn every_answer_carries_the_protective_headers() {
    let remit = Remit::start().await;
    let (visitor, nobody) =
        (Visitor::sign_in(&remit.auditor).await, Visitor::anonymous(&remit.url));
    for reply in [
        visitor.get("/console").await,
        visitor.get("/console/applications/unknown").await,
        visitor.post("/console/register", &[("name", "refused")]).await,
        nobody.get("/console").await,
        nobody.get("/console/sign-in").await,
    ] {
        let policy = reply.header("content-security-policy").unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        assert!(policy.contains("frame-ancestors 'none'"));
        assert_eq!(reply.header("cache-control"), Some("no-store"));
        assert_eq!(reply.header("x-content-type-options"), Some("nosniff"));
    }
}

#[tokio::test]
async fn a_platform_administrator_reads_another_project_and_cannot_change_it() {
    let remit = Remit::start().await;
    let other = remit.admin.post("/v1/projects", json!({"name": "other"})).await.ok();
    let other = Api::new(&remit.url, &text(&other["token"]));
    other.post("/v1/applications", json!({"name": "theirs"})).await.ok();
    let in_other = async |caller: &Api| {
        let visitor = Visitor::sign_in(caller).await;
        let session = visitor.pages.request(reqwest::Method::GET, "/").build().unwrap();
        let cookies =
            format!("{}; remit_project=other", session.headers()["cookie"].to_str().unwrap());
        Visitor { pages: visitor.pages.with_header("cookie", &cookies), ..visitor }
    };

    let (admin, member) = (in_other(&remit.admin).await, in_other(&remit.developer).await);
    assert!(admin.get("/console").await.text().contains("/console/applications/theirs"));
    assert_eq!(admin.post("/console/register", &[("name", "mine")]).await.status, 403);
    assert_eq!(member.get("/console/applications/theirs").await.status, 404);
    assert_eq!(member.post("/console/project", &[("project", "other")]).await.status, 404);

    let forged = Visitor { proof: member.proof, ..admin };
    assert_eq!(forged.post("/console/project", &[("project", "default")]).await.status, 403);
    assert_eq!(Visitor::anonymous(&remit.url).post("/console/project", &[]).await.status, 401);

    let mut browser = Browser::start(&remit.url).await;
    browser.sign_in(&remit.admin).await;
    for (account, to, shown) in [
        ("admin default", "other", "theirs"),
        ("platform/admin other", "default", "No applications yet"),
    ] {
        browser.click(account).await;
        browser.fill("Project", to).await;
        browser.inspect("account").await;
        browser.click("Open project").await;
        browser.sees(shown).await;
        assert_eq!(browser.offers("Register").await, to == "default");
    }
}
