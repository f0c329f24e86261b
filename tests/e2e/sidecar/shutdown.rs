//! Stopping and upgrading a sidecar.

use std::cell::Cell;

use remit_tests::{Process, Remit, SECRET, Scene, Sidecar, Signal, remit, until};

use super::{any_model, assert_cut, open_stream};

#[tokio::test]
async fn sigterm_drains_streams_ships_the_spool_and_exits() {
    let mut scene = Scene::with(any_model()).await;
    let (feed, response) = open_stream(&scene, &scene.agent).await;
    scene.sidecar.signal(Signal::SIGTERM);
    let address = scene.sidecar.address;
    until("it stops accepting", async || tokio::net::TcpStream::connect(address).await.is_err())
        .await;
    feed.send("data: [DONE]\n\n");
    drop(feed);
    assert_eq!(response.text().await.unwrap(), "data: [DONE]\n\n");

    assert!(scene.sidecar.exited().await.success());
    assert_eq!(scene.remit.auditor.get("/v1/calls").await.ok()["items"][0]["end"], "completed");
    assert_eq!(std::fs::read_dir(scene.sidecar.state.path().join("spool")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_stream_that_outlasts_the_drain_is_ended_with_an_error() {
    let scene = Scene::with(any_model()).await;
    let mut sidecar = scene.remit.sidecar_with(&["--drain-timeout", "0"], &[]).await;
    let stream = open_stream(&scene, &sidecar.agent(&scene.app.key)).await;
    assert!(sidecar.terminate().await.success());
    assert_cut(stream, "The sidecar is stopping").await;
}

async fn hand_over(to: &Remit, sidecar: &Sidecar) -> Process {
    let (address, state) = (sidecar.address.to_string(), sidecar.state.path());
    let mut command = remit(&["proxy", "--upgrade", "--admin-url", &to.url, "--listen", &address]);
    command.env("REMIT_TOKEN", &to.sidecar_token).env("REMIT_STATE_DIR", state);
    command.env("REMIT_SECRET_UPSTREAM", SECRET);
    let mut successor = Process::spawn(command);
    successor
        .until("it waits for the listener", async || state.join("upgrade.sock").exists())
        .await;
    sidecar.signal(Signal::SIGQUIT);
    successor
}

#[tokio::test]
async fn during_an_upgrade_a_suspension_waits_for_the_process_that_holds_the_streams() {
    let scene = Scene::with(any_model()).await;
    let stream = open_stream(&scene, &scene.agent).await;
    let successor = hand_over(&scene.remit, &scene.sidecar).await;
    until("it has the listener", async || successor.log().contains("is listening")).await;
    scene.sidecar.signal(Signal::SIGSTOP);
    let agent = scene.sidecar.agent(&scene.app.key);
    let later = scene.remit.application("later", any_model()).await;
    let linked = async || scene.sidecar.agent(&later.key).chat("m").await.status == 200;
    until("the successor is linked", linked).await;

    let hold = scene.remit.suspend(&scene.app).await;
    assert_eq!(hold["sidecars"], serde_json::json!({"acknowledged": 0, "pending": 1}));
    agent.chat("m").await.refused(403, "application_suspended");
    scene.sidecar.signal(Signal::SIGCONT);
    assert_cut(stream, "application_suspended").await;
    let sidecars = async || scene.remit.auditor.get("/v1/sidecars").await.ok();
    until("it is current", async || sidecars().await["items"][0]["status"] == "current").await;
}

#[tokio::test]
async fn an_upgrade_under_load_drops_no_call() {
    let mut scene = Scene::with(any_model()).await;
    let done = Cell::new(false);
    let load = (0..4).map(async |_| {
        while !done.get() {
            scene.agent.chat("m").await.ok();
        }
    });
    let upgrade = async {
        let successor = hand_over(&scene.remit, &scene.sidecar).await;
        assert!(scene.sidecar.exited().await.success());
        done.set(true);
        successor
    };
    let (_, _successor) = tokio::join!(futures_util::future::join_all(load), upgrade);

    scene.agent.chat("m").await.ok();
    let made = scene.model.count() as u64;
    assert_eq!(super::summary(&scene, made).await["allowed"], made);
    assert_eq!(
        scene.remit.suspend(&scene.app).await["sidecars"],
        serde_json::json!({"acknowledged": 1, "pending": 0})
    );
}
