//! A project with something on every page, and a walk through all of those pages.

use std::collections::{BTreeMap, BTreeSet};

use remit_tests::{Scene, Visitor, mock::tool, text, until};
use serde_json::json;

/// Would be an element, and would end an attribute, if it were not escaped. It holds no slash, so
/// that it can be a principal's name.
pub const MARKUP: &str = r#""'><i class="injected">"#;

/// An address that is stored and never called.
pub const NOWHERE: &str = "http://127.0.0.1:9";

/// `billing` has an old, an active and an approved release, and has drifted. `payroll` is in review,
/// `idle` is certified and held, and every text that a person or an upstream writes is [`MARKUP`].
pub async fn populated() -> Scene {
    let fields = json!({
        "models": ["gpt-*", MARKUP], "tools": ["erp.*"], "description": MARKUP,
        "intended_use": MARKUP, "business_owner": MARKUP, "data_classes": [MARKUP],
        "dependencies": [{"name": MARKUP}], "instructions": MARKUP,
    });
    let scene = Scene::with(fields).await;
    let Scene { remit, app, agent, tools, .. } = &scene;
    let (developer, at) = (&remit.developer, |rest: &str| format!("{}/{rest}", app.path));
    remit.deploy("billing", MARKUP).await;
    developer.post(&at("keys"), json!({"name": MARKUP})).await.ok();
    agent.with_header("x-remit-run", MARKUP).chat("gpt-4o").await.ok();
    agent.chat(&format!("un{MARKUP}")).await.refused(403, "application_tool_not_granted");
    remit.calls(app, 2).await;
    let attestation = json!({
        "kind": "legal", "subject_id": "billing", "title": MARKUP, "attester": MARKUP,
        "note": MARKUP, "uri": format!("https://example.com/{MARKUP}"),
    });
    remit.attester.post("/v1/attestations", attestation).await.ok();

    tools.set_tools([tool("read", MARKUP), tool("wipe", "Deletes every invoice")]);
    developer.post(&at("deployments"), json!({"version": "3", "reason": MARKUP})).await.ok();
    let due = async || developer.get(&app.path).await["certification"] == "due";
    until("the drift is noticed", due).await;

    let payroll = json!({"name": "payroll", "tier": "high", "tools": ["erp.read"]});
    developer.post("/v1/applications", payroll).await.ok();
    let release = json!({"version": MARKUP, "reason": MARKUP});
    developer.post("/v1/applications/payroll/deployments", release).await.ok();

    remit.application("idle", json!({})).await;
    let hold = async |target: &str, name: &str| {
        let placed = remit.operator.post("/v1/holds", json!({target: name, "reason": MARKUP}));
        text(&placed.await.ok()["id"])
    };
    hold("application", "idle").await;
    let lift = format!("/v1/holds/{}/lift", hold("tool", &format!("erp.{MARKUP}")).await);
    remit.operator.post(&lift, json!({"reason": MARKUP})).await.ok();

    remit.person(MARKUP, &[]).await;
    let spare = json!({"protocol": "openai", "url": NOWHERE, "environment": "prod"});
    remit.upstream("spare", "openai", NOWHERE).await;
    remit.admin.put("/v1/upstreams/spare", spare).await.ok();
    remit.admin.post("/v1/webhooks", json!({"name": "spare", "url": NOWHERE})).await.ok();
    drop(remit.sidecar().await);
    let gone =
        async || remit.admin.get("/v1/sidecars").await.text().contains(r#""connected":false"#);
    until("a sidecar is gone", gone).await;
    scene
}

#[derive(Default)]
pub struct Site {
    /// What each address that links lead to answered.
    pub pages: BTreeMap<String, String>,
    /// Where buttons post to.
    pub posts: BTreeSet<String>,
}

impl Site {
    /// Follows every link from the fleet, and expects each to work.
    pub async fn walk(visitor: &Visitor) -> Self {
        let (mut site, mut ahead) = (Self::default(), vec!["/console".to_owned()]);
        let mut kinds = BTreeSet::new();
        while let Some(path) = ahead.pop() {
            // Filters combine without end, so each set of them is tried once.
            let kind: Vec<_> = path.split('&').filter_map(|part| part.split('=').next()).collect();
            if !kinds.insert(kind.concat()) {
                continue;
            }
            let reply = visitor.get(&path).await;
            assert!(matches!(reply.status, 200 | 303), "{path}: {reply:?}");
            let page = reply.text();
            ahead.extend(reply.header("location").map(String::from));
            ahead.extend(addresses(&page, "href").chain(addresses(&page, "hx-get")));
            let forms = page.split("<form").skip(1).filter_map(|rest| rest.split("</form>").next());
            for form in forms.filter(|form| form.contains("<button")) {
                site.posts.extend(addresses(form, "hx-post"));
            }
            if reply.header("content-type").is_some_and(|kind| kind.starts_with("text/html")) {
                site.pages.insert(path, page);
            } else {
                site.pages.insert(path, String::new());
            }
        }
        site
    }
}

fn addresses(page: &str, attribute: &str) -> impl Iterator<Item = String> + use<> {
    let page = page.replace("&#38;", "&");
    let start = format!(" {attribute}=\"");
    let values = page.split(&start).skip(1).filter_map(|rest| rest.split(['"', '#']).next());
    let ours = values.filter(|url| url.starts_with("/console") && !url.contains("/assets/"));
    Vec::from_iter(ours.map(String::from)).into_iter()
}
