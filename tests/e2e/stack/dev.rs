//! `remit dev` and `remit demo`.

use std::{
    collections::HashSet,
    fs::{self, Permissions},
    net::TcpListener,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use nix::unistd::Uid;
use remit_tests::{Api, Process, Signal, build_dir, command, mock::Mock, remit, run, text, until};
use serde_json::{Value, json};
use tempfile::TempDir;

const ANY_PORTS: [&str; 4] = ["--admin-listen", "127.0.0.1:0", "--proxy-listen", "127.0.0.1:0"];

pub struct Dev {
    pub process: Process,
    pub session: Value,
    pub dir: PathBuf,
}

impl Dev {
    pub async fn start(dir: &Path) -> Self {
        Self::run(remit(&[]), dir).await
    }

    async fn run(mut program: Command, dir: &Path) -> Self {
        program
            .arg("dev")
            .arg("--dir")
            .arg(dir)
            .args(ANY_PORTS)
            .env("REMIT_SECRET_OPENAI", "sk-dev");
        let mut process = Process::spawn(program);
        // After a kill, the old file is there until the new process removes it.
        let file = dir.join("dev.json");
        let stale = fs::read(&file).ok();
        process
            .until("dev.json", async || fs::read(&file).is_ok_and(|new| Some(new) != stale))
            .await;
        let session = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        Self { process, session, dir: dir.into() }
    }

    pub fn caller(&self, role: &str) -> Api {
        Api::new(&text(&self.session["admin_url"]), &text(&self.session["tokens"][role]))
    }

    fn agent(&self, key: &str) -> Api {
        Api::new(&text(&self.session["proxy_url"]), key)
    }

    /// The administrator writes and the reviewer approves. Gives a key.
    async fn approve_agent(&self, model: &Mock) -> String {
        let (admin, app) = (self.caller("admin"), "/v1/applications/helper");
        let upstream =
            json!({"protocol": "openai", "url": model.url, "credential": {"secret": "OPENAI"}});
        admin.put("/v1/upstreams/openai", upstream).await.ok();
        let fields = json!({
            "name": "helper", "kind": "assistant", "models": ["gpt-*"],
            "intended_use": "Helps", "liveness": "on_demand",
        });
        admin.post("/v1/applications", fields).await.ok();
        let request =
            json!({"version": "1", "environment": "dev", "reason": "First", "auto_activate": true});
        let deployment = admin.post(&format!("{app}/deployments"), request).await.ok();
        let decide = format!("/v1/approvals/{}/decide", text(&deployment["approval_id"]));
        self.caller("reviewer")
            .post(&decide, json!({"decision": "approve", "reason": "Fine"}))
            .await
            .ok();
        let key = json!({"name": "agent", "environment": "dev"});
        text(&admin.post(&format!("{app}/keys"), key).await.ok()["api_key"])
    }
}

/// Processes that have something in the folder open, as all of PostgreSQL's do.
fn users_of(dir: &Path) -> usize {
    let uses = |process: &fs::DirEntry| {
        let files = fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten();
        files.flat_map(|file| fs::read_link(file.path())).any(|path| path.starts_with(dir))
    };
    fs::read_dir("/proc").unwrap().flatten().filter(uses).count()
}

fn closed_folder() -> TempDir {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir().unwrap()
}

#[tokio::test]
async fn dev_governs_an_agent_and_keeps_its_data_through_a_stop_and_a_kill() {
    let (parent, model) = (closed_folder(), Mock::model().await);
    let dir = parent.path().join("it's new/dév");
    let mut dev = Dev::start(&dir).await;

    assert_eq!(dir.join("dev.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let mut principals = HashSet::new();
    for role in ["admin", "developer", "reviewer", "governance", "operator", "attester", "auditor"]
    {
        let me = dev.caller(role).get("/v1/me").await.ok();
        assert_eq!(me["roles"][0], role);
        assert!(principals.insert(text(&me["name"])));
    }
    let key = dev.approve_agent(&model).await;
    dev.agent(&key).chat("gpt-4o").await.ok();
    assert_eq!(model.last().header("authorization"), Some("Bearer sk-dev"));

    dev.process.signal(Signal::SIGINT);
    assert!(dev.process.exited().await.success());
    assert_eq!(users_of(&dir), 0);
    assert!(!dir.join("dev.json").exists());

    let mut again = Dev::start(&dir).await;
    assert_eq!(again.session["tokens"], dev.session["tokens"]);
    again.agent(&key).chat("gpt-4o").await.ok();
    again.process.kill();

    let mut last = Dev::start(&dir).await;
    last.agent(&key).chat("gpt-4o").await.ok();
    let auditor = last.caller("auditor");
    until("the ledger has all three", async || {
        auditor.get("/v1/calls/summary").await["allowed"] == 3
    })
    .await;
    last.process.kill();
    until("PostgreSQL follows its owner", async || users_of(&dir) == 0).await;
}

#[tokio::test]
async fn dev_runs_without_root() {
    const NOBODY: u32 = 65534;
    let home = closed_folder();
    let program = home.path().join("remit");
    // A child that copies leaves no descriptor here for another test's fork to hold.
    run(command("cp").arg(build_dir().join("remit")).arg(&program)).await.ok();
    let mut program = command(program);
    if Uid::effective().is_root() {
        chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
        program.uid(NOBODY).gid(NOBODY);
    }

    let mut dev = Dev::run(program, &home.path().join("dev")).await;

    let url = text(&dev.session["database_url"]);
    tokio_postgres::connect(&url, tokio_postgres::NoTls).await.map(drop).unwrap();
    assert!(dev.process.terminate().await.success());
}

#[tokio::test]
async fn dev_says_what_is_in_its_way() {
    let dir = closed_folder();
    let dev = |flags: &[&str]| {
        let mut dev = remit(&["dev"]);
        dev.args(flags).env("REMIT_DIR", dir.path());
        dev
    };
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let error = run(&mut dev(&["--admin-listen", "127.0.0.1:0", "--proxy-listen", &address]))
        .await
        .failed();
    assert!(error.contains(&address) && error.contains("in use"), "{error}");

    let first = Dev::start(dir.path()).await;
    let error = run(&mut dev(&ANY_PORTS)).await.failed();
    assert!(error.contains("another `remit dev`"), "{error}");
    assert!(first.dir.join("dev.json").exists());
}

#[tokio::test]
async fn the_demo_shows_each_refusal_and_cleans_up() {
    let temporary = closed_folder();

    let shown = run(remit(&["demo"]).env("TMPDIR", temporary.path())).await.ok();

    let mut rest = shown.as_str();
    for step in [
        "samples",
        "200 allowed",
        "403 application_tool_not_granted",
        "release_toolkit_drifted",
        "1 acknowledged, 0 pending",
        "403 application_suspended",
        "4 denied",
    ] {
        rest = rest.split_once(step).unwrap_or_else(|| panic!("no {step} in\n{shown}")).1;
    }
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
    assert_eq!(users_of(temporary.path()), 0);
}
