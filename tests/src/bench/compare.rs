//! The cost of a call: Remit beside its peers, and one protocol beside another.

use std::{slice, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    Options,
    load::Calls,
    median,
    peers::{Kind, Peer},
    rig::Rig,
    system,
    workloads::Workload,
};

const WARM_UP: Duration = Duration::from_millis(300);

/// One row of a table.
pub struct Contender<'a> {
    name: String,
    pid: u32,
    calls: Arc<Calls>,
    /// For Remit, whose round lasts until the ledger has every call.
    rig: Option<&'a Rig>,
}

struct Round {
    /// Calls, or events if they are paced.
    units: f64,
    seconds: f64,
    cpu: f64,
    control_plane_cpu: f64,
    p50: Duration,
    p99: Duration,
    heap_mb: f64,
}

pub async fn peers(options: &Options, workload: Workload) {
    let rig = Rig::start(slice::from_ref(&workload), 100).await;
    let (mut peers, mut rows) = (Vec::new(), Vec::new());
    for &kind in &options.peers {
        let peer = Peer::start(kind, &options.litellm, rig.upstream.address, &workload).await;
        let keys = slice::from_ref(&peer.key);
        let calls = Calls::new(&workload, peer.address, keys, kind == Kind::Litellm);
        rows.push(Contender { name: peer.name.into(), pid: peer.process.pid(), calls, rig: None });
        peers.push(peer);
    }
    rows.push(Contender::remit("Remit", &rig, rig.calls[0].clone()));
    rig.pin().await;
    println!("  {} bytes a request", workload.body.len());
    table(options, &rows).await;
    for gateways in rows.iter().map(|row| row.calls.gateways.lock().unwrap()) {
        gateways
            .iter()
            .for_each(|(name, calls)| println!("  x-litellm-gateway: {name}, {calls} calls"));
    }
}

pub async fn protocols(options: &Options) {
    for streamed in [false, true] {
        workloads(options, &Workload::protocols(streamed)).await;
    }
}

pub async fn controls(options: &Options) {
    for plain in [Workload::mcp, || Workload::chat(1 << 10)] {
        workloads(options, &Workload::controlled(plain)).await;
    }
}

/// One sidecar carries each in turn.
async fn workloads(options: &Options, workloads: &[Workload]) {
    let rig = Rig::start(workloads, 0).await;
    rig.pin().await;
    let row = |calls: &Arc<Calls>| Contender::remit(&calls.workload.name, &rig, calls.clone());
    table(options, &rig.calls.iter().map(row).collect::<Vec<_>>()).await;
}

/// `vs first` is this row's calls a core over the first row's. `ingest` is the CPU time that admin
/// and PostgreSQL spend on a call.
pub async fn table(options: &Options, rows: &[Contender<'_>]) {
    let mut results: Vec<Vec<Round>> = rows.iter().map(|_| Vec::new()).collect();
    for row in rows {
        row.round(options, WARM_UP).await;
    }
    for _ in 0..options.rounds {
        for (row, rounds) in rows.iter().zip(&mut results) {
            rounds.push(row.round(options, options.round()).await);
        }
    }
    let unit = if rows[0].calls.workload.gap.is_some() { "event" } else { "call" };
    let (cost, rate) = (format!("CPU µs/{unit}"), format!("{unit}s/s"));
    println!(
        "  {:<18}{cost:>13} vs first{rate:>10}   p50 ms   p99 ms  peak MB  heap MB  ingest µs",
        ""
    );
    let cost = |rounds: &[Round]| median(rounds.iter().map(|r| r.cpu / r.units * 1e6));
    for (row, rounds) in rows.iter().zip(&results) {
        let figure = |of: fn(&Round) -> f64| median(rounds.iter().map(of));
        let ingest =
            row.rig.map(|_| format!("{:.1}", figure(|r| r.control_plane_cpu / r.units * 1e6)));
        println!(
            "  {:<18}{:>13.1}{:>9.2}{:>10.0}{:>9.2}{:>9.2}{:>9.1}{:>9.1}{:>11}",
            row.name,
            cost(rounds),
            cost(&results[0]) / cost(rounds),
            figure(|r| r.units / r.seconds),
            figure(|r| r.p50.as_secs_f64() * 1e3),
            figure(|r| r.p99.as_secs_f64() * 1e3),
            row.total(system::peak_mb),
            rounds.iter().map(|r| r.heap_mb).fold(0.0, f64::max),
            ingest.unwrap_or("-".into()),
        );
    }
    println!("  Every reply was 200, and the ledger holds every call to Remit.");
}

impl<'a> Contender<'a> {
    pub fn remit(name: &str, rig: &'a Rig, calls: Arc<Calls>) -> Self {
        Self { name: name.into(), pid: rig.sidecar.pid(), calls, rig: Some(rig) }
    }

    fn total(&self, figure: fn(u32) -> f64) -> f64 {
        system::family(self.pid).into_iter().map(figure).sum()
    }

    async fn control_plane_cpu(&self) -> f64 {
        match self.rig {
            Some(rig) => rig.control_plane_cpu().await,
            None => 0.0,
        }
    }

    async fn round(&self, options: &Options, length: Duration) -> Round {
        let control_plane_cpu = self.control_plane_cpu().await;
        let (cpu, start) = (self.total(system::cpu), Instant::now());
        let latencies = self.calls.drive(options.connections, length).await;
        let (calls, seconds) = (latencies.len(), start.elapsed().as_secs_f64());
        let heap_mb = self.total(system::heap_mb);
        if let Some(rig) = self.rig {
            rig.recorded(calls).await;
        }
        let workload = &self.calls.workload;
        Round {
            units: (calls * workload.gap.map_or(1, |_| workload.reply.len())) as f64,
            seconds,
            cpu: self.total(system::cpu) - cpu,
            control_plane_cpu: self.control_plane_cpu().await - control_plane_cpu,
            heap_mb,
            p50: latencies[calls / 2],
            p99: latencies[calls * 99 / 100],
        }
    }
}
