//! The sidecar's figures. No label names an application, or anything that a caller chooses.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use remit_policy::{
    ledger::{End, Outcome},
    refusal::Code,
};
use remit_telemetry::{Durations, Metrics, Monitored};
use tokio::task::spawn_blocking;

use crate::{Sidecar, spool::Spool};

/// Upstreams past this many share one label.
const MAX_UPSTREAMS: usize = 200;
const OTHER: &str = "_other";
const ENDS: [End; 5] =
    [End::Completed, End::Errored, End::UpstreamFailed, End::ClientLeft, End::Cut];

/// By upstream. Unset unless metrics are served.
static TALLIES: OnceLock<Mutex<HashMap<String, Tally>>> = OnceLock::new();

#[derive(Clone, Default)]
struct Tally {
    allowed: u64,
    /// The other verdicts, by code.
    others: HashMap<(&'static str, Code), u64>,
    ends: [u64; End::Unknown as usize + 1],
    durations: Durations,
    input_tokens: u64,
    output_tokens: u64,
}

/// `upstream` is a name from the snapshot, or empty.
#[inline]
fn count(upstream: &str, add: impl FnOnce(&mut Tally)) {
    let Some(tallies) = TALLIES.get() else { return };
    let mut tallies = tallies.lock();
    if let Some(tally) = tallies.get_mut(upstream) {
        return add(tally);
    }
    if tallies.len() < MAX_UPSTREAMS {
        add(tallies.entry(upstream.into()).or_default());
    } else if let Some(other) = tallies.get_mut(OTHER) {
        add(other);
    } else {
        add(tallies.entry(OTHER.into()).or_default());
    }
}

pub fn allowed(upstream: &str, observed: Option<Code>) {
    count(upstream, |tally| match observed {
        None => tally.allowed += 1,
        Some(code) => *tally.others.entry(("observed", code)).or_default() += 1,
    });
}

pub fn refused(upstream: &str, code: Code) {
    count(upstream, |tally| *tally.others.entry(("denied", code)).or_default() += 1);
}

pub fn finished(upstream: &str, outcome: &Outcome) {
    count(upstream, |tally| {
        tally.ends[outcome.end as usize] += 1;
        tally.durations.add_micros(outcome.micros);
        let usage = outcome.usage.unwrap_or_default();
        tally.input_tokens = tally.input_tokens.wrapping_add(usage.input_tokens);
        tally.output_tokens = tally.output_tokens.wrapping_add(usage.output_tokens);
    });
}

/// Starts counting, and gives the server for `--monitor-listen`.
pub fn serve(sidecar: &'static Sidecar) -> anyhow::Result<impl Future<Output = ()>> {
    let args = &sidecar.args;
    let monitor = if args.upgrade { args.monitor.bind_when_free() } else { args.monitor.bind()? };
    if monitor.is_some() {
        TALLIES.get_or_init(Mutex::default);
    }
    Ok(async move {
        if let Some(monitor) = monitor {
            monitor.serve(Arc::new(sidecar)).await;
        }
    })
}

impl Monitored for &'static Sidecar {
    async fn readiness(&self) -> Result<(), String> {
        Sidecar::readiness(self).map_err(|refusal| refusal.message)
    }

    async fn report(&self, metrics: &mut Metrics) {
        report_calls(metrics);
        let sequence = self.snapshot.read().version.sequence as f64;
        if let Some(age) = self.clock.seconds_since_heard() {
            metrics.gauge("sidecar_snapshot_age_seconds", "Since admin last confirmed it", age);
        }
        let spool: &'static Spool = &self.spool;
        let bytes = spawn_blocking(|| spool.backlog_bytes()).await.unwrap_or_default();
        for (name, help, value) in [
            ("open_calls", "Calls in flight, streams included", self.open.count() as f64),
            ("ready", "Whether some call could pass", Sidecar::readiness(self).is_ok().into()),
            ("linked", "Whether admin was heard just now", self.is_linked().into()),
            ("snapshot_sequence", "The snapshot's number within its epoch", sequence),
            ("spool_bytes", "The ledger that admin lacks", bytes as f64),
            (
                "ledger_writable",
                "Whether calls can be recorded",
                self.spool.health().is_ok().into(),
            ),
        ] {
            metrics.gauge(&format!("sidecar_{name}"), help, value);
        }
    }
}

fn report_calls(metrics: &mut Metrics) {
    let tallies = TALLIES.get().map(|tallies| tallies.lock().clone()).unwrap_or_default();
    let (mut calls, mut ends, mut durations, mut tokens) = (vec![], vec![], vec![], vec![]);
    for (upstream, tally) in tallies {
        let upstream = || upstream.clone();
        for ((verdict, code), count) in tally.others {
            calls.push(([upstream(), verdict.into(), code.to_string()], count));
        }
        if upstream().is_empty() {
            continue;
        }
        calls.push(([upstream(), "allowed".into(), String::new()], tally.allowed));
        ends.extend(ENDS.map(|end| ([upstream(), end.to_string()], tally.ends[end as usize])));
        durations.push(([upstream()], tally.durations));
        tokens.push(([upstream(), "input".into()], tally.input_tokens));
        tokens.push(([upstream(), "output".into()], tally.output_tokens));
    }
    metrics.counters("sidecar_calls", "Calls decided", ["upstream", "verdict", "code"], calls);
    metrics.counters("sidecar_call_ends", "How forwarded calls ended", ["upstream", "end"], ends);
    let help = "From a forwarded call's decision to its last byte";
    metrics.histograms("sidecar_call_duration_seconds", help, ["upstream"], durations);
    metrics.counters("sidecar_tokens", "Tokens that calls used", ["upstream", "type"], tokens);
}
