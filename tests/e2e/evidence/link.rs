use remit_control::{Actor, Error, link, upstreams};
use remit_policy::{
    catalog::Catalog,
    ids::HoldId,
    link::{FromAdmin, FromSidecar, Listing},
    snapshot::{Entry, EntryId, Hold, HoldTarget, Version},
};
use remit_tests::{Api, Remit, scripted::Peer, text, until};
use serde_json::{Value, json};
use uuid::Uuid;

use super::as_sidecar;

/// Changes the snapshot without waiting for any sidecar, by more than fits in one frame.
async fn hold(remit: &Remit, environment: &str) -> (HoldId, Version) {
    let id = HoldId(Uuid::new_v4());
    let (environment, reason) = (Some(environment.into()), "語".repeat(30_000));
    let mut tx = remit.control.write(&Actor::system(remit.project)).await.unwrap();
    let hold = Hold { id, target: HoldTarget::Project, environment, reason };
    tx.publish(Entry::Hold(hold.into())).await.unwrap();
    (id, tx.commit_now().await.unwrap())
}

async fn counts(remit: &Remit, version: Version) -> (i64, i64) {
    let counts =
        link::confirm(&remit.control, remit.project, version, Some("prod"), None).await.unwrap();
    (counts.acknowledged, counts.pending)
}

async fn until_statuses(remit: &Remit, expected: Value) {
    until(&format!("the sidecars are {expected}"), async || {
        let page = remit.auditor.get("/v1/sidecars").await.ok();
        let status = |one: &Value| (text(&one["name"]), one["status"].clone());
        expected == Value::Object(page["items"].as_array().unwrap().iter().map(status).collect())
    })
    .await;
}

#[tokio::test]
async fn a_stalled_sidecar_is_pending_by_name_and_catches_up_when_it_returns() {
    let remit = Remit::start().await;
    let replica = remit.replica(&[]).await;
    tokio::spawn(Peer::current("brisk", &as_sidecar(&remit).at(&replica.url)).await.follow());
    let mut stalled = Peer::current("stalled", &as_sidecar(&remit)).await;

    let (_, version) = hold(&remit, "prod").await;
    until_statuses(&remit, json!({"brisk": "current", "stalled": "pending"})).await;
    assert_eq!(counts(&remit, version).await, (1, 1));

    stalled.hang_up();
    assert_eq!(counts(&remit, version).await, (1, 1), "it may still be deciding");
    stalled.connect(&as_sidecar(&remit)).await;
    assert_eq!(stalled.heartbeat().await, Some(version));
    assert_eq!(counts(&remit, version).await, (1, 1), "being sent a change is not having it");
    stalled.acknowledge().await;
    until_statuses(&remit, json!({"brisk": "current", "stalled": "current"})).await;
    assert_eq!(counts(&remit, version).await, (2, 0));

    let path = format!("/v1/sidecars/{}", stalled.secret.id());
    remit.admin.delete(&path).await.refused(409, "conflict");
    stalled.hang_up();
    until_statuses(&remit, json!({"brisk": "current", "stalled": "disconnected"})).await;
    let (_, later) = hold(&remit, "prod").await;
    let age = "UPDATE sidecars SET stale_at = now() WHERE name = 'stalled'";
    remit.database.superuser().await.batch_execute(age).await.unwrap();
    until_statuses(&remit, json!({"brisk": "current", "stalled": "stale"})).await;
    assert_eq!(counts(&remit, later).await, (1, 0), "it has stopped deciding");
    remit.operator.delete(&path).await.refused(403, "forbidden");
    remit.admin.delete(&path).await.ok();
    until_statuses(&remit, json!({"brisk": "current"})).await;
}

#[tokio::test]
async fn a_token_sees_only_its_scope_and_only_until_it_is_revoked() {
    let remit = Remit::start().await;
    let scope = json!({"name": "dev", "environments": ["dev"]});
    let token = remit.admin.post("/v1/sidecar-tokens", scope).await.ok();
    let (dev, _) = hold(&remit, "dev").await;
    let (_, version) = hold(&remit, "prod").await;
    let mut peer = Peer::current("dev", &Api::new(&remit.url, &text(&token["token"]))).await;
    let held: Vec<_> = peer.snapshot.whole().put.iter().map(Entry::id).collect();
    assert_eq!((held, peer.snapshot.version), (vec![EntryId::Hold(dev)], version));
    assert_eq!(counts(&remit, version).await, (0, 0));

    let mut tx = remit.control.write(&Actor::system(remit.project)).await.unwrap();
    tx.unpublish(EntryId::Hold(dev)).await.unwrap();
    tx.commit_now().await.unwrap();
    let delta = loop {
        if let FromAdmin::Delta(delta) = peer.hear().await.unwrap() {
            break delta;
        }
    };
    assert_eq!((delta.from, delta.put.len(), delta.remove), (version, 0, vec![EntryId::Hold(dev)]));

    remit.admin.delete(&format!("/v1/sidecar-tokens/{}", text(&token["id"]))).await.ok();
    while peer.hear().await.is_some() {
        peer.acknowledge().await;
    }
    peer.connect(&as_sidecar(&remit)).await;
    peer.heartbeat().await.unwrap();
    let holds = peer.snapshot.whole().put.into_iter().filter(|it| matches!(it, Entry::Hold(_)));
    assert_eq!(holds.count(), 1, "a wider token gets what the narrow one did not");
}

#[tokio::test]
async fn knowing_a_sidecars_id_does_not_let_another_speak_for_it() {
    let remit = Remit::start().await;
    let mut absent = Peer::current("absent", &as_sidecar(&remit)).await;
    absent.hang_up();
    let (_, version) = hold(&remit, "prod").await;
    let id = text(&remit.auditor.get("/v1/sidecars").await.ok()["items"][0]["id"]);
    let mut other = Peer::new("other");
    other.secret = id.parse().unwrap();
    other.connect(&as_sidecar(&remit)).await;
    tokio::spawn(other.follow());
    until_statuses(&remit, json!({"absent": "pending", "other": "current"})).await;
    assert_eq!(counts(&remit, version).await, (1, 1));

    let mut chain = remit_tests::scripted::Chain::new(Uuid::new_v4().to_string().parse().unwrap());
    chain.ship(&as_sidecar(&remit)).await;
    chain.sidecar = absent.secret;
    let batch = chain.seal(true);
    chain.post(&as_sidecar(&remit), batch).await.refused(403, "forbidden");
}

#[tokio::test]
async fn a_catalog_comes_from_a_sidecar_on_another_replica() {
    let remit = Remit::start().await;
    let replica = remit.replica(&[]).await;
    remit.upstream("erp", "mcp", "http://127.0.0.1:9/mcp").await;
    let mut peer = Peer::current("a", &as_sidecar(&remit).at(&replica.url)).await;
    let upstream =
        upstreams::in_environment(&remit.control.read(remit.project).await.unwrap(), "prod", "erp")
            .await;
    let upstream = upstream.unwrap().unwrap();
    let mut catalog = Catalog::default();
    catalog.add_tool("read", r#"{"name":"read"}"#);
    let (config, (answer, answers)) =
        (upstream.digest(), tokio::sync::watch::channel(Ok(catalog.clone())));
    tokio::spawn(async move {
        while let Some(message) = peer.hear().await {
            peer.acknowledge().await;
            if let FromAdmin::List { environment, upstream } = message {
                let catalog = answers.borrow().clone();
                peer.say(FromSidecar::Listing(Listing { environment, upstream, config, catalog }))
                    .await;
            }
        }
    });
    let fresh = || link::fresh_catalog(&remit.control, remit.project, &upstream);
    assert_eq!(fresh().await.unwrap(), catalog);

    answer.send(Err("connection refused".into())).unwrap();
    let Err(Error::Denied(denial)) = fresh().await else {
        panic!("an old listing is not a fresh one")
    };
    assert_eq!(denial.code, "catalog_unavailable");
    assert!(denial.message.contains("connection refused"), "{denial}");
}
