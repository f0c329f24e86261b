//! Networks that lose everything and refuse nothing.

use remit_tests::{Database, Remit, Scene, mock::Relay, until};
use serde_json::json;

use super::{any_model, assert_cut, open_stream, stale_after, summary, with_killable_admin};

#[tokio::test]
async fn parted_from_admin_a_sidecar_is_pending_stops_at_the_limit_and_catches_up() {
    let scene = with_killable_admin(any_model()).await;
    let relay = Relay::to(scene.remit.server.as_ref().unwrap().address).await;
    let url = format!("http://{}", relay.address);
    let parted = scene.remit.sidecar_with(&[], &[("REMIT_ADMIN_URL", &url)]).await;
    let agent = parted.agent(&scene.app.key);
    stale_after(&scene, 12).await;
    relay.part();
    let stream = open_stream(&scene, &agent).await;
    let hold = scene.remit.suspend(&scene.app).await;
    assert_eq!(hold["sidecars"], json!({"acknowledged": 1, "pending": 1}));
    assert_cut(stream, "policy_unavailable").await;
    agent.chat("m").await.refused(503, "policy_unavailable");

    relay.heal();
    until("it has the hold", async || {
        let reply = agent.chat("m").await;
        assert_ne!(reply.status, 200);
        reply.code() == Some("application_suspended")
    })
    .await;
    until("its stream is in the ledger", async || summary(&scene, 1).await["allowed"] == 1).await;
}

#[tokio::test]
async fn parted_from_the_database_admin_vouches_for_nothing_and_recovers_by_itself() {
    let mut database = Database::start();
    let relay = Relay::to(database.address()).await;
    database.url =
        database.url.replace(&database.address().to_string(), &relay.address.to_string());
    let scene = Scene::on(Remit::start_on(database).await, any_model()).await;
    stale_after(&scene, 8).await;
    relay.part();
    let stream = open_stream(&scene, &scene.agent).await;
    let (reply, ()) = tokio::join!(
        scene.remit.auditor.get("/v1/applications"),
        assert_cut(stream, "policy_unavailable")
    );
    assert_eq!(reply.status, 503, "{reply:?}");

    relay.heal();
    until("calls pass again", async || scene.agent.chat("m").await.status == 200).await;
    until("admin answers", async || scene.remit.auditor.get("/v1/holds").await.status == 200).await;
}
