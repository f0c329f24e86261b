//! Admin's side: storing the ledger, reading and replaying it, and a crowd of sidecars returning.

use std::ops::Range;

use futures_util::future::join_all;
use jiff::Timestamp;
use remit_policy::{call::Resource, ids::ReleaseId, ledger::End, refusal::Code};
use remit_tests::{
    Api, App, Database, Remit,
    scripted::{Chain, Peer},
    text,
};
use serde_json::json;
use tokio::time::Instant;

use crate::{Options, fleet::report, system};

/// As long as the ledger is kept.
const DAYS: i64 = 184;
const APPLICATIONS: usize = 100;
/// What a saturated sidecar ships at once.
const CALLS_A_SHIPMENT: usize = 2500;
const CALLS_A_BATCH: usize = 625;
const CALLS_A_RUN: usize = 6;
const TRIALS: usize = 9;
const HOUR: i64 = 3_600_000_000;

/// A tenth of the calls fall in one hour of today. The rest are one day's, copied to every other day.
pub async fn ledger(options: &Options) {
    let ledger = Ledger::start(APPLICATIONS).await;
    let now = Timestamp::now().as_microsecond();
    let (yesterday, began) = (now - now % (24 * HOUR) - 24 * HOUR, Instant::now());
    let a_day = options.calls * 9 / 10 / (DAYS - 1) as usize;
    ledger.ship(a_day, yesterday..yesterday + 24 * HOUR, "task").await;
    ledger.copy_to_earlier_days().await;
    ledger.ship_rare_calls(yesterday).await;
    let lately = options.calls - a_day * (DAYS - 1) as usize;
    println!("  ingest: {:.0} calls a second", ledger.ship(lately, now - HOUR..now, "late").await);
    let auditor = &ledger.remit.auditor;
    ledger.remit.database.superuser().await.batch_execute("ANALYZE").await.unwrap();
    let calls = auditor.get("/v1/calls/summary").await.ok()["calls"].as_u64().unwrap();
    assert!(calls >= options.calls as u64);
    println!("  {calls} calls, stored in {:.0?}", began.elapsed());

    let ago = |micros| Timestamp::from_microsecond(now - micros).unwrap();
    let (middle, busy) = (ago(DAYS * 12 * HOUR), ago(HOUR / 2));
    let next = text(&auditor.get("/v1/calls").await.ok()["next"]);
    let calls = format!(
        "limit=100 after={next} until={middle} environment=prod environment=rare environment=none \
         upstream=llm upstream=rare upstream=none verdict=allowed verdict=denied \
         code=application_tool_not_granted code=rule_denied code=overloaded \
         run=task-1000-90 run=none environment=rare&upstream=llm"
    );
    let summaries = format!("environment=prod environment=rare since={middle}&until={busy}");
    let runs = format!(
        "limit=100 until={middle} environment=rare environment=none end_state=completed \
         end_state=cut end_state=unknown run=task-1000-90 run=none"
    );
    for (route, filters) in [("calls", calls), ("calls/summary", summaries), ("runs", runs)] {
        // The busiest application has the rare calls. The next has none of them.
        for whose in ["", "application=app-0&", "application=app-1&", "application=app-99&"] {
            for filter in filters.split(' ') {
                let path = format!("/v1/{route}?{whose}{filter}");
                report(&path, times(async || drop(auditor.get(&path).await.ok())).await);
            }
        }
    }
}

pub async fn replay() {
    let (ledger, now) = (Ledger::start(1).await, Timestamp::now().as_microsecond());
    ledger.ship(1_000_000, now - 30 * 24 * HOUR..now, "task").await;
    let (remit, app) = (&ledger.remit, &ledger.apps[0].0);
    let path = format!("{}/replays", app.path);
    let replay = async || {
        let report = remit.developer.post(&path, json!({"environment": "prod"})).await.ok();
        assert_eq!(report["status"], "passed", "{}", report["reason"]);
    };
    report("sampling and replay", times(replay).await);
}

pub async fn reconnect() {
    system::most_open_files();
    let remit = Remit::start_process().await;
    for index in 0..100 {
        remit.application(&format!("app-{index}"), json!({"models": ["m1"]})).await;
    }
    let (sidecar, since) = (Api::new(&remit.url, &remit.sidecar_token), Instant::now());
    let crowd = join_all((0..1000).map(|_| async {
        tokio::spawn(Peer::current("returning", &sidecar).await.follow());
    }));
    let reads = times(async || drop(remit.auditor.get("/v1/applications/app-0").await.ok()));
    let (_, reads) = tokio::join!(crowd, reads);
    let memory = system::peak_mb(remit.server.as_ref().unwrap().pid());
    println!("  all have the snapshot in {:.1?}; admin peaks at {memory:.0} MB", since.elapsed());
    report("a read meanwhile", reads);
    let hold = remit.operator.post(
        "/v1/applications/app-0/status",
        json!({"status": "suspended", "reason": "Measured"}),
    );
    let since = Instant::now();
    println!("  a suspension gives {} in {:.1?}", hold.await.ok()["sidecars"], since.elapsed());
}

async fn times(step: impl AsyncFn()) -> Vec<f64> {
    let mut times = Vec::new();
    for _ in 0..TRIALS {
        let since = Instant::now();
        step().await;
        times.push(since.elapsed().as_secs_f64() * 1e3);
    }
    times
}

struct Ledger {
    remit: Remit,
    sidecar: Api,
    apps: Vec<(App, ReleaseId)>,
}

impl Ledger {
    async fn start(applications: usize) -> Self {
        let settings = &["fsync=off", "shared_buffers=512MB", "max_wal_size=4GB"];
        let remit = Remit::start_on(Database::start_with(settings)).await;
        remit.upstream("llm", "openai", "http://127.0.0.1:9").await;
        remit.upstream("erp", "http", "http://127.0.0.1:9").await;
        let mut apps = Vec::new();
        for index in 0..applications {
            let grants = json!({"models": ["m1"], "tools": ["erp.GET *"]});
            let app = remit.application(&format!("app-{index}"), grants).await;
            let releases = remit.auditor.get(&format!("{}/releases", app.path)).await.ok();
            apps.push((app, text(&releases["items"][0]["id"]).parse().unwrap()));
        }
        Self { sidecar: Api::new(&remit.url, &remit.sidecar_token), remit, apps }
    }

    /// Ships calls spread over a period, one shipment at a time, and gives the calls a second.
    async fn ship(&self, calls: usize, period: Range<i64>, runs: &str) -> f64 {
        let mut chain = Chain::new(self.apps[0].0.id.parse().unwrap());
        let (mut shipment, mut seconds) = (Vec::new(), 0.0);
        for n in 0..calls {
            let run = n / CALLS_A_RUN;
            // Two applications make a third of the calls each.
            let (app, release) = &self.apps[[0, 1, run / 3][run % 3] % self.apps.len()];
            (chain.application, chain.key) = (app.id.parse().unwrap(), app.key_id.parse().unwrap());
            chain.at = period.start + (period.end - period.start) / calls as i64 * n as i64;
            // Some tools are far rarer than others.
            let tool = (n / 2).wrapping_mul(2_654_435_761).trailing_zeros();
            let (upstream, resource, refused) = match n % 1000 {
                999 => (
                    "erp",
                    Resource::Route("DELETE /all".into()),
                    Some(Code::ApplicationToolNotGranted),
                ),
                even if even % 2 == 0 => ("llm", Resource::Model("m1".into()), None),
                _ => ("erp", Resource::Route(format!("GET /t{tool}").into()), None),
            };
            let run = Some(format!("{runs}-{run}").into());
            let number = chain.decide(upstream, resource, |call| {
                (call.run, call.release, call.refused) = (run, Some(*release), refused)
            });
            if refused.is_none() {
                chain.finish(number, End::Completed);
            }
            let ends = |size: usize| (n + 1) % size == 0 || n + 1 == calls;
            if ends(CALLS_A_BATCH) {
                shipment.extend(chain.seal(false));
            }
            if ends(CALLS_A_SHIPMENT) {
                let since = Instant::now();
                chain.post(&self.sidecar, std::mem::take(&mut shipment)).await.ok();
                seconds += since.elapsed().as_secs_f64();
            }
        }
        calls as f64 / seconds
    }

    /// A few on every third day, so that no page of them fills early.
    async fn ship_rare_calls(&self, yesterday: i64) {
        let mut chain = Chain::new(self.apps[0].0.id.parse().unwrap());
        for day in (0..DAYS - 1).step_by(3) {
            chain.at = yesterday - day * 24 * HOUR + HOUR;
            let model = || Resource::Model("m1".into());
            chain.decide("llm", model(), |call| call.refused = Some(Code::RuleDenied));
            let cut = chain.decide("rare", model(), |call| {
                (call.environment, call.run) =
                    (Some("rare".into()), Some(format!("rare-{day}").into()))
            });
            chain.finish(cut, End::Cut);
        }
        chain.ship(&self.sidecar).await;
    }

    /// Copies the rows that one day's shipments made, since shipping them all would take many minutes.
    async fn copy_to_earlier_days(&self) {
        let sql = self.remit.database.superuser().await;
        let copy = async |table: &str, changed: &[&str]| {
            let names = "SELECT attname::text FROM pg_attribute
                         WHERE attrelid = $1::text::regclass AND attnum > 0 ORDER BY attnum";
            let column = |name: String| match name.as_str() {
                _ if !changed.contains(&name.as_str()) => name,
                "id" => "gen_random_uuid()".into(),
                "name" | "run" => name + " || '-' || back",
                _ => name + " - back * interval '24 hours'",
            };
            let columns = sql.query(names, &[&table]).await.unwrap();
            let columns: Vec<_> = columns.iter().map(|row| column(row.get(0))).collect();
            format!("SELECT {} FROM {table}", columns.join(", "))
        };
        let others = [
            ("runs", copy("runs", &["id", "name", "started_at", "last_call_at"]).await),
            ("call_totals", copy("call_totals", &["start"]).await),
            ("call_days", copy("call_days", &["day"]).await),
        ];
        let calls = copy("calls", &["at", "run"]).await;
        let day: jiff::civil::Date = sql
            .query_one("SELECT (min(at) AT TIME ZONE 'UTC')::date FROM calls", &[])
            .await
            .unwrap()
            .get(0);
        let calls = calls.replace("FROM calls", &format!("FROM calls_{}", day.strftime("%Y%m%d")));

        // Indexes are built far faster than they are grown, so a day is filled before it is attached.
        let days = (1..DAYS - 1).map(|back| {
            let day = day - jiff::Span::new().days(back);
            let (name, next) = (day.strftime("calls_%Y%m%d"), day.tomorrow().unwrap());
            format!(
                "CREATE TABLE {name} (LIKE calls); ALTER TABLE {name} OWNER TO remit;
                 INSERT INTO {name} {calls}, (SELECT {back} AS back) AS days;
                 ALTER TABLE calls ATTACH PARTITION {name} FOR VALUES FROM ('{day} Z') TO ('{next} Z')"
            )
        });
        let others = others.iter().map(|(table, rows)| {
            format!(
                "INSERT INTO {table} {rows}, generate_series({}, 1, -1) AS back ORDER BY back DESC",
                DAYS - 2
            )
        });
        join_all([days.collect::<Vec<_>>(), others.collect()].map(async |statements| {
            let sql = self.remit.database.superuser().await;
            for statement in statements {
                sql.batch_execute(&statement).await.unwrap();
            }
        }))
        .await;
    }
}
