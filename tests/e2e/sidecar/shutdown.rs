//! Stopping and upgrading a sidecar.

use std::cell::Cell;

use remit_tests::{Process, SECRET, Scene, Signal, remit, until};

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

#[tokio::test]
async fn an_upgrade_under_load_drops_no_call() {
    let mut scene = Scene::with(any_model()).await;
    let (address, state) =
        (scene.sidecar.address.to_string(), scene.sidecar.state.path().to_owned());
    let mut command =
        remit(&["proxy", "--upgrade", "--admin-url", &scene.remit.url, "--listen", &address]);
    command
        .env("REMIT_TOKEN", &scene.remit.sidecar_token)
        .env("REMIT_STATE_DIR", &state)
        .env("REMIT_SECRET_UPSTREAM", SECRET);
    let done = Cell::new(false);
    let load = (0..4).map(async |_| {
        while !done.get() {
            scene.agent.chat("m").await.ok();
        }
    });
    let upgrade = async {
        let mut successor = Process::spawn(command);
        successor
            .until("it waits for the listener", async || state.join("upgrade.sock").exists())
            .await;
        scene.sidecar.signal(Signal::SIGQUIT);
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
