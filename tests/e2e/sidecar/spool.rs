//! Evidence survives a killed process, a full disk and a flood, and shows tampering.

use std::{collections::HashSet, fs, path::PathBuf};

use futures_util::future::join_all;
use http::Method;
use remit_tests::{CHAT, Scene, chat, command, run, text, until};

use super::{any_model, kill_admin, restart_admin, summary, with_killable_admin};

fn segments(scene: &Scene) -> Vec<PathBuf> {
    let entries =
        |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    entries(scene.sidecar.state.path().join("spool")).flat_map(entries).collect()
}

fn spooled(scene: &Scene) -> String {
    segments(scene).iter().filter_map(|file| fs::read_to_string(file).ok()).collect()
}

async fn verify(scene: &Scene) -> remit_tests::Finished {
    run(&mut scene.remit.cli(&scene.remit.auditor, &["ledger", "verify"])).await
}

#[tokio::test]
async fn every_call_that_reached_the_upstream_is_in_the_ledger_once_after_a_kill() {
    let mut scene = Scene::with(any_model()).await;
    let callers = (0..8).map(async |caller| {
        for call in 0.. {
            let request =
                scene.agent.request(Method::POST, CHAT).json(&chat(&format!("m-{caller}-{call}")));
            if request.send().await.is_err() {
                break;
            }
        }
    });
    let kill = async {
        until("calls flow", async || scene.model.count() > 200).await;
        scene.sidecar.signal(remit_tests::Signal::SIGKILL);
    };
    tokio::join!(join_all(callers), kill);
    let dead = segments(&scene);
    fs::write(&dead[0], spooled(&scene) + r#"{"decision":{"n":99999,"upstr"#).unwrap();
    scene.sidecar.restart().await;
    until("the dead chain is shipped", async || !dead[0].exists()).await;

    let (mut recorded, mut page) = (Vec::new(), "/v1/calls?limit=200".to_owned());
    loop {
        let calls = scene.remit.auditor.get(&page).await.ok();
        recorded
            .extend(calls["items"].as_array().unwrap().iter().map(|call| text(&call["resource"])));
        let Some(next) = calls["next"].as_str() else { break };
        page = format!("/v1/calls?limit=200&after={next}");
    }
    let distinct: HashSet<_> = recorded.iter().cloned().collect();
    assert_eq!(distinct.len(), recorded.len());
    assert!(
        scene.model.received().iter().all(|call| distinct.contains(&text(&call.json()["model"])))
    );
    verify(&scene).await.ok();
}

#[tokio::test]
async fn an_edited_or_missing_record_in_the_spool_shows_and_blocks_nothing() {
    let edit = |spool: String| spool.replace("model-a", "model-b");
    let remove = |spool: String| {
        spool.split_inclusive('\n').filter(|line| !line.contains("model-a")).collect()
    };
    for tamper in [edit as fn(String) -> String, remove] {
        let mut scene = with_killable_admin(any_model()).await;
        kill_admin(&mut scene);
        scene.agent.chat("model-a").await.ok();
        until("it is sealed", async || spooled(&scene).contains("seal")).await;
        scene.agent.chat("model-c").await.ok();
        scene.sidecar.kill();
        let dead = segments(&scene).remove(0);
        fs::write(&dead, tamper(spooled(&scene))).unwrap();
        restart_admin(&mut scene).await;
        scene.sidecar.restart().await;
        until("the dead chain is shipped", async || !dead.exists()).await;

        verify(&scene).await.failed();
        assert!(scene.remit.auditor.get("/v1/calls").await.text().contains("model-c"));
    }
}

#[tokio::test]
async fn a_full_disk_refuses_calls_and_recovers_by_itself() {
    let scene = Scene::with(any_model()).await;
    let limit_files_to = async |bytes: &str| {
        let (pid, size) = (format!("--pid={}", scene.sidecar.pid()), format!("--fsize={bytes}:"));
        run(command("prlimit").args([pid, size])).await.ok();
    };
    scene.agent.chat("m").await.ok();
    summary(&scene, 1).await;
    // Part of the next record fits.
    limit_files_to(&(spooled(&scene).len() + 20).to_string()).await;
    for _ in 0..3 {
        scene.agent.chat("m").await.refused(503, "ledger_unavailable");
    }
    assert_eq!(scene.model.count(), 1);
    // A stop needs no room.
    limit_files_to("0").await;
    let other = scene.remit.application("other", any_model()).await;
    assert_eq!(scene.remit.suspend(&other).await["sidecars"]["acknowledged"], 1);

    limit_files_to("unlimited").await;
    until("calls pass again", async || scene.agent.chat("m").await.status == 200).await;
    summary(&scene, 5).await;
    verify(&scene).await.ok();
}

#[tokio::test]
async fn a_flood_of_refusals_is_counted_in_little_space() {
    let mut scene = with_killable_admin(serde_json::json!({"models": ["m"]})).await;
    kill_admin(&mut scene);
    let stranger = scene.sidecar.agent("remit_wrong");
    for _ in 0..1200 {
        tokio::join!(stranger.chat("m"), scene.agent.chat("other"));
    }
    let lines = spooled(&scene).matches("decision").count();
    assert!(lines < 1100, "{lines} lines");
    restart_admin(&mut scene).await;
    assert_eq!(summary(&scene, 2400).await["denied"], 2400);
}

#[tokio::test]
async fn an_application_is_not_retired_as_unused_while_its_calls_wait_in_a_spool() {
    let mut scene = with_killable_admin(any_model()).await;
    let unused = scene.remit.application("unused", any_model()).await;
    kill_admin(&mut scene);
    scene.agent.chat("m").await.ok();
    scene.sidecar.kill();
    restart_admin(&mut scene).await;
    let retire = async |path: &str| {
        let body = serde_json::json!({"status": "retired", "reason": "Unused"});
        scene.remit.governance.post(&format!("{path}/status"), body).await
    };
    let unmet = async || {
        retire(&scene.app.path).await.refused(409, "lifecycle_requirements_unmet")["missing"][0]["id"].clone()
    };
    assert_eq!(unmet().await, "whole_ledger");
    scene.sidecar.restart().await;
    assert_eq!(unmet().await, "deprecated");

    // One that stopped cleanly left nothing behind.
    scene.sidecar.terminate().await;
    retire(&unused.path).await.ok();
}
