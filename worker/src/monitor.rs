//! The worker's metrics and traces.

use std::{collections::BTreeMap, time::Instant};

use parking_lot::Mutex;
use remit_control::{census, gates::jobs::Job, webhooks::deliveries::State};
use remit_telemetry::{
    Durations, Metrics, Monitored,
    opentelemetry::{
        Context, KeyValue,
        context::FutureExt,
        trace::{SpanBuilder, SpanKind, Status, TraceContextExt},
    },
    traces,
};
use tracing::{Instrument, field::display};

use crate::Worker;

#[derive(Default)]
pub struct Tally(Mutex<Counts>);

#[derive(Clone, Default)]
struct Counts {
    jobs: BTreeMap<&'static str, Jobs>,
    queue_failures: u64,
    /// By the state that each left its delivery in.
    webhook_attempts: [u64; 3],
}

#[derive(Clone, Copy, Default)]
struct Jobs {
    started: u64,
    done: u64,
    failed: u64,
    interrupted: u64,
    durations: Durations,
}

/// Counts an attempt however it ends.
struct Running<'a> {
    tally: &'a Tally,
    kind: &'static str,
    began: Instant,
    worked: Option<bool>,
}

impl Tally {
    /// Runs an attempt at a job, in a span that its model calls continue.
    pub async fn job<T, E>(
        &self,
        job: Job,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let kind = job.into();
        self.0.lock().jobs.entry(kind).or_default().started += 1;
        let mut running = Running { tally: self, kind, began: Instant::now(), worked: None };
        let context = span(job);
        let trace_id = traces::tracer().map(|_| display(context.span().span_context().trace_id()));
        let logs = tracing::info_span!("job", kind, trace_id);
        let result = work.with_context(context.clone()).instrument(logs).await;
        if result.is_err() {
            context.span().set_attribute(KeyValue::new("error.type", "_OTHER"));
            context.span().set_status(Status::error(""));
        }
        running.worked = Some(result.is_ok());
        result
    }

    pub fn queue_failed(&self) {
        self.0.lock().queue_failures += 1;
    }

    pub fn webhook_attempted(&self, leaves: State) {
        self.0.lock().webhook_attempts[leaves as usize] += 1;
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let mut counts = self.tally.0.lock();
        let jobs = counts.jobs.entry(self.kind).or_default();
        jobs.durations.add(self.began.elapsed());
        *match self.worked {
            Some(true) => &mut jobs.done,
            Some(false) => &mut jobs.failed,
            None => &mut jobs.interrupted,
        } += 1;
    }
}

fn span(job: Job) -> Context {
    let Some(tracer) = traces::tracer() else { return Context::new() };
    let gate = match job {
        Job::Gate { id, .. } => Some(KeyValue::new("remit.gate", id.to_string())),
        _ => None,
    };
    let span = SpanBuilder::from_name(format!("job {}", <&str>::from(job)))
        .with_kind(SpanKind::Consumer)
        .with_attributes(gate);
    Context::new().with_span(span.start_with_context(tracer, &Context::new()))
}

impl Monitored for Worker {
    async fn readiness(&self) -> Result<(), String> {
        census::reach(&self.control).await
    }

    async fn report(&self, metrics: &mut Metrics) {
        let counts = self.tally.0.lock().clone();
        let (mut ended, mut durations, mut running) = (Vec::new(), Vec::new(), 0);
        for &kind in Job::KINDS {
            let jobs = counts.jobs.get(kind).copied().unwrap_or_default();
            let outcomes =
                [("done", jobs.done), ("failed", jobs.failed), ("interrupted", jobs.interrupted)];
            ended.extend(outcomes.map(|(outcome, count)| ([kind.into(), outcome.into()], count)));
            durations.push(([kind.into()], jobs.durations));
            running += jobs.started - jobs.done - jobs.failed - jobs.interrupted;
        }
        metrics.counters("worker_jobs", "Attempts at jobs", ["kind", "outcome"], ended);
        metrics.histograms("worker_job_duration_seconds", "Of each attempt", ["kind"], durations);
        metrics.gauge("worker_jobs_running", "Attempts in progress", running as f64);
        let help = "Times that Redis, or the search for due jobs, failed";
        metrics.counter("worker_queue_failures", help, counts.queue_failures);
        let outcomes = [
            ("delivered", State::Delivered),
            ("failed", State::Pending),
            ("abandoned", State::Failed),
        ];
        let attempts = outcomes
            .map(|(outcome, state)| ([outcome.into()], counts.webhook_attempts[state as usize]));
        metrics.counters("worker_webhook_attempts", "Posts to webhooks", ["outcome"], attempts);
    }
}
