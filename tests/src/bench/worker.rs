//! Gates, recertification passes and the queue.

use std::{path::Path, time::Duration};

use jiff::SignedDuration;
use remit_tests::{Database, ENVIRONMENT, Process, Redis, Remit, Sidecar, command, run, text};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_postgres::Client;

use crate::{
    Options, median,
    upstream::Upstream,
    workloads::{MODEL, Workload},
};

/// promptfoo's default.
const CONCURRENCY: &str = "4";
const CASES: usize = 5000;
const APP: &str = "/v1/applications/tutor";

struct Rig {
    _worker: Process,
    _sidecar: Sidecar,
    _redis: Redis,
    _upstream: Upstream,
    model_url: String,
    remit: Remit,
}

impl Rig {
    async fn start() -> Self {
        let workload = Workload::chat(1 << 10);
        let upstream = Upstream::start(std::slice::from_ref(&workload));
        let model_url = format!("http://{}/{}", upstream.address, workload.name);
        let remit = Remit::start_on(Database::start_with(&[])).await;
        remit.upstream("openai", "openai", &model_url).await;
        let (sidecar, redis) = (remit.sidecar().await, Redis::start().await);
        let model = json!({"upstream": "openai", "name": MODEL});
        remit
            .application("tutor", json!({"tier": "medium", "models": [MODEL], "model": model}))
            .await;
        let worker =
            remit.worker(&sidecar, &["--redis-url", &redis.url, "--concurrency", CONCURRENCY]);
        Self {
            _worker: worker,
            _sidecar: sidecar,
            _redis: redis,
            _upstream: upstream,
            model_url,
            remit,
        }
    }

    /// The seconds from submission to a passed gate.
    async fn gate(&self, cases: usize) -> f64 {
        let case =
            |at| json!({"id": format!("q{at}"), "input": question(at), "assert": [expectation()]});
        let cases: Value = (0..cases).map(case).collect();
        let (developer, version) = (&self.remit.developer, uuid::Uuid::new_v4());
        let suite = json!({"cases": cases, "criteria": [{"min_score": 100}]});
        developer.put(&format!("{APP}/suites/basics"), suite).await.ok();
        let since = Instant::now();
        let body = json!({"version": version, "environment": ENVIRONMENT, "reason": "Measured"});
        let deployment = developer.post(&format!("{APP}/deployments"), body).await.ok();
        let request = format!("/v1/change-requests/{}", text(&deployment["approval_id"]));
        let path = format!("/v1/gates/{}", text(&developer.get(&request).await.ok()["gate"]["id"]));
        loop {
            let gate = developer.get(&path).await.ok();
            if gate["status"] != "pending" {
                let seconds = since.elapsed().as_secs_f64();
                assert_eq!(gate["status"], "passed", "{gate}");
                developer
                    .post(&format!("{request}/withdraw"), json!({"reason": "Measured"}))
                    .await
                    .ok();
                return seconds;
            }
            sleep(Duration::from_millis(40)).await;
        }
    }
}

fn question(at: usize) -> String {
    format!("A farm packs {at} eggs a day and sells all but 7. How many does it sell in a week?")
}

/// Both tools read it alike.
fn expectation() -> Value {
    json!({"type": "contains", "value": "e"})
}

pub async fn gate(options: &Options) {
    let rig = Rig::start().await;
    for cases in [10, CASES] {
        let mut times = Vec::new();
        for _ in 0..options.rounds {
            times.push(rig.gate(cases).await);
        }
        let seconds = median(times);
        let rate = cases as f64 / seconds;
        println!(
            "  {cases} cases, {CONCURRENCY} at a time: {seconds:.2} s from submission, {rate:.0} a second"
        );
    }
    if let Some(program) = &options.promptfoo {
        let (start_up, whole) =
            (promptfoo(&rig, program, 1).await, promptfoo(&rig, program, CASES / 5).await);
        let rate = (CASES / 5) as f64 / (whole - start_up);
        println!("  promptfoo: {rate:.0} a second, after {start_up:.1} s of start-up");
    }
}

async fn promptfoo(rig: &Rig, program: &Path, cases: usize) -> f64 {
    let test = |at| json!({"vars": {"q": question(at)}, "assert": [expectation()]});
    let settings = json!({"apiBaseUrl": format!("{}/v1", rig.model_url), "apiKey": "unused"});
    let config = json!({
        "prompts": ["{{q}}"],
        "providers": [{"id": format!("openai:chat:{MODEL}"), "config": settings}],
        "tests": (0..cases).map(test).collect::<Value>(),
    });
    let dir = rig.remit.dir.path();
    std::fs::write(dir.join("promptfooconfig.json"), config.to_string()).unwrap();
    let mut eval = command(program);
    eval.args(["eval", "--no-cache", "--no-table", "--no-progress-bar", "-j", CONCURRENCY]);
    for off in ["TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION"] {
        eval.env(format!("PROMPTFOO_DISABLE_{off}"), "1");
    }
    let since = Instant::now();
    run(eval.env("PROMPTFOO_CONFIG_DIR", dir).current_dir(dir)).await.ok();
    since.elapsed().as_secs_f64()
}

/// A pass that finds nothing to do, then one in which every application becomes due.
pub async fn recertify() {
    const APPLICATIONS: i32 = 10_000;
    let remit = Remit::start().await;
    remit.application("tutor", json!({"tier": "medium", "models": [MODEL]})).await;
    let postgres = remit.database.superuser().await;
    copy_application(&postgres, APPLICATIONS - 1).await;
    for (days, expected) in [(0, 0), (340, APPLICATIONS)] {
        remit.advance(SignedDuration::from_hours(24 * days));
        let since = Instant::now();
        remit_worker::recertify(&remit.control).await.unwrap();
        let seconds = since.elapsed().as_secs_f64();
        let due = "SELECT count(*) FROM audit_entries WHERE action = 'agent.certification.due'";
        assert_eq!(count(&postgres, due).await, i64::from(expected));
        println!("  {expected} of {APPLICATIONS} become due: {seconds:.2} s");
    }
}

/// Registering that many through the API would take minutes.
async fn copy_application(postgres: &Client, copies: i32) {
    let id = |kind| format!("md5('{kind}' || n)::uuid");
    let (app, release, request) = (id("application"), id("release"), id("request"));
    // Triggers would ask for each copy's approvals.
    postgres.batch_execute("SET session_replication_role = replica").await.unwrap();
    for (table, changes) in [
        ("applications", format!("'id', {app}, 'name', 'copy-' || n")),
        ("releases", format!("'id', {release}, 'application_id', {app}")),
        ("change_requests", format!("'id', {request}, 'application_id', {app}")),
        (
            "deployments",
            format!(
                "'id', {}, 'application_id', {app}, 'release_id', {release}, 'approval_id', {request}",
                id("deployment")
            ),
        ),
    ] {
        let sql = format!(
            "INSERT INTO {table} SELECT copy.* FROM {table} original, generate_series(1, {copies}) n,
                 jsonb_populate_record(original, jsonb_build_object({changes})) copy; ANALYZE {table}"
        );
        postgres.batch_execute(&sql).await.unwrap();
    }
}

/// Jobs whose gates have ended, so that the queue is all that is measured.
pub async fn backlog() {
    let rig = Rig::start().await;
    let postgres = rig.remit.database.superuser().await;
    let since = Instant::now();
    rig.remit.enqueue_ended_gates(50_000).await;
    while count(&postgres, "SELECT count(*) FROM jobs WHERE job -> 'gate' IS NOT NULL").await > 0 {
        sleep(Duration::from_millis(500)).await;
    }
    println!("  one worker drained it in {:.1} s", since.elapsed().as_secs_f64());
}

async fn count(postgres: &Client, sql: &str) -> i64 {
    postgres.query_one(sql, &[]).await.unwrap().get(0)
}
