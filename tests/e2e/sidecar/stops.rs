//! Stop means stop: for new calls, for open streams, and on every sidecar.

use jiff::{SignedDuration, Timestamp};
use remit_tests::{
    CHAT, ENVIRONMENT, Remit, Scene, Signal, chat,
    mock::{Mock, RawMock},
    text, within,
};
use serde_json::json;

use super::{any_model, assert_cut, open_stream};

#[tokio::test]
async fn a_suspension_is_acknowledged_and_cuts_streams_on_every_replicas_sidecars() {
    let scene = Scene::with(any_model()).await;
    let replica = scene.remit.replica(&[]).await;
    let other = scene.remit.sidecar_with(&[], &[("REMIT_ADMIN_URL", &replica.url)]).await;
    let agents = [scene.sidecar.agent(&scene.app.key), other.agent(&scene.app.key)];
    let streams = [open_stream(&scene, &agents[0]).await, open_stream(&scene, &agents[1]).await];

    let hold = scene.remit.suspend(&scene.app).await;
    assert_eq!(hold["sidecars"], json!({"acknowledged": 2, "pending": 0}));
    for (agent, stream) in agents.iter().zip(streams) {
        agent.chat("m").await.refused(403, "application_suspended");
        stream.0.send("data: [DONE]\n\n");
        assert_cut(stream, "application_suspended").await;
        agent.chat("m").await.refused(403, "application_suspended");
    }
    let calls = scene.remit.calls(&scene.app, 6).await;
    assert_eq!(calls.iter().filter(|call| call["end"] == "cut").count(), 2);

    let lift = format!("/v1/holds/{}/lift", text(&hold["hold_id"]));
    scene.remit.operator.post(&lift, json!({"reason": "Fixed"})).await.ok();
    agents[1].chat("m").await.ok();
}

#[tokio::test]
async fn holds_on_an_upstream_or_the_project_and_a_revoked_key_cut_streams() {
    let scene = Scene::with(any_model()).await;
    for target in [json!({"upstream": "openai"}), json!({"project": true})] {
        let stream = open_stream(&scene, &scene.agent).await;
        let mut hold = target;
        hold["reason"] = json!("An incident");
        let hold = scene.remit.operator.post("/v1/holds", hold).await.ok();
        assert_cut(stream, "An incident").await;
        let lift = format!("/v1/holds/{}/lift", text(&hold["id"]));
        scene.remit.operator.post(&lift, json!({"reason": "Over"})).await.ok();
    }
    let stream = open_stream(&scene, &scene.agent).await;
    scene
        .remit
        .developer
        .delete(&format!("{}/keys/{}", scene.app.path, scene.app.key_id))
        .await
        .ok();
    assert_cut(stream, "invalid_key").await;
    scene.agent.chat("m").await.refused(401, "invalid_key");
}

#[tokio::test]
async fn a_hold_on_a_tool_reaches_a_call_that_is_still_waiting_for_its_reply() {
    let (remit, mock) = (Remit::start().await, RawMock::start().await);
    remit.upstream("bank", "http", &mock.url).await;
    let (sidecar, app) =
        (remit.sidecar().await, remit.application("billing", json!({"tools": ["bank.*"]})).await);
    let agent = sidecar.agent(&app.key);
    let hold = async {
        let (mut socket, _) = mock.accept().await;
        remit
            .operator
            .post("/v1/holds", json!({"tool": "bank.POST /pay", "reason": "Fraud"}))
            .await
            .ok();
        assert!(
            within("the upstream is released", remit_tests::mock::read_message(&mut socket))
                .await
                .is_empty()
        );
    };
    let (reply, ()) = tokio::join!(agent.post("/bank/pay", json!({})), hold);
    reply.refused(403, "application_suspended");
}

#[tokio::test]
async fn a_hold_on_a_tool_cuts_its_stream() {
    let (remit, mock) = (Remit::start().await, Mock::model().await);
    remit.upstream("bank", "http", &mock.url).await;
    let (sidecar, app) =
        (remit.sidecar().await, remit.application("billing", json!({"tools": ["bank.*"]})).await);
    let feed = mock.stream_next();
    feed.event(&json!({"paid": 1}));
    let mut response = sidecar.agent(&app.key).open("/bank/pay", json!({})).await;
    within("the first event", response.chunk()).await.unwrap().unwrap();
    let hold = json!({"tool": "bank.POST /pay", "reason": "Fraud"});
    remit.operator.post("/v1/holds", hold).await.ok();
    feed.event(&json!({"paid": 2}));
    assert!(!within("the stream ends", response.text()).await.unwrap_or_default().contains("paid"));
    within("the upstream is released", feed.closed()).await;
    assert_eq!(remit.calls(&app, 1).await[0]["end"], "cut");
}

#[tokio::test]
async fn a_key_that_expires_cuts_its_stream() {
    let scene = Scene::with(any_model()).await;
    let expires_at = Timestamp::now() + SignedDuration::from_secs(6);
    let key = json!({"name": "brief", "environment": ENVIRONMENT, "expires_at": expires_at});
    let key = scene.remit.developer.post(&format!("{}/keys", scene.app.path), key).await.ok();
    let agent = scene.sidecar.agent(&text(&key["api_key"]));
    assert_cut(open_stream(&scene, &agent).await, "expired").await;
}

#[tokio::test]
async fn a_lapsed_certification_cuts_streams_by_the_sidecars_own_clock() {
    let remit = Remit::start().await;
    remit.advance(SignedDuration::from_hours(-48));
    let scene = Scene::on(remit, json!({"models": ["*"], "tier": "medium"})).await;
    let stream = open_stream(&scene, &scene.agent).await;
    let policy = json!({"medium_recertify_days": 1, "lapse_action": "suspend"});
    scene.remit.admin.put("/v1/tier-policy", policy).await.ok();
    assert_cut(stream, "agent_certification_lapsed").await;
    scene.agent.chat("m").await.refused(409, "agent_certification_lapsed");
}

#[tokio::test]
async fn a_new_release_cuts_nothing_but_governs_every_later_call() {
    let scene = Scene::with(any_model()).await;
    let other = scene.remit.sidecar().await;
    let all_refuse = async || {
        for agent in [&scene.agent, &other.agent(&scene.app.key)] {
            agent.post(CHAT, chat("gpt-4o")).await.refused(403, "application_tool_not_granted");
        }
    };
    let (feed, response) = open_stream(&scene, &scene.agent).await;
    scene.remit.developer.patch(&scene.app.path, json!({"models": ["other"]})).await.ok();
    scene.remit.deploy("billing", "2").await;
    all_refuse().await;
    feed.send("data: [DONE]\n\n");
    drop(feed);
    assert_eq!(response.text().await.unwrap(), "data: [DONE]\n\n");
    // The call that began under the old release brings none of it back.
    all_refuse().await;
}

#[tokio::test]
async fn a_frozen_sidecar_is_pending_and_delays_no_other() {
    let scene = Scene::with(any_model()).await;
    let frozen = scene.remit.sidecar_with(&["--name", "frozen"], &[]).await;
    frozen.signal(Signal::SIGSTOP);
    assert_eq!(
        scene.remit.suspend(&scene.app).await["sidecars"],
        json!({"acknowledged": 1, "pending": 1})
    );
    scene.agent.chat("m").await.refused(403, "application_suspended");
    let status = async || {
        let sidecars = scene.remit.auditor.get("/v1/sidecars").await.ok();
        sidecars["items"].as_array().unwrap().iter().find(|one| one["name"] == "frozen").unwrap()["status"].clone()
    };
    assert_eq!(status().await, "pending");
    frozen.signal(Signal::SIGCONT);
    remit_tests::until("it catches up", async || status().await == "current").await;
    frozen.agent(&scene.app.key).chat("m").await.refused(403, "application_suspended");
}

#[tokio::test]
async fn a_stream_is_cut_even_if_its_client_has_stopped_reading() {
    let scene = Scene::with(any_model()).await;
    let (feed, _unread) = open_stream(&scene, &scene.agent).await;
    let comment = bytes::Bytes::from(format!(":{}\n\n", " ".repeat(1 << 20)));
    (0..64).for_each(|_| feed.send(comment.clone()));
    // Time enough for the buffers to fill.
    scene.agent.chat("m").await.ok();
    scene.remit.calls(&scene.app, 1).await;
    scene.remit.suspend(&scene.app).await;
    within("the upstream is released", feed.closed()).await;
    assert!(scene.remit.calls(&scene.app, 2).await.iter().any(|call| call["end"] == "cut"));
}
