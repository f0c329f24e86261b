//! The API, the console and the command line, with a small registry and a large one.

mod reads;

use std::collections::BTreeMap;

use remit_tests::{Api, Remit, Reply, mock::Mock, text};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::system;

const SIZES: [usize; 2] = [100, 10_000];
const TRIALS: usize = 60;

/// The times of each kind of request, in milliseconds.
#[derive(Default)]
struct Times(BTreeMap<String, Vec<f64>>);

impl Times {
    async fn of<T>(&mut self, what: String, work: impl Future<Output = T>) -> T {
        let since = Instant::now();
        let done = work.await;
        self.0.entry(what).or_default().push(since.elapsed().as_secs_f64() * 1e3);
        done
    }

    /// `{app}` and `{id}` in the route stand for the two names.
    async fn ask(&mut self, who: &Api, request: &str, [app, id]: [&str; 2], body: Value) -> Value {
        let (method, route) = request.split_once(' ').unwrap();
        let path = format!("/v1{}", route.replace("{app}", app).replace("{id}", id));
        let sending = who.request(method.parse::<Method>().unwrap(), &path);
        let reply = Reply::of(if body.is_null() { sending } else { sending.json(&body) });
        self.of(format!("{method} /v1{route}"), reply).await.ok()
    }

    fn p95(&self, what: &str) -> f64 {
        let mut times = self.0.get(what).cloned().unwrap_or(vec![f64::NAN]);
        times.sort_by(f64::total_cmp);
        times[(times.len() - 1) * 95 / 100]
    }
}

pub async fn run() {
    let (small, large) = (measure(SIZES[0]).await, measure(SIZES[1]).await);
    println!("  {:<70} {:>8} {:>8}", "p95 in ms, by applications", SIZES[0], SIZES[1]);
    for what in large.0.keys() {
        println!("  {what:<70} {:>8.1} {:>8.1}", small.p95(what), large.p95(what));
    }
}

async fn measure(applications: usize) -> Times {
    let remit = Remit::start_process().await;
    let model = Mock::model().await;
    remit.upstream("openai", "openai", &model.url).await;
    let app = remit.application("original", json!({"models": ["gpt-*"], "tier": "medium"})).await;
    multiply(&remit, applications).await;
    let sidecar = remit.sidecar().await;
    sidecar.agent(&app.key).chat("gpt-4o").await.ok();
    remit.calls(&app, 1).await;
    export(&remit, applications).await;

    let mut times = Times::default();
    for trial in 0..TRIALS {
        exercise(&remit, &mut times, trial, 2 + trial * (applications / TRIALS)).await;
    }
    reads::routes(&remit.admin, &mut times).await;
    reads::pages(&remit.admin, &mut times).await;
    reads::commands(&remit, &mut times).await;
    times
}

/// Copies one application's rows, since registering so many through the API would take minutes.
async fn multiply(remit: &Remit, applications: usize) {
    let tx = remit.control.transaction(remit.project).await.unwrap();
    let ids = "SELECT id::text FROM applications UNION SELECT id::text FROM releases UNION SELECT id::text FROM deployments
               UNION SELECT id::text FROM change_requests UNION SELECT id::text FROM keys UNION SELECT hash FROM keys";
    // Each copy keeps an id's beginning, which orders it by time, and has its own number at the end.
    let mut copy = "replace(to_json(t)::text, 'original', 'copy-' || n)".to_owned();
    for id in tx.query(ids, &[]).await.unwrap().iter().map(|row| row.get::<_, &str>(0)) {
        copy = format!(
            "replace({copy}, '{id}', '{}' || lpad(n::text, 12, '0'))",
            &id[..id.len() - 12]
        );
    }
    let copies = |table: &str, only: &str| {
        format!(
            "INSERT INTO {table} SELECT copy.* FROM {table} t, generate_series(2, {applications}) n,
             json_populate_record(NULL::{table}, {copy}::json) copy WHERE {only};"
        )
    };
    let tables = ["applications", "revisions", "releases", "keys"]
        .map(|table| copies(table, "true"))
        .concat();
    // The database lets a request be approved only once its approvals are there.
    let sql = format!(
        "{tables} UPDATE change_requests SET state = 'withdrawn'; {} {} UPDATE change_requests SET state = 'published'; {} {}",
        copies("change_requests", "true"),
        copies("approvals", "true"),
        copies("deployments", "true"),
        copies("snapshot_entries", "t.application_id IS NOT NULL"),
    );
    tx.client().batch_execute(&sql).await.unwrap();
    tx.commit().await.unwrap();
    remit.database.superuser().await.batch_execute("ANALYZE").await.unwrap();
}

async fn export(remit: &Remit, applications: usize) {
    let pid = remit.server.as_ref().unwrap().pid();
    remit.admin.get("/v1/registry?format=csv&limit=1000").await.ok();
    let (before, since) = (system::resident_mb(pid), Instant::now());
    let rows = remit.admin.get("/v1/registry?format=csv").await.text().lines().count() - 1;
    let (took, after) = (since.elapsed(), system::resident_mb(pid));
    assert_eq!(rows, applications);
    println!(
        "  {rows} rows of CSV in {took:.2?}; admin held {before:.1} MB after 1,000 rows, {after:.1} MB after all"
    );
}

async fn exercise(remit: &Remit, times: &mut Times, trial: usize, copy: usize) {
    let Remit { admin, developer, reviewer, governance, operator, attester, auditor, .. } = remit;
    let app = &format!("copy-{copy}");
    let (on, reason) = ([app.as_str(), ""], json!({"reason": "Measured"}));
    for route in [
        "/applications?after={app}",
        "/change-requests?application={app}",
        "/registry?tier=critical",
        "/registry?state=certified",
        "/registry?state=due",
        "/registry?state=uncertified",
        "/registry?owner_id=nobody",
        "/registry?offset=9000",
    ] {
        times.ask(auditor, &format!("GET {route}"), on, Value::Null).await;
    }
    times.ask(developer, "POST /applications", on, json!({"name": format!("new-{trial}")})).await;
    times.ask(developer, "PATCH /applications/{app}", on, json!({"models": ["gpt-*", "o3"]})).await;
    let deployment = times
        .ask(developer, "POST /applications/{app}/deployments", on, json!({"version": "2"}))
        .await;
    let (request, deployment) = (text(&deployment["approval_id"]), text(&deployment["id"]));
    times.ask(reviewer, "GET /change-requests/{id}", [app, &request], Value::Null).await;
    times
        .ask(
            reviewer,
            "POST /approvals/{id}/decide",
            [app, &request],
            json!({"decision": "approve"}),
        )
        .await;
    times
        .ask(
            developer,
            "POST /applications/{app}/deployments/{id}/activate",
            [app, &deployment],
            json!({}),
        )
        .await;
    times.ask(governance, "POST /applications/{app}/releases/1/rollback", on, reason.clone()).await;
    times.ask(developer, "POST /applications/{app}/keys", on, json!({"name": "more"})).await;
    times
        .ask(attester, "POST /attestations", on, json!({"kind": "legal", "subject_id": app}))
        .await;
    times.ask(operator, "POST /applications/{app}/mark-due", on, reason.clone()).await;
    times.ask(developer, "POST /applications/{app}/recertifications", on, reason.clone()).await;
    let hold = times
        .ask(
            operator,
            "POST /applications/{app}/status",
            on,
            json!({"status": "suspended", "reason": "Measured"}),
        )
        .await;
    times.ask(operator, "POST /holds/{id}/lift", [app, &text(&hold["hold_id"])], reason).await;
    times
        .ask(
            developer,
            "POST /applications/{app}/lifecycle",
            on,
            json!({"to": "deprecated", "successor": "none"}),
        )
        .await;
    let url = admin.get("/v1/upstreams/openai").await.ok()["url"].clone();
    let prices = json!({"gpt-*": {"input": trial, "output": trial}});
    let settings = json!({"protocol": "openai", "url": url, "credential": {"secret": "UPSTREAM"}, "min_tier": "low", "prices": prices});
    times.ask(admin, "PUT /upstreams/openai", on, settings).await;
    times.ask(admin, "PUT /tier-policy", on, json!({"quiet_period_days": 30 + trial})).await;
}
