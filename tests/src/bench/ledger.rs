//! Admin's side: storing the ledger, reading and replaying it, and a crowd of sidecars returning.

use futures_util::future::join_all;
use jiff::Timestamp;
use remit_policy::{call::Resource, ledger::End, refusal::Code};
use remit_tests::{
    Api, App, Remit,
    scripted::{Chain, Peer},
    text,
};
use serde_json::json;
use tokio::time::Instant;

use crate::{Options, fleet::report, system};

const DAYS: i64 = 30;
/// What a saturated sidecar seals in half a second.
const CALLS_A_SHIPMENT: usize = 17_500;
const CALLS_A_BATCH: usize = 1750;
const CALLS_A_RUN: usize = 6;
const TRIALS: usize = 9;

pub async fn ledger(options: &Options) {
    let (remit, app) = fill(options.calls).await;
    let middle = Timestamp::now() - jiff::SignedDuration::from_mins(DAYS * 24 * 30);
    let whose = format!("application={}", app.name);
    for path in [
        "/v1/calls".into(),
        format!("/v1/calls?{whose}"),
        format!("/v1/calls?{whose}&verdict=denied"),
        format!("/v1/calls?{whose}&until={middle:.0}"),
        format!("/v1/calls?{whose}&run=task-1000"),
        "/v1/calls/summary".into(),
        format!("/v1/calls/summary?{whose}"),
        format!("/v1/calls/summary?{whose}&since={middle:.0}"),
        format!("/v1/runs?{whose}"),
    ] {
        report(&path, times(async || drop(remit.auditor.get(&path).await.ok())).await);
    }
}

pub async fn replay() {
    let (remit, app) = fill(1_000_000).await;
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

/// Ships one sidecar's calls, spread over a month, one shipment at a time.
async fn fill(calls: usize) -> (Remit, App) {
    let remit = Remit::start_process().await;
    remit.upstream("llm", "openai", "http://127.0.0.1:9").await;
    remit.upstream("erp", "http", "http://127.0.0.1:9").await;
    let app = remit.application("clerk", json!({"models": ["m1"], "tools": ["erp.GET *"]})).await;
    let deployed = remit.auditor.get(&format!("{}/releases", app.path)).await.ok();
    let release = text(&deployed["items"][0]["id"]).parse().ok();
    let (sidecar, mut chain) =
        (Api::new(&remit.url, &remit.sidecar_token), Chain::new(app.id.parse().unwrap()));
    let step = DAYS * 86_400_000_000 / calls as i64;
    (chain.key, chain.at) = (app.key_id.parse().unwrap(), chain.at - step * calls as i64);
    let (mut shipment, mut seconds) = (Vec::new(), 0.0);
    for n in 0..calls {
        let run = Some(format!("task-{}", n / CALLS_A_RUN).into());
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
        let number = chain.decide(upstream, resource, |call| {
            (call.run, call.release, call.refused) = (run, release, refused)
        });
        if refused.is_none() {
            chain.finish(number, End::Completed);
        }
        chain.at += step - 1;
        let ends = |size: usize| (n + 1) % size == 0 || n + 1 == calls;
        if ends(CALLS_A_BATCH) {
            shipment.extend(chain.seal(false));
        }
        if ends(CALLS_A_SHIPMENT) {
            let since = Instant::now();
            chain.post(&sidecar, std::mem::take(&mut shipment)).await.ok();
            seconds += since.elapsed().as_secs_f64();
        }
    }
    assert_eq!(remit.auditor.get("/v1/calls/summary").await.ok()["calls"], calls);
    println!("  ingest of {calls} calls: {:.0} a second", calls as f64 / seconds);
    (remit, app)
}
