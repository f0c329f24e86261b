//! What each part serves on `--monitor-listen`, and its logs.

use std::fs;

use http::Method;
use remit_tests::{
    Api, CHAT, Process, Remit, Reply, Scene, Signal, chat, command, free_address,
    mock::{INPUT_TOKENS, OUTPUT_TOKENS},
    python, remit, run, tests_dir, until,
};
use serde_json::{Value, json};

use super::{restart_sidecar_with, reviewed_agent, submit_with_gate};

struct Monitor {
    address: String,
    api: Api,
}

impl Monitor {
    fn new() -> Self {
        let address = free_address().to_string();
        Self { api: Api::new(&format!("http://{address}"), ""), address }
    }

    async fn on_sidecar(scene: &mut Scene) -> Self {
        let monitor = Self::new();
        restart_sidecar_with(scene, &[("REMIT_MONITOR_LISTEN", &monitor.address)]).await;
        monitor
    }

    async fn scrape(&self) -> String {
        let reply = self.api.request(Method::GET, "/metrics").send().await;
        let Ok(reply) = reply else { return String::new() };
        reply.text().await.unwrap()
    }

    async fn until(&self, series: &str, holds: impl Fn(f64) -> bool) {
        let value =
            |line: &str| line.strip_prefix("remit_")?.strip_prefix(series)?.trim().parse().ok();
        until(series, async || self.scrape().await.lines().find_map(value).is_some_and(&holds))
            .await;
    }

    async fn shows(&self, series: &str, expected: u64) {
        self.until(series, |value| value == expected as f64).await;
    }

    async fn status(&self, path: &str) -> u16 {
        self.api.get(path).await.status
    }

    /// Prometheus can read it, and the manual lists all that it holds.
    async fn assert_well_formed(&self) {
        let names =
            run(&mut python(&["e2e/signals/read_metrics.py", &self.scrape().await])).await.ok();
        let manual = fs::read_to_string(tests_dir().join("../docs/monitoring.md")).unwrap();
        assert!(names.lines().count() > 4, "{names}");
        names.lines().for_each(|name| assert!(manual.contains(&format!("`{name}`")), "{name}"));
    }
}

#[tokio::test]
async fn a_sidecar_counts_calls_under_labels_that_no_caller_chooses() {
    let mut scene = Scene::start().await;
    let monitor = Monitor::on_sidecar(&mut scene).await;
    scene.agent.chat("gpt-chosen").await.ok();
    scene.agent.chat("gpt-4o").await.ok();
    scene.agent.chat("chosen").await.refused(403, "application_tool_not_granted");
    scene
        .agent
        .call_tool("erp", "chosen", json!({}))
        .await
        .refused(200, "application_tool_not_granted");
    scene.agent.post("/chosen/v1", json!({})).await.refused(404, "upstream_not_found");
    scene.sidecar.agent("remit_chosen").chat("m").await.refused(401, "invalid_key");
    let watched = scene.remit.application("watched", json!({"mode": "observe"})).await;
    scene.sidecar.agent(&watched.key).chat("chosen").await.ok();

    for (upstream, verdict, code, count) in [
        ("openai", "allowed", "", 2),
        ("openai", "denied", "application_tool_not_granted", 1),
        ("openai", "observed", "application_tool_not_granted", 1),
        ("erp", "denied", "application_tool_not_granted", 1),
        ("", "denied", "upstream_not_found", 1),
        ("", "denied", "invalid_key", 1),
    ] {
        let labels = format!(r#"upstream="{upstream}",verdict="{verdict}",code="{code}""#);
        monitor.shows(&format!("sidecar_calls_total{{{labels}}}"), count).await;
    }
    for (series, value) in [
        (r#"sidecar_call_ends_total{upstream="openai",end="completed"}"#, 3),
        (r#"sidecar_call_duration_seconds_count{upstream="openai"}"#, 3),
        (r#"sidecar_tokens_total{upstream="openai",type="input"}"#, 3 * INPUT_TOKENS),
        (r#"sidecar_tokens_total{upstream="openai",type="output"}"#, 3 * OUTPUT_TOKENS),
    ] {
        monitor.shows(series, value).await;
    }

    let _feed = scene.model.stream_next();
    let _stream = scene.agent.open(CHAT, chat("gpt-4o")).await;
    monitor.shows("sidecar_open_calls", 1).await;
    scene.remit.suspend(&scene.app).await;
    monitor.shows(r#"sidecar_call_ends_total{upstream="openai",end="cut"}"#, 1).await;
    monitor.shows("sidecar_open_calls", 0).await;

    let scrape = monitor.scrape().await;
    assert!(!scrape.contains("chosen") && !scrape.contains("billing"), "{scrape}");
    monitor.assert_well_formed().await;
    for path in ["/metrics", "/-/metrics"] {
        scene.agent.get(path).await.refused(404, "upstream_not_found");
    }
}

#[tokio::test]
async fn a_sidecar_shows_a_lost_admin_and_a_full_disk() {
    let mut scene = Scene::on(Remit::start_process().await, json!({"models": ["*"]})).await;
    let monitor = Monitor::on_sidecar(&mut scene).await;
    for series in ["sidecar_linked", "sidecar_ready", "sidecar_ledger_writable"] {
        monitor.shows(series, 1).await;
    }
    assert_eq!(monitor.status("/-/ready").await, 200);

    scene.remit.server.as_mut().unwrap().kill();
    scene.agent.chat("m").await.ok();
    monitor.until("sidecar_spool_bytes", |bytes| bytes > 100.0).await;
    let full = [format!("--pid={}", scene.sidecar.pid()), "--fsize=0:".into()];
    run(command("prlimit").args(full)).await.ok();
    // The call whose own write is the first to fail was decided as allowed, and ends as cut.
    for _ in 0..2 {
        scene.agent.chat("m").await.refused(503, "ledger_unavailable");
    }
    monitor.shows("sidecar_ledger_writable", 0).await;
    let refused =
        r#"sidecar_calls_total{upstream="openai",verdict="denied",code="ledger_unavailable"}"#;
    monitor.until(refused, |count| count >= 1.0).await;
    assert_eq!((monitor.status("/-/ready").await, monitor.status("/-/live").await), (503, 200));
    monitor.shows("sidecar_linked", 0).await;
    monitor.until("sidecar_snapshot_age_seconds", |age| age > 10.0).await;
}

#[tokio::test]
async fn admin_and_the_worker_show_what_waits_and_what_was_done() {
    let mut scene = Scene::with(reviewed_agent()).await;
    let (admin, worker) = (Monitor::new(), Monitor::new());
    let replica = scene.remit.replica(&["--monitor-listen", &admin.address]).await;
    let reader = scene.remit.auditor.at(&replica.url);
    reader.get("/v1/applications/billing").await.ok();
    reader.get("/v1/applications/chosen").await.refused(404, "application_not_found");
    Reply::of(reader.request(Method::from_bytes(b"chosen").unwrap(), "/chosen")).await;
    let due = json!({"reason": "An incident"});
    scene.remit.operator.post("/v1/applications/billing/mark-due", due).await.ok();
    submit_with_gate(&scene.remit).await;
    scene.remit.suspend(&scene.app).await;
    for series in [
        r#"admin_requests_total{method="GET",route="/v1/applications/{app}",status="200"}"#,
        r#"admin_requests_total{method="GET",route="/v1/applications/{app}",status="404"}"#,
        r#"admin_requests_total{method="_OTHER",route="",status="404"}"#,
        r#"sidecars{project="default",state="current"}"#,
        r#"approvals_waiting{project="default",kind="change"}"#,
        r#"certifications{project="default",state="due"}"#,
        r#"holds{project="default"}"#,
        r#"jobs{kind="gate"}"#,
    ] {
        admin.shows(series, 1).await;
    }
    admin.until(r#"job_lag_seconds{kind="gate"}"#, |lag| lag > 0.0).await;
    assert!(!admin.scrape().await.contains("chosen"));

    restart_sidecar_with(&mut scene, &[("REMIT_ADMIN_URL", &replica.url)]).await;
    let _worker = scene.remit.worker(&scene.sidecar, &["--monitor-listen", &worker.address]);
    admin.shows(r#"jobs{kind="gate"}"#, 0).await;
    admin.shows(r#"job_lag_seconds{kind="gate"}"#, 0).await;
    admin.until("admin_ledger_bytes_total", |bytes| bytes > 0.0).await;
    worker.shows(r#"worker_jobs_total{kind="gate",outcome="done"}"#, 1).await;
    for monitor in [&admin, &worker] {
        monitor.assert_well_formed().await;
        assert_eq!(monitor.status("/-/ready").await, 200);
    }

    scene.remit.database.stop();
    admin.shows("admin_database_up", 0).await;
    worker.until("worker_queue_failures_total", |count| count > 0.0).await;
    for monitor in [&admin, &worker] {
        assert_eq!((monitor.status("/-/ready").await, monitor.status("/-/live").await), (503, 200));
    }
}

#[tokio::test]
async fn an_upgraded_sidecar_takes_over_the_address() {
    let mut scene = Scene::start().await;
    let monitor = Monitor::on_sidecar(&mut scene).await;
    let mut command = remit(&["proxy", "--upgrade"]);
    command.envs(scene.sidecar.command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let (mut successor, socket) =
        (Process::spawn(command), scene.sidecar.state.path().join("upgrade.sock"));
    successor.until("it waits for the listener", async || socket.exists()).await;
    scene.sidecar.signal(Signal::SIGQUIT);
    assert!(scene.sidecar.exited().await.success());
    scene.agent.chat("gpt-4o").await.ok();
    monitor.shows(r#"sidecar_calls_total{upstream="openai",verdict="allowed",code=""}"#, 1).await;
}

#[tokio::test]
async fn an_address_in_use_stops_the_start() {
    let stack = Remit::start().await;
    let taken = stack.url.trim_start_matches("http://");
    let mut worker = remit(&["worker", "--monitor-listen", taken]);
    let error = run(worker.env("REMIT_DATABASE_URL", &stack.database.url)).await.failed();
    assert!(error.contains(taken) && error.contains("--monitor-listen"), "{error}");
}

#[tokio::test]
async fn json_logs_are_one_object_a_line_and_name_the_request() {
    let mut stack = Remit::start().await;
    let replica = stack.replica(&["--log-format", "json"]).await;
    stack.database.stop();
    stack.auditor.at(&replica.url).get("/v1/applications/billing").await;
    let log = replica.log();
    let lines: Vec<Value> =
        log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let failure = lines.iter().find(|line| line["level"] == "ERROR" && line["span"].is_object());
    let failure = failure.expect(&log);
    assert!(failure["timestamp"].is_string() && failure["message"].is_string(), "{failure}");
    assert_eq!(failure["span"]["route"], "/v1/applications/{app}");
    assert!(!log.contains(&stack.auditor.token));
}
