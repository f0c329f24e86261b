//! Exports spans over OTLP, as the standard `OTEL_*` variables say.
//!
//! Spans wait in a bounded queue for a thread of their own, so a collector that is slow or away
//! loses spans and delays nothing.

use std::{collections::HashMap, env, sync::OnceLock, time::Duration};

use axum::http::{HeaderMap, Method};
use opentelemetry::{
    Context, Key, KeyValue,
    propagation::TextMapPropagator,
    trace::{Span as _, Status, TraceContextExt, TracerProvider},
};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider},
};

pub use opentelemetry_sdk::trace::Span;

/// The headers of a W3C trace context, which are also its names in MCP's `_meta`.
pub const FIELDS: [&str; 2] = ["traceparent", "tracestate"];
/// The most of a `tracestate` that the standard asks us to carry.
const MAX_FIELD_BYTES: usize = 512;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Dropping it sends the spans that still wait.
pub struct Exporting(SdkTracerProvider);

impl Drop for Exporting {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown_with_timeout(FLUSH_TIMEOUT) {
            tracing::warn!("the last spans were not sent: {error}");
        }
    }
}

/// Starts exporting, if the variables name an endpoint. `service` is the default of its name.
pub fn start(service: &str) -> Option<Exporting> {
    let setting = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
    let is = |name, word: &str| setting(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or(setting("OTEL_EXPORTER_OTLP_ENDPOINT"))?;
    if is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
        return None;
    }
    // These variables are often set for a whole machine, so a fault in them stops only traces.
    let exporter = SpanExporter::builder().with_http().build();
    let exporter = exporter.inspect_err(|error| tracing::error!("traces are off: {error}")).ok()?;
    let name = Resource::builder().build().get(&Key::new("service.name"));
    let name = name.filter(|name| !name.as_str().starts_with("unknown_service"));
    let resource = Resource::builder()
        .with_service_name(name.unwrap_or_else(|| service.to_owned().into()))
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let provider = SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_batch_exporter(exporter)
        .build();
    TRACER.get_or_init(|| provider.tracer("remit"));
    Some(Exporting(provider))
}

/// Nothing while traces are off.
#[inline]
pub fn tracer() -> Option<&'static SdkTracer> {
    TRACER.get()
}

/// The context that a caller sent in these [`FIELDS`], if it is valid.
pub fn parent<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> Option<Context> {
    let fields = fields.into_iter().filter(|(_, value)| value.len() <= MAX_FIELD_BYTES);
    let fields: HashMap<_, _> = fields.map(|(name, value)| (name.to_owned(), value)).collect();
    let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &fields);
    context.has_active_span().then_some(context)
}

pub fn parent_in(headers: &HeaderMap) -> Option<Context> {
    parent(FIELDS.iter().filter_map(|&name| Some((name, headers.get(name)?.to_str().ok()?.into()))))
}

/// The headers that make a request part of the current span.
pub fn headers() -> HeaderMap {
    let mut fields = HashMap::new();
    TraceContextPropagator::new().inject(&mut fields);
    fields.retain(|_, value| !value.is_empty());
    HeaderMap::try_from(&fields).unwrap_or_default()
}

/// Marks a span as failed. `kind` is one of a few words, and never a message, which could quote data.
pub fn fail(span: &mut Span, kind: impl ToString) {
    span.set_attribute(KeyValue::new("error.type", kind.to_string()));
    span.set_status(Status::error(""));
}

/// A method as a label or an attribute. A caller can make up any number of others.
pub fn method(method: &Method) -> &'static str {
    let known = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
    known.into_iter().find(|known| method.as_str() == *known).unwrap_or("_OTHER")
}
