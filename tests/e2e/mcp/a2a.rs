//! Calls to other agents.

use std::{
    future::ready,
    sync::{Arc, Mutex},
};

use axum::{Json, response::IntoResponse};
use remit_tests::{
    Api, App, Process, Remit, Sidecar, free_address,
    mock::{Feed, Mock, Received},
    python, run, until,
};
use serde_json::{Value, json};

use super::rig::{DRIFTED, NOT_GRANTED, answer, other_key, read_through, request};

const CARD: &str = "/peer/.well-known/agent-card.json";

#[tokio::test]
async fn the_official_client_works_on_each_binding_and_version() {
    let (remit, address) = (Remit::start().await, free_address());
    let mut agent = Process::spawn(python(&["e2e/mcp/a2a_agent.py", &address.port().to_string()]));
    agent.listening(address).await;
    remit.upstream("peer", "a2a", &format!("http://{address}")).await;
    let sidecar = remit.sidecar().await;
    let app = remit.application("billing", json!({"agents": ["peer"]})).await;
    let stranger = remit.application("stranger", json!({"models": ["*"]})).await;
    let (url, other) = (format!("{}/peer", sidecar.url), other_key(&remit, &app).await);
    let client = ["e2e/mcp/a2a_client.py", &url, &app.key, &other, &stranger.key];
    let uses = ["rpc", "rpc", "rest", "rest"].repeat(2).into_iter().map(|path| {
        json!({
            "url": format!("{url}/{path}"),
            "said": "echo: hi",
            "other": "TaskNotFoundError",
            "stranger": "A2AClientError",
        })
    });
    let expected = json!({"cards": ["public", "extended"], "uses": uses.collect::<Vec<_>>()});
    assert_eq!(run(&mut python(&client)).await.json(), expected);
}

/// An agent whose endpoint is the upstream's URL, and whose card is at its origin.
struct Rig {
    agent: Api,
    app: App,
    description: Arc<Mutex<&'static str>>,
    feeds: Arc<Mutex<Vec<Feed>>>,
    mock: Mock,
    sidecar: Sidecar,
    remit: Remit,
}

impl Rig {
    async fn start(grants: Value) -> Self {
        let (description, feeds) = (Arc::new(Mutex::new("first")), Arc::<Mutex<Vec<_>>>::default());
        let (text, open) = (description.clone(), feeds.clone());
        let serve = move |got: Received| {
            let message = got.json();
            let result = match (got.uri.path(), message["method"].as_str()) {
                ("/.well-known/agent.json", _) => {
                    let url = format!("http://{}/a2a", got.header("host").unwrap());
                    return Json(json!({"description": *text.lock().unwrap(), "url": url}))
                        .into_response();
                }
                (_, None) => return http::StatusCode::NOT_FOUND.into_response(),
                (_, Some("SendStreamingMessage")) => {
                    let (feed, reply) = Feed::new("text/event-stream");
                    feed.event(&answer(1, json!({"task": {"id": "streamed"}})));
                    open.lock().unwrap().push(feed);
                    return reply;
                }
                (_, Some("ListTasks")) => json!({"tasks": [{"id": "t"}, {"id": "theirs"}]}),
                _ => json!({"task": {"id": "t", "contextId": "c"}}),
            };
            Json(answer(1, result)).into_response()
        };
        let mock = Mock::start(move |got| ready(serve(got))).await;
        let remit = Remit::start().await;
        remit.upstream("peer", "a2a", &format!("{}/a2a", mock.url)).await;
        let sidecar = remit.sidecar().await;
        let app = remit.application("billing", grants).await;
        Self { agent: sidecar.agent(&app.key), app, description, feeds, mock, sidecar, remit }
    }
}

fn send(params: Value) -> Value {
    request(1, "SendMessage", params)
}

#[tokio::test]
async fn a_changed_card_stops_calls_and_is_not_shown() {
    let rig = Rig::start(json!({"agents": ["peer"]})).await;
    assert_eq!(rig.agent.get(CARD).await.ok()["url"], format!("{}/peer", rig.sidecar.url));
    rig.agent.post("/peer", send(json!({}))).await.ok();
    *rig.description.lock().unwrap() = "second";
    let refused = async || rig.agent.post("/peer", send(json!({}))).await.code() == Some(DRIFTED);
    until("the change is noticed", refused).await;
    assert!(!rig.agent.get(CARD).await.refused(409, DRIFTED).to_string().contains("second"));
}

#[tokio::test]
async fn tasks_and_contexts_serve_only_their_key() {
    let rig = Rig::start(json!({"agents": ["peer"]})).await;
    let other = rig.sidecar.agent(&other_key(&rig.remit, &rig.app).await);
    rig.agent.post("/peer", send(json!({"message": {"contextId": "chosen"}}))).await.ok();
    for message in [
        json!({"taskId": "t"}),
        json!({"context_id": "c"}),
        json!({"contextId": "chosen"}),
        json!({"referenceTaskIds": ["t"]}),
    ] {
        let message = send(json!({"message": message}));
        other.post("/peer", message.clone()).await.refused(200, "session_not_found");
        rig.agent.post("/peer", message).await.ok();
    }
    for (agent, tasks) in [(&rig.agent, json!([{"id": "t"}])), (&other, json!([]))] {
        let listed = agent.post("/peer", request(1, "ListTasks", json!({}))).await.ok();
        assert_eq!(listed["result"]["tasks"], tasks);
    }
}

#[tokio::test]
async fn push_notifications_go_only_where_a_grant_says() {
    let grants = json!({"agents": ["peer"], "tools": ["peer.PUSH https://hooks.test/*"]});
    let rig = Rig::start(grants).await;
    let to = |url| send(json!({"configuration": {"taskPushNotificationConfig": {"url": url}}}));
    rig.agent.post("/peer", to("https://hooks.test.other.test/a")).await.refused(200, NOT_GRANTED);
    rig.agent.post("/peer", send(json!({"tenant": "b"}))).await.refused(200, NOT_GRANTED);
    rig.agent.post("/peer/admin", send(json!({}))).await.refused(403, "route_not_supported");
    assert!(rig.mock.received().iter().all(|got| got.method == "GET"));
    rig.agent.post("/peer", to("https://hooks.test/a")).await.ok();
}

#[tokio::test]
async fn a_suspension_ends_an_open_stream_with_an_error() {
    let rig = Rig::start(json!({"agents": ["peer"]})).await;
    let mut stream = rig.agent.open("/peer", request(1, "SendStreamingMessage", json!({}))).await;
    read_through(&mut stream, "streamed").await;
    rig.agent.post("/peer", request(1, "GetTask", json!({"id": "streamed"}))).await.ok();
    rig.remit.suspend(&rig.app).await;
    assert!(read_through(&mut stream, "application_suspended").await.contains(r#""id":1"#));
    let feed = rig.feeds.lock().unwrap().pop().unwrap();
    feed.closed().await;
}
