//! A sidecar without admin or without the database.

use futures_util::{SinkExt, StreamExt};
use remit_control::Actor;
use remit_policy::{
    ids::HoldId,
    link::{FromAdmin, FromSidecar},
    snapshot::{Delta, Entry, Hold, HoldTarget, Version},
};
use remit_tests::{Api, Redis, Scene, Signal, mock::RawMock, text, until, within};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use super::{
    any_model, assert_cut, kill_admin, open_stream, restart_admin, stale_after, summary,
    with_killable_admin,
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
    stale_after(&scene, 6).await;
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

#[tokio::test]
async fn a_clock_that_was_set_back_extends_nothing() {
    let mut scene = with_killable_admin(any_model()).await;
    kill_admin(&mut scene);
    scene.sidecar.kill();
    // To the next start, it is as if the clock had gone back an hour.
    let file = scene.sidecar.state.path().join("freshness.json");
    let mut times: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    for time in times.as_object_mut().unwrap().values_mut() {
        *time = json!(time.as_i64().unwrap() + 3_600_000_000);
    }
    std::fs::write(&file, times.to_string()).unwrap();
    restart_without_waiting(&mut scene).await;
    scene.agent.chat("m").await.refused(503, "policy_unavailable");
}

#[tokio::test]
async fn heartbeats_that_waited_for_a_frozen_sidecar_renew_nothing() {
    let mut scene = with_killable_admin(any_model()).await;
    stale_after(&scene, 10).await;
    scene.sidecar.signal(Signal::SIGSTOP);
    let sidecars = async || scene.remit.auditor.get("/v1/sidecars").await.ok();
    until("admin hangs up", async || sidecars().await["items"][0]["connected"] == false).await;
    // That took as long as the sidecar would wait, to the millisecond. This takes it past.
    scene.remit.suspend(&scene.app).await;
    kill_admin(&mut scene);
    scene.sidecar.signal(Signal::SIGCONT);
    until("it notices", async || scene.sidecar.log().contains("no link to admin")).await;
    scene.agent.chat("m").await.refused(503, "policy_unavailable");
}

#[tokio::test]
async fn a_large_snapshot_arrives_whole_and_outlives_a_restart() {
    let mut scene = with_killable_admin(any_model()).await;
    scene.sidecar.kill();
    let mut tx = scene.remit.control.write(&Actor::system(scene.remit.project)).await.unwrap();
    for number in 0..400 {
        let name = if number == 200 { "anthropic".into() } else { format!("other-{number}") };
        let (id, target) = (HoldId(uuid::Uuid::new_v4()), HoldTarget::Upstream(name));
        let hold = Hold { id, target, environment: None, reason: "long ".repeat(100) };
        tx.publish(Entry::Hold(hold.into())).await.unwrap();
    }
    tx.commit_now().await.unwrap();
    scene.sidecar = scene.remit.sidecar().await;
    kill_admin(&mut scene);
    for _ in 0..2 {
        let agent = scene.sidecar.agent(&scene.app.key);
        agent.chat("m").await.ok();
        let held = agent.post("/anthropic/v1/messages", remit_tests::chat("m")).await;
        held.refused(403, "application_suspended");
        scene.sidecar.restart().await;
    }
}

#[tokio::test]
async fn an_older_snapshot_is_rejected() {
    let (mut scene, admin) = (Scene::with(any_model()).await, RawMock::start().await);
    scene.remit.suspend(&scene.app).await;
    scene.sidecar.command.env("REMIT_ADMIN_URL", &admin.url);
    restart_without_waiting(&mut scene).await;
    let link = async {
        loop {
            let (stream, _) = admin.listener.accept().await.unwrap();
            if let Ok(socket) = tokio_tungstenite::accept_async(stream).await {
                return socket;
            }
        }
    };
    let mut socket = within("the link", link).await;
    let hello = socket.next().await.unwrap().unwrap();
    let Ok(FromSidecar::Hello(hello)) = serde_json::from_slice(&hello.into_data()) else {
        panic!("not a hello")
    };
    let to = Version { sequence: hello.version.sequence - 1, ..hello.version };
    let older = FromAdmin::Delta(Delta { to, ..Delta::default() });
    socket.send(Message::text(json!(older).to_string())).await.unwrap();
    until("it says why", async || scene.sidecar.log().contains("does not follow")).await;
    scene.agent.chat("m").await.refused(403, "application_suspended");
}

#[tokio::test]
async fn without_redis_calls_stops_and_the_ledger_go_on() {
    let (scene, mut redis) = (Scene::with(any_model()).await, Redis::start().await);
    let worker = scene.remit.worker(&scene.sidecar, &["--redis-url", &redis.url]);
    redis.process.kill();
    until("the worker notices", async || worker.log().contains("the queue failed")).await;
    scene.agent.chat("m").await.ok();
    assert_eq!(scene.remit.suspend(&scene.app).await["sidecars"]["acknowledged"], 1);
    scene.agent.chat("m").await.refused(403, "application_suspended");
    summary(&scene, 2).await;
}
