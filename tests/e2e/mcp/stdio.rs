//! Servers that the sidecar starts, restarts and reaps.

use std::{fs, path::PathBuf};

use futures_util::future::join_all;
use remit_tests::{Api, App, Remit, SECRET, Sidecar, python, tests_dir, until, within};
use serde_json::{Value, json};

use super::rig::*;

struct Local {
    agent: Api,
    app: App,
    sidecar: Sidecar,
    description: PathBuf,
    remit: Remit,
}

impl Local {
    async fn start(flags: &[&str]) -> Self {
        let remit = Remit::start().await;
        let description = remit.dir.path().join("a description");
        fs::write(&description, "first").unwrap();
        let (program, script) = (python(&[]), tests_dir().join("e2e/mcp/stdio_server.py"));
        let command =
            format!("MODE='a b' {:?} -S {script:?} {description:?}", program.get_program());
        remit.upstream("files", "mcp", "stdio:").await;
        let variables = [("REMIT_STDIO_FILES", command.as_str()), ("REMIT_LOG", "debug")];
        let sidecar = remit.sidecar_with(flags, &variables).await;
        let tools = ["state", "hold", "crash", "mutate", "linger", "garble"]
            .map(|name| format!("files.{name}"));
        let app = remit.application("billing", json!({"tools": tools})).await;
        Self { agent: mcp_client(&sidecar, &app.key), app, sidecar, description, remit }
    }

    async fn session(&self) -> Api {
        let greeting = self.agent.mcp("files", "initialize", json!({"clientInfo": "test"})).await;
        let id = greeting.header(SESSION).unwrap_or_else(|| panic!("{greeting:?}"));
        let agent = self.agent.with_header(SESSION, id);
        assert_eq!(agent.post("/files", notification("initialized", json!({}))).await.status, 202);
        agent
    }

    fn entries(&self, folder: &str) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(format!("/proc/{}/{folder}", self.sidecar.pid())).unwrap();
        entries.flatten().map(|entry| entry.path())
    }

    /// Zombies count.
    fn children(&self) -> usize {
        let of_thread = |thread: PathBuf| fs::read_to_string(thread.join("children")).ok();
        self.entries("task").filter_map(of_thread).map(|ids| ids.split_whitespace().count()).sum()
    }

    fn pipes(&self) -> usize {
        let targets = self.entries("fd").filter_map(|descriptor| descriptor.read_link().ok());
        targets.filter(|target| target.to_string_lossy().starts_with("pipe:")).count()
    }
}

async fn state(agent: &Api) -> Value {
    agent.post("/files", call("state", "state")).await.ok()["result"].take()
}

/// The messages with this method that a child has read.
fn seen<'a>(state: &'a Value, method: &str) -> Vec<&'a Value> {
    state["seen"].as_array().unwrap().iter().filter(|message| message["method"] == method).collect()
}

fn hold(id: impl Into<Value>) -> Value {
    request(id, "tools/call", json!({"name": "hold", "_meta": {"progressToken": "p"}}))
}

fn is_running(pid: &Value) -> bool {
    fs::exists(format!("/proc/{pid}")).unwrap()
}

#[tokio::test]
async fn a_noisy_server_works_and_gets_only_its_own_secret() {
    let local = Local::start(&[]).await;
    let agent = local.session().await;
    let listed = agent.mcp("files", "tools/list", json!({})).await.ok();
    assert_eq!(names(&listed), ["state", "hold", "crash", "mutate", "linger", "garble"]);
    agent.post("/files", call(1, "wipe")).await.refused(200, NOT_GRANTED);

    let wipe = call(2, "wipe");
    let smuggler = format!(
        "{{\"id\":1,\"method\":\"tools/call\",\"params\":{{\"name\":\"state\",\"arguments\":\r\n{wipe}\n}}}}"
    );
    let state = agent.post_bytes("/files", smuggler).await.ok()["result"].take();
    assert_eq!(seen(&state, "tools/call").len(), 1);
    let environment = state["environment"].as_object().unwrap();
    assert_eq!(
        [&environment["UPSTREAM"], &environment["MODE"]],
        [&"*".repeat(SECRET.len()), "a b"]
    );
    assert!(!environment.keys().any(|name| name.starts_with("REMIT")), "{environment:?}");
    assert!(!local.sidecar.log().contains(SECRET));

    let garbled = agent.post("/files", call(1, "garble")).await;
    assert_eq!(garbled["error"]["data"]["reason"], "upstream_failed");
    let batch =
        agent.post("/files", json!([request(1, "ping", json!({})), call(2, "state")])).await;
    assert_eq!(batch.ok().as_array().unwrap().len(), 2);
    let other = mcp_client(&local.sidecar, &other_key(&local.remit, &local.app).await);
    let (own, theirs) = (self::state(&local.agent).await, self::state(&other).await);
    assert!(state["pid"] != own["pid"] && own["pid"] != theirs["pid"]);
}

#[tokio::test]
async fn a_child_that_exits_fails_its_call_and_is_started_again() {
    let local = Local::start(&[]).await;
    let agent = local.session().await;
    let before = state(&agent).await;
    let failed = agent.post("/files", call("c", "crash")).await;
    assert_eq!([&failed["id"], &failed["error"]["data"]["reason"]], ["c", "upstream_failed"]);
    assert!(failed.text().contains("exit status: 3"), "{failed:?}");
    let after = state(&agent).await;
    assert!(before["pid"] != after["pid"] && !is_running(&before["pid"]));
    assert_eq!(seen(&after, "initialize")[0]["params"]["clientInfo"], "test");
    assert_eq!(seen(&after, "tools/call").len(), 1);
}

#[tokio::test]
async fn calls_in_flight_are_told_apart_and_cancelled_when_their_client_leaves() {
    let local = Local::start(&[]).await;
    let agent = local.session().await;
    let (numbered, named) =
        (agent.open("/files", hold(0)).await, agent.open("/files", hold("0")).await);
    agent.post("/files", hold(0)).await.refused(400, "invalid_request");
    agent.post("/files", notification("cancelled", json!({"requestId": 0}))).await.ok();
    within("the cancelled call ends", numbered.text()).await.unwrap();
    drop(named);
    let cancelled = async |agent: &Api| -> Vec<Value> {
        let state = state(agent).await;
        let cancellations = seen(&state, "notifications/cancelled");
        cancellations.iter().map(|message| message["params"]["requestId"].clone()).collect()
    };
    until("the child is told", async || cancelled(&agent).await == [json!(0), json!("0")]).await;

    // Outside a session, clients of one key share a child and may pick the same id.
    let mut first = local.agent.open("/files", hold("state")).await;
    assert!(read_through(&mut first, "\n\n").await.contains(r#""progressToken": "p""#));
    assert_eq!(local.agent.post("/files", call("state", "state")).await.ok()["id"], "state");
    let second = local.agent.open("/files", hold(7)).await;
    local.agent.post("/files", notification("cancelled", json!({"requestId": 7}))).await.ok();
    within("the cancelled call ends", second.text()).await.unwrap();
    let told = state(&local.agent).await;
    assert_eq!(cancelled(&local.agent).await, [seen(&told, "tools/call")[2]["id"].clone()]);
    local.remit.suspend(&local.app).await;
    assert!(read_through(&mut first, "application_suspended").await.contains(r#""id":"state""#));
}

#[tokio::test]
async fn a_change_in_one_child_or_in_the_program_is_drift() {
    let local = Local::start(&[]).await;
    let agent = local.session().await;
    agent.post("/files", call(1, "mutate")).await.ok();
    agent.post("/files", call(1, "state")).await.refused(200, DRIFTED);
    agent.delete("/files").await.ok();
    state(&local.session().await).await;

    fs::write(&local.description, "second").unwrap();
    local.session().await.post("/files", call(1, "state")).await.refused(200, DRIFTED);
}

#[tokio::test]
async fn children_of_clients_that_left_are_reaped() {
    let local = Local::start(&["--session-idle", "1"]).await;
    until("the listing's child is reaped", async || local.children() == 0).await;
    let pipes = local.pipes();
    for _ in 0..2 {
        let greet = async || local.agent.mcp("files", "initialize", json!({})).await.ok();
        join_all((0..10).map(|_| greet())).await;
        local.agent.post("/files", call(1, "linger")).await.ok();
        assert!(local.children() > 0);
        until("all is reaped", async || local.children() == 0 && local.pipes() <= pipes).await;
    }
}

#[tokio::test]
async fn children_are_bounded_and_end_with_the_sidecar() {
    let mut local = Local::start(&["--stdio-max-children", "1"]).await;
    let first = local.session().await;
    let pid = state(&first).await["pid"].take();
    let second = local.session().await;
    first.post("/files", call(1, "state")).await.refused(404, "session_not_found");
    until("the oldest child is reaped", async || !is_running(&pid)).await;

    let pid = second.post("/files", call(1, "linger")).await.ok()["result"]["pid"].take();
    let busy = second.open("/files", hold(2)).await;
    local.agent.mcp("files", "initialize", json!({})).await.refused(200, "overloaded");
    drop(busy);
    assert!(local.sidecar.terminate().await.success());
    until("the child has gone", async || !is_running(&pid)).await;
}

#[tokio::test]
async fn a_server_that_starts_slower_than_a_submission_waits_is_pinned_on_another_try() {
    let local = Local::start(&[]).await;
    fs::write(&local.description, "slow").unwrap();
    let deployment = local.remit.deploy("billing", "2").await;
    assert_ne!(deployment, local.app.deployment);
    state(&local.agent).await;
}

#[tokio::test]
async fn a_missing_command_is_named() {
    let local = Local::start(&[]).await;
    let bare = local.remit.sidecar().await;
    let reply = bare.agent(&local.app.key).mcp("files", "initialize", json!({})).await;
    assert!(reply.refused(502, "upstream_failed").to_string().contains("REMIT_STDIO_FILES"));
}
