//! Many applications, many sidecars, and how soon one is ready.

use std::{sync::Arc, time::Duration};

use remit_control::Actor;
use remit_policy::{
    digest::Digest,
    ids::{ApplicationId, KeyId},
    snapshot::{Agent, AgentId, Entry, Key, Scopes},
};
use remit_tests::{Sidecar, text, until};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::{
    Options,
    compare::{Contender, table},
    load::Calls,
    median,
    rig::Rig,
    workloads::{MODEL, Workload},
};

const TRIALS: usize = 9;

pub async fn scale(options: &Options) {
    let workload = [Workload::chat(1 << 10)];
    let (small, large) = (Rig::start(&workload, 0).await, Rig::start(&workload, 0).await);
    let mut rows = Vec::new();
    for (rig, applications) in [(&small, 10), (&large, 10_000)] {
        let keys = multiply(rig, applications).await;
        let calls = Calls::new(&workload[0], rig.sidecar.address, &keys, false);
        rows.push(Contender::remit(&format!("{applications} applications"), rig, calls));
    }
    small.pin().await;
    large.pin().await;
    table(options, &rows).await;
}

/// Publishes copies of the rig's application with ten keys each, and gives the keys. Registering
/// that many through the API would take minutes, and a sidecar cannot tell the difference.
async fn multiply(rig: &Rig, applications: usize) -> Vec<String> {
    let mut write = rig.remit.control.write(&Actor::system(rig.remit.project)).await.unwrap();
    let entries =
        write.query("SELECT entry FROM snapshot_entries WHERE entry IS NOT NULL", &[]).await;
    let original =
        entries.unwrap().iter().find_map(|row| match serde_json::from_str(row.get(0)).unwrap() {
            Entry::Agent(agent) => Some(agent),
            _ => None,
        });
    let (original, mut keys) = (original.unwrap(), Vec::new());
    for copy in 0..applications {
        let id = AgentId { application: ApplicationId(Uuid::new_v4()), ..original.id.clone() };
        let agent =
            Agent { id: id.clone(), name: format!("copy-{copy}"), ..Agent::clone(&original) };
        write.publish(Entry::Agent(Arc::new(agent))).await.unwrap();
        for _ in 0..10 {
            let secret = remit_control::secret::Secret::key().unwrap().expose().to_owned();
            let (hash, agent) = (Digest::of(&secret), id.clone());
            let key = Key {
                id: KeyId(Uuid::new_v4()),
                hash,
                agent,
                expires_at: None,
                scopes: Scopes::ALL,
            };
            write.publish(Entry::Key(Arc::new(key))).await.unwrap();
            keys.push(secret);
        }
    }
    write.commit().await.unwrap();
    // Keys are random, so this order makes neighbouring calls come from different applications.
    keys.sort();
    let (agent, path) =
        (rig.sidecar.agent(&keys[0]), format!("/{}/v1/chat/completions", rig.apps[0].name));
    until("the keys arrive", async || {
        agent.post(&path, remit_tests::chat(MODEL)).await.status == 200
    })
    .await;
    rig.recorded(1).await;
    keys
}

pub async fn start() {
    let rig = Rig::start(&[Workload::chat(1 << 10)], 100).await;
    let (mut first, mut again) = (Vec::new(), Vec::new());
    let anyone = rig.sidecar.agent("");
    let ready = async |sidecar: &Sidecar, since: Instant| {
        let probe = || anyone.at(&sidecar.url).request(Method::GET, "/-/ready").send();
        while !probe().await.is_ok_and(|reply| reply.status() == 200) {
            sleep(Duration::from_millis(1)).await;
        }
        since.elapsed().as_secs_f64() * 1e3
    };
    for _ in 0..TRIALS {
        let since = Instant::now();
        let mut sidecar = rig.remit.spawn_sidecar(&[], &[]);
        first.push(ready(&sidecar, since).await);
        sidecar.kill();
        let since = Instant::now();
        sidecar.respawn();
        again.push(ready(&sidecar, since).await);
    }
    report("with an empty state folder", first);
    report("after a kill", again);
}

pub async fn suspend() {
    let rig = Rig::start(&[Workload::chat(1 << 10)], 100).await;
    let mut others = Vec::new();
    for _ in 1..100 {
        others.push(rig.remit.sidecar_with(&["--threads", "1"], &[]).await);
    }
    let mut times = Vec::new();
    for _ in 0..TRIALS {
        let since = Instant::now();
        let hold: Value = rig.remit.suspend(&rig.apps[0]).await;
        times.push(since.elapsed().as_secs_f64() * 1e3);
        assert_eq!(hold["sidecars"], json!({"acknowledged": 100, "pending": 0}));
        let lift = format!("/v1/holds/{}/lift", text(&hold["hold_id"]));
        rig.remit.operator.post(&lift, json!({"reason": "Measured"})).await.ok();
    }
    report("to the last acknowledgement", times);
}

pub fn report(what: &str, times: Vec<f64>) {
    let worst = times.iter().copied().fold(0.0, f64::max);
    println!("  {what}: median {:.1} ms, worst {worst:.1} ms", median(times));
}
