//! A sidecar without admin or without the database.

use remit_tests::{Api, Scene, text, until};
use serde_json::json;

use super::{
    any_model, assert_cut, kill_admin, open_stream, restart_admin, summary, with_killable_admin,
};

async fn restart_without_waiting(scene: &mut Scene) {
    scene.sidecar.respawn();
    let address = scene.sidecar.address;
    scene.sidecar.listening(address).await;
}

#[tokio::test]
async fn calls_go_on_through_an_outage_and_a_restart_and_are_recorded_after() {
    let mut scene = with_killable_admin(any_model()).await;
    kill_admin(&mut scene);
    scene.agent.chat("m").await.ok();
    scene.sidecar.restart().await;
    scene.agent.chat("m").await.ok();
    restart_admin(&mut scene).await;
    assert_eq!(summary(&scene, 2).await["allowed"], 2);
}

#[tokio::test]
async fn without_the_database_calls_stop_at_the_limit_and_a_restart_extends_nothing() {
    let mut scene = with_killable_admin(any_model()).await;
    scene.remit.admin.put("/v1/tier-policy", json!({"low_stale_after_seconds": 6})).await.ok();
    let stream = open_stream(&scene, &scene.agent).await;
    scene.remit.database.stop();
    assert_cut(stream, "policy_unavailable").await;
    scene.agent.chat("m").await.refused(503, "policy_unavailable");
    restart_without_waiting(&mut scene).await;
    scene.agent.chat("m").await.refused(503, "policy_unavailable");

    scene.remit.database.restart();
    until("calls pass again", async || scene.agent.chat("m").await.status == 200).await;
}

#[tokio::test]
async fn an_acknowledged_suspension_outlives_a_crash_with_admin_away() {
    let mut scene = with_killable_admin(any_model()).await;
    assert_eq!(scene.remit.suspend(&scene.app).await["sidecars"]["acknowledged"], 1);
    scene.sidecar.kill();
    kill_admin(&mut scene);
    restart_without_waiting(&mut scene).await;
    scene.agent.chat("m").await.refused(403, "application_suspended");
}

#[tokio::test]
async fn a_damaged_snapshot_is_not_used() {
    let mut scene = with_killable_admin(any_model()).await;
    scene.remit.suspend(&scene.app).await;
    kill_admin(&mut scene);
    let journal = scene.sidecar.state.path().join("snapshot.journal");
    let whole = std::fs::read_to_string(&journal).unwrap();
    for damaged in [&whole.replace("A test", "A jest"), &whole[..whole.len() - 9], ""] {
        scene.sidecar.kill();
        std::fs::write(&journal, damaged).unwrap();
        restart_without_waiting(&mut scene).await;
        scene.agent.chat("m").await.refused(503, "policy_unavailable");
        assert_eq!(Api::new(&scene.sidecar.url, "").get("/-/ready").await.status, 503);
    }
    restart_admin(&mut scene).await;
    scene.sidecar.ready().await;
    scene.agent.chat("m").await.refused(403, "application_suspended");
}

#[tokio::test]
async fn the_token_rotates_without_a_restart() {
    let scene = Scene::with(any_model()).await;
    let (admin, file) = (&scene.remit.admin, scene.remit.dir.path().join("token"));
    let issue = async |name: &str| {
        let issued = admin.post("/v1/sidecar-tokens", json!({"name": name})).await.ok();
        std::fs::write(&file, text(&issued["token"])).unwrap();
        text(&issued["id"])
    };
    let old = issue("old").await;
    let sidecar = scene.remit.sidecar_with(&["--token-file", file.to_str().unwrap()], &[]).await;
    issue("new").await;
    admin.delete(&format!("/v1/sidecar-tokens/{old}")).await.ok();

    let later = scene.remit.application("later", any_model()).await;
    until("it is linked again", async || sidecar.agent(&later.key).chat("m").await.status == 200)
        .await;
    scene.remit.calls(&later, 1).await;
}
