//! Admin's metrics and traces: its own requests, and what the database says of the whole platform.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use axum::{
    Router,
    body::HttpBody,
    extract::{MatchedPath, Request, State},
    middleware::{self, Next},
    response::Response,
};
use remit_control::{
    Control,
    census::{self, Census, Count},
};
use remit_policy::link::{LEDGER_PATH, SOCKET_PATH};
use remit_telemetry::{
    Durations, Metrics, Monitored,
    opentelemetry::{
        KeyValue,
        trace::{Span as _, SpanBuilder, SpanKind},
    },
    traces::{self, Span},
};
use tracing::{Instrument, field::display};

pub struct Signals {
    control: Control,
    requests: Mutex<Requests>,
    /// Scrapes take turns, so that any number of them use one connection.
    scraping: tokio::sync::Mutex<()>,
}

#[derive(Clone, Default)]
struct Requests {
    /// By method and the route's pattern.
    routes: BTreeMap<(&'static str, String), Route>,
    ledger_bytes: u64,
}

#[derive(Clone, Default)]
struct Route {
    statuses: BTreeMap<u16, u64>,
    durations: Durations,
}

impl Signals {
    pub fn new(control: Control) -> Arc<Self> {
        Arc::new(Self { control, requests: Mutex::default(), scraping: Default::default() })
    }

    /// Counts and traces each request to these routes.
    pub fn watch(self: &Arc<Self>, routes: Router) -> Router {
        routes.layer(middleware::from_fn_with_state(self.clone(), watch))
    }

    fn requests(&self) -> MutexGuard<'_, Requests> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn watch(State(signals): State<Arc<Signals>>, request: Request, next: Next) -> Response {
    let (began, method) = (Instant::now(), traces::method(request.method()));
    let route =
        request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str).to_owned();
    let (mut span, bytes) = (span(&request, method, &route), request.body().size_hint().lower());
    let trace_id = span.as_ref().map(|span| display(span.span_context().trace_id()));
    let logs = tracing::info_span!("request", method, route, trace_id);
    let response = next.run(request).instrument(logs).await;

    let status = response.status();
    if let Some(span) = &mut span {
        span.set_attribute(KeyValue::new("http.response.status_code", i64::from(status.as_u16())));
        if status.is_server_error() {
            traces::fail(span, status.as_u16());
        }
    }
    let mut requests = signals.requests();
    if route == LEDGER_PATH && status.is_success() {
        requests.ledger_bytes += bytes;
    }
    let route = requests.routes.entry((method, route)).or_default();
    *route.statuses.entry(status.as_u16()).or_default() += 1;
    route.durations.add(began.elapsed());
    response
}

/// It names the route's pattern and not the path, which may hold a token. Probes and sidecars
/// call all day, and get none.
fn span(request: &Request, method: &'static str, route: &str) -> Option<Span> {
    let is_routine = route.starts_with("/-/") || route.starts_with(SOCKET_PATH);
    let tracer = traces::tracer().filter(|_| !is_routine)?;
    let mut attributes = vec![KeyValue::new("http.request.method", method)];
    attributes.extend((!route.is_empty()).then(|| KeyValue::new("http.route", route.to_owned())));
    let span = SpanBuilder::from_name(format!("{method} {route}").trim_end().to_owned())
        .with_kind(SpanKind::Server)
        .with_attributes(attributes);
    Some(span.start_with_context(tracer, &traces::parent_in(request.headers()).unwrap_or_default()))
}

impl Monitored for Signals {
    async fn readiness(&self) -> Result<(), String> {
        census::reach(&self.control).await
    }

    async fn report(&self, metrics: &mut Metrics) {
        let Requests { routes, ledger_bytes } = self.requests().clone();
        let (mut counts, mut durations) = (Vec::new(), Vec::new());
        for ((method, pattern), route) in routes {
            for (status, count) in route.statuses {
                counts.push(([method.into(), pattern.clone(), status.to_string()], count));
            }
            durations.push(([method.into(), pattern], route.durations));
        }
        let labels = ["method", "route", "status"];
        metrics.counters("admin_requests", "Requests answered", labels, counts);
        let help = "Until the head of the reply";
        metrics.histograms("admin_request_duration_seconds", help, ["method", "route"], durations);
        metrics.counter("admin_ledger_bytes", "Ledger taken from sidecars", ledger_bytes);

        let _turn = self.scraping.lock().await;
        let census = census::take(&self.control).await;
        metrics.gauge("admin_database_up", "Whether this scrape could read it", census.is_ok());
        match census {
            Ok(census) => report_platform(census, metrics),
            Err(error) => tracing::warn!(%error, "the database's figures are left out of a scrape"),
        }
    }
}

fn report_platform(census: Census, metrics: &mut Metrics) {
    let Census { sidecars, approvals, certifications, holds, deliveries, jobs } = census;
    for (name, help, label, counts) in [
        ("sidecars", "Sidecars that admin knows", "state", sidecars),
        ("approvals_waiting", "What waits for a person", "kind", approvals),
        ("certifications", "Active deployments that need review", "state", certifications),
    ] {
        let series = |Count { project, of, count }| ([project, of], count as f64);
        metrics.gauges(name, help, ["project", label], counts.into_iter().map(series));
    }
    for (name, help, counts) in [
        ("holds", "Holds in force", holds),
        ("webhook_deliveries_pending", "Events that have yet to be delivered", deliveries),
    ] {
        let series = |Count { project, count, .. }| ([project], count as f64);
        metrics.gauges(name, help, ["project"], counts.into_iter().map(series));
    }
    let counts = jobs.iter().map(|jobs| ([jobs.kind.into()], jobs.count as f64));
    metrics.gauges("jobs", "Jobs that wait, run or recur", ["kind"], counts);
    let lags = jobs.iter().map(|jobs| ([jobs.kind.into()], jobs.lag_seconds));
    metrics.gauges("job_lag_seconds", "How long the oldest due job has waited", ["kind"], lags);
}
