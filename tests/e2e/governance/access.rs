//! Every route, as every role, as nobody, and from another project.

use remit_control::Role::{self, *};
use remit_policy::{approval, limits, link};
use reqwest::Method;

use super::*;

const ROLES: [Role; 8] =
    [Admin, Developer, Reviewer, Governance, Operator, Attester, Auditor, PlatformAdmin];

/// Who may use each route that writes, and a body for it. The developer owns the application and
/// wrote the change request; the operator placed the hold. Every principal may use every `GET`.
fn write(method: &str, route: &str) -> (&'static [Role], Value) {
    let reason = json!({"reason": "A test"});
    let route = route.trim_start_matches("/v1").replace("/applications/{app}", "app");
    match (method, route.as_str()) {
        ("post", "/projects") => (&[PlatformAdmin], json!({"name": "third"})),
        ("post", "/principals" | "/sidecar-tokens" | "/principals/{principal}/tokens") => {
            (&[Admin], json!({"name": "new"}))
        }
        ("patch", "/principals/{principal}") => (&[Admin], json!({})),
        (
            "delete",
            "/principals/{principal}/tokens/{id}" | "/sidecar-tokens/{id}" | "/sidecars/{id}",
        ) => (&[Admin], json!({})),
        ("post", "/epochs") => (&[Admin], json!({})),
        ("put", "/tier-policy") => (&[Admin, Governance, PlatformAdmin], json!({})),
        ("put", "/upstreams/{name}") => (
            &[Admin],
            json!({"protocol": "openai", "url": "http://127.0.0.1:9/moved", "min_tier": "low"}),
        ),
        ("delete", "/upstreams/{name}") => (&[Admin, Governance], json!({})),
        ("post", "/upstreams/{name}/changes") => {
            (&[Admin, Developer, Governance], json!({"environment": "prod"}))
        }
        ("post", "/applications") => (&[Admin, Developer], json!({"name": "new"})),
        ("patch", "app") => (&[Developer, Governance], json!({"description": "Edited"})),
        ("post", "app/deployments") => {
            (&[Admin, Developer], json!({"version": "9", "environment": "prod"}))
        }
        ("post", "app/deployments/{id}/activate") => (&[Admin, Developer], json!({})),
        (
            "post",
            "app/releases/{version}/rollback"
            | "app/releases/{version}/withdraw"
            | "app/recertifications",
        ) => (&[Admin, Developer, Governance], reason),
        ("post", "app/lifecycle") => (&[Admin, Developer, Governance], json!({"to": "active"})),
        ("post", "app/keys") => (&[Admin, Developer], json!({"name": "new"})),
        ("delete", "app/keys/{id}") => (&[Admin, Developer, Governance, Operator], json!({})),
        ("post", "app/external-agents") => (&[Admin], json!({"name": "new"})),
        ("post", "app/mark-due") => (&[Governance, Operator], reason),
        ("post", "app/status") => {
            (&[Admin, Governance, Operator], json!({"status": "suspended", "reason": "A test"}))
        }
        ("put", "app/suites/{name}") => (&[Developer, Governance], json!({"kind": "replay"})),
        ("delete", "app/suites/{name}") => (&[Developer, Governance], json!({})),
        ("post", "app/replays") => {
            (&[Admin, Developer, Reviewer, Governance], json!({"environment": "prod"}))
        }
        ("post", "/approvals/{id}/decide") => {
            (&[Reviewer, Governance], json!({"decision": "approve"}))
        }
        ("post", "/change-requests/{id}/withdraw") => (&[Developer, Governance], reason),
        ("post", "/change-requests/{id}/gate-override") => (&[Governance], reason),
        ("post", "/holds") => (&[Admin, Governance, Operator], reason),
        ("post", "/holds/{id}/lift") => (&[Governance, Operator], reason),
        ("post", "/attestations") => {
            (&[Attester], json!({"kind": "legal", "subject_id": "billing"}))
        }
        ("post", "/attestations/{id}/revoke") => (&[Attester], reason),
        ("post", "/webhooks") => (&[Admin], json!({"name": "new", "url": NOWHERE})),
        ("patch" | "delete", "/webhooks/{webhook}")
        | ("post", "/webhooks/{webhook}/rotate" | "/webhooks/{webhook}/test") => {
            (&[Admin], json!({}))
        }
        _ => panic!("say who may {method} {route}"),
    }
}

/// Something real for each placeholder, by the segment before it.
async fn furnish(remit: &Remit) -> Value {
    remit.upstream("spare", "http", NOWHERE).await;
    let live = remit.application("billing", json!({"tier": "medium"})).await;
    let app = Subject::existing(remit, "billing");
    let request = remit.auditor.get(&on_request(&app.submit("2").await.ok(), "")).await.ok();
    remit.admin.post("/v1/principals", json!({"name": "sam"})).await.ok();
    json!({
        "applications": live.id, "deployments": live.deployment, "keys": live.key_id, "releases": "1",
        "upstreams": "spare", "principals": "sam", "suites": "traffic",
        "approvals": request["id"], "change-requests": request["id"], "gates": request["gate_id"],
        "holds": remit.suspend(&live).await["hold_id"],
        "attestations": app.attest("legal", json!({})).await["id"],
        "tokens": remit.admin.post("/v1/principals/sam/tokens", json!({})).await["id"],
        "webhooks": remit.admin.post("/v1/webhooks", json!({"name": "spare", "url": NOWHERE})).await["id"],
        "sidecar-tokens": remit.admin.post("/v1/sidecar-tokens", json!({"name": "spare"})).await["id"],
    })
}

fn fill(route: &str, things: &Value) -> String {
    let segments: Vec<_> = route.split('/').collect();
    let unknown = uuid::Uuid::nil().to_string();
    let filled = segments.windows(2).map(|pair| match pair[1].starts_with('{') {
        true => things[pair[0]].as_str().unwrap_or(&unknown),
        false => pair[1],
    });
    filled.flat_map(|segment| ["/", segment]).collect()
}

async fn changes_made(remit: &Remit) -> i64 {
    let tx = remit.control.read(remit.project).await.unwrap();
    tx.query_one("SELECT count(*) FROM audit_entries WHERE outcome = 'allow'", &[])
        .await
        .unwrap()
        .get(0)
}

#[tokio::test]
async fn each_route_admits_exactly_its_roles_and_nobody_from_outside() {
    let remit = Remit::start().await;
    let things = furnish(&remit).await;
    let (admin, platform) =
        (remit.person("local", &[Admin]).await, remit.person("platform", &[PlatformAdmin]).await);
    let members = [
        &admin,
        &remit.developer,
        &remit.reviewer,
        &remit.governance,
        &remit.operator,
        &remit.attester,
        &remit.auditor,
        &platform,
    ];
    let founder = Api::new(
        &remit.url,
        &text(&remit.admin.post("/v1/projects", json!({"name": "other"})).await["token"]),
    );
    let outsider = founder
        .post("/v1/principals", json!({"name": "developer", "roles": ROLES[..7]}))
        .await
        .ok();
    let outsider = Api::new(&remit.url, &text(&outsider["token"]));
    let strangers =
        ["", "remit_token_wrong", &remit.sidecar_token].map(|token| Api::new(&remit.url, token));

    let api = Api::new(&remit.url, "").get("/v1/openapi.json").await.ok();
    let mut operations = Vec::new();
    for (route, methods) in api["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let (roles, body) =
                if method == "get" { (&ROLES[..], Value::Null) } else { write(method, route) };
            operations.push((
                method.to_uppercase().parse::<Method>().unwrap(),
                fill(route, &things),
                route,
                roles,
                body,
            ));
        }
    }
    let send = async |who: &Api, method: &Method, path: &str, body: &Value| {
        let request = who.request(method.clone(), path);
        Reply::of(if body.is_null() { request } else { request.json(body) }).await
    };

    let before = changes_made(&remit).await;
    for (method, path, route, roles, body) in &operations {
        for stranger in &strangers {
            assert_eq!(send(stranger, method, path, body).await.status, 401, "{method} {route}");
        }
        for (member, role) in members.iter().zip(ROLES).filter(|(_, role)| !roles.contains(role)) {
            let reply = send(member, method, path, body).await;
            assert_eq!(reply.status, 403, "{method} {route} as {role}: {reply:?}");
        }
        let reply = send(&outsider, method, path, body).await;
        if route.contains('{') && !route.contains("/upstreams/") {
            assert!(matches!(reply.status, 400 | 404), "{method} {route} from outside: {reply:?}");
        } else {
            let leaks = |secret: &str| reply.status < 300 && reply.text().contains(secret);
            assert!(
                !leaks("billing")
                    && !leaks(&text(&things["applications"]))
                    && !leaks(&remit.project.to_string()),
                "{route}: {reply:?}"
            );
        }
    }
    for (method, path, route, _, body) in &operations {
        let reply = send(&remit.admin, method, &format!("{path}?dryrun=true"), body).await;
        assert!(
            reply.status == 400 && reply.text().contains("dryrun"),
            "{method} {route}: {reply:?}"
        );
    }
    assert_eq!(changes_made(&remit).await, before);

    for (method, path, route, roles, body) in &operations {
        for (member, role) in members.iter().zip(ROLES).filter(|(_, role)| roles.contains(role)) {
            let reply = send(member, method, path, body).await;
            assert!(
                !matches!(reply.status, 401 | 403 | 500..),
                "{method} {route} as {role}: {reply:?}"
            );
        }
    }

    // The link is outside the description, and takes only a sidecar's token.
    remit.admin.get(link::SOCKET_PATH).await.refused(401, "unauthenticated");
    for path in [link::LEDGER_PATH, approval::APPROVALS_PATH, limits::LEASES_PATH] {
        remit.admin.post(path, json!({})).await.refused(401, "unauthenticated");
    }
}

#[test]
fn the_description_of_the_api_refers_only_to_schemas_that_it_holds() {
    let api = json!(remit_admin::openapi());
    let text = api.to_string();
    let names =
        text.split("\"#/components/schemas/").skip(1).filter_map(|rest| rest.split('"').next());
    let missing = std::collections::BTreeSet::from_iter(
        names.filter(|name| api["components"]["schemas"][name].is_null()),
    );
    assert!(missing.is_empty(), "{missing:?}");
}
