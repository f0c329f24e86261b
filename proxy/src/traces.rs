//! One span for each call, by OpenTelemetry's conventions for GenAI and MCP clients.
//!
//! A span holds names, numbers and codes. It never holds a body, a path or a refusal's message,
//! since each may quote a prompt or an argument.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use http::Method;
use parking_lot::Mutex;
use remit_policy::{
    call::Resource,
    ledger::{Decision, End, Outcome},
    refusal::Code,
    snapshot::Agent,
    upstream::{Protocol, Upstream},
};
use remit_protocols::{json, mcp::Message};
use remit_telemetry::{
    opentelemetry::{
        Context, KeyValue,
        trace::{Link, Span as _, SpanBuilder, SpanKind, TraceContextExt},
    },
    traces::{self, FIELDS, Span},
};

/// Of a name that the caller chose.
const MAX_NAME_BYTES: usize = 200;

/// The sampled calls in flight, by their number in the ledger, so that a ticket need hold no span.
static OPEN: Mutex<BTreeMap<u64, Open>> = Mutex::new(BTreeMap::new());

struct Open {
    span: Span,
    is_mcp_tool: bool,
}

/// What a request tells its spans. Empty while traces are off.
#[derive(Clone)]
pub struct Origin(Option<Arc<Request>>);

struct Request {
    parent: Option<Context>,
    method: Method,
    /// What it does, if it calls a model.
    operation: &'static str,
    /// The first call takes these. A later one is a server's request, or the next of a batch.
    began: Mutex<Option<SystemTime>>,
    rpc: Mutex<Option<Rpc>>,
}

struct Rpc {
    method: String,
    id: Option<String>,
    parent: Option<Context>,
}

impl Origin {
    #[inline]
    pub fn of<B>(request: &http::Request<B>) -> Self {
        Self(traces::tracer().map(|_| {
            Arc::new(Request {
                parent: traces::parent_in(request.headers()),
                method: request.method().clone(),
                operation: operation(request.uri().path()),
                began: Some(SystemTime::now()).into(),
                rpc: None.into(),
            })
        }))
    }

    /// Names the MCP message that the next decision is about.
    #[inline]
    pub fn carries(&self, message: Option<&Message>) {
        if let Some(request) = &self.0 {
            *request.rpc.lock() = message.and_then(Rpc::of);
        }
    }

    #[inline]
    pub fn start(
        &self,
        upstream: &Upstream,
        agent: Option<&Agent>,
        decision: &Decision,
    ) -> Started {
        Started(self.0.as_ref().and_then(|request| request.start(upstream, agent, decision)))
    }
}

/// A call's span, if it is sampled, until the ledger has taken the decision.
pub struct Started(Option<Box<Open>>);

impl Started {
    #[inline]
    pub fn keep_open(self, number: u64) {
        if let Some(open) = self.0 {
            OPEN.lock().insert(number, *open);
        }
    }

    pub fn refuse(self, code: Code) {
        if let Some(mut open) = self.0 {
            traces::fail(&mut open.span, code);
        }
    }
}

impl Request {
    #[cold]
    fn start(
        &self,
        upstream: &Upstream,
        agent: Option<&Agent>,
        decision: &Decision,
    ) -> Option<Box<Open>> {
        let (began, rpc) = (self.began.lock().take(), self.rpc.lock().take());
        let (name, mut attributes) = self.describe(upstream, decision.uses.first(), rpc.as_ref());
        let code = decision.refused.or(decision.observed);
        let verdict = match (decision.refused, decision.observed) {
            (Some(_), _) => "denied",
            (None, Some(_)) => "observed",
            (None, None) => "allowed",
        };
        let deployment = agent.and_then(|agent| agent.deployment.as_ref());
        let known = [
            ("server.address", upstream.url.host_str().map(Into::into)),
            ("remit.upstream", Some(upstream.name.clone())),
            ("remit.environment", Some(upstream.environment.clone())),
            ("remit.application", agent.map(|agent| agent.name.clone())),
            ("remit.release", deployment.map(|deployment| deployment.version.clone())),
            ("remit.run", decision.run.as_deref().map(Into::into)),
            ("remit.approval", decision.approval.map(|id| id.to_string())),
            ("remit.verdict", Some(verdict.into())),
            ("remit.code", code.map(|code| code.to_string())),
        ];
        attributes
            .extend(known.into_iter().filter_map(|(key, text)| Some(KeyValue::new(key, text?))));
        let port = upstream.url.port_or_known_default();
        attributes.extend(port.map(|port| KeyValue::new("server.port", i64::from(port))));

        // A message's own context comes first, and that of its HTTP request is then a link.
        let is_mcp_tool = rpc.as_ref().is_some_and(|rpc| rpc.method == "tools/call");
        let mut parents = rpc.and_then(|rpc| rpc.parent).into_iter().chain(self.parent.clone());
        let parent = parents.next().unwrap_or_default();
        let links = parents.map(|other| Link::with_context(other.span().span_context().clone()));
        let span = SpanBuilder::from_name(name)
            .with_kind(SpanKind::Client)
            .with_start_time(began.unwrap_or_else(SystemTime::now))
            .with_attributes(attributes)
            .with_links(links.collect())
            .start_with_context(traces::tracer()?, &parent);
        span.is_recording().then(|| Open { span, is_mcp_tool }.into())
    }

    /// The span's name, and the attributes of whichever convention fits the call.
    fn describe(
        &self,
        upstream: &Upstream,
        main: Option<&Resource>,
        rpc: Option<&Rpc>,
    ) -> (String, Vec<KeyValue>) {
        let mut attributes = Vec::new();
        let mut set = |key, text: &str| attributes.push(KeyValue::new(key, text.to_owned()));
        if let Some(Rpc { method, id, .. }) = rpc {
            set("mcp.method.name", method);
            set("network.transport", if upstream.is_stdio() { "pipe" } else { "tcp" });
            id.iter().for_each(|id| set("jsonrpc.request.id", id));
        }
        let name = match (main, rpc) {
            (Some(Resource::Tool(tool)), _) => {
                set("gen_ai.operation.name", "execute_tool");
                set("gen_ai.tool.name", clip(tool));
                format!("tools/call {}", clip(tool))
            }
            (_, Some(rpc)) => rpc.method.clone(),
            (Some(Resource::Model(model)), _) => {
                set("gen_ai.operation.name", self.operation);
                set("gen_ai.provider.name", provider(upstream.protocol));
                set("gen_ai.request.model", clip(model));
                format!("{} {}", self.operation, clip(model))
            }
            (Some(Resource::Agent), _) => {
                set("gen_ai.operation.name", "invoke_agent");
                set("gen_ai.provider.name", provider(upstream.protocol));
                set("gen_ai.agent.name", &upstream.name);
                format!("invoke_agent {}", upstream.name)
            }
            _ => {
                let method = traces::method(&self.method);
                set("http.request.method", method);
                format!("{method} {}", upstream.name)
            }
        };
        (name, attributes)
    }
}

#[inline]
pub fn finished(outcome: &Outcome) {
    if traces::tracer().is_some() {
        end(outcome);
    }
}

#[cold]
fn end(outcome: &Outcome) {
    let Some(Open { mut span, is_mcp_tool }) = OPEN.lock().remove(&outcome.n) else { return };
    let Outcome { end, status, usage, .. } = *outcome;
    span.set_attribute(KeyValue::new("remit.end", end.to_string()));
    // A guess would pass for the provider's own count.
    let usage = usage.filter(|usage| !usage.estimated);
    for (key, number) in [
        ("http.response.status_code", status.map(u64::from)),
        ("gen_ai.usage.input_tokens", usage.map(|usage| usage.input_tokens)),
        ("gen_ai.usage.output_tokens", usage.map(|usage| usage.output_tokens)),
    ] {
        span.set_attributes(number.and_then(|n| Some(KeyValue::new(key, i64::try_from(n).ok()?))));
    }
    match (end, status) {
        // Leaving is how a client ends a stream that it no longer needs.
        (End::Completed | End::ClientLeft, _) => {}
        (End::Errored, Some(status @ 400..)) => traces::fail(&mut span, status),
        (End::Errored, _) if is_mcp_tool => traces::fail(&mut span, "tool_error"),
        _ => traces::fail(&mut span, end),
    }
}

impl Rpc {
    /// Reads the message again, so that nothing is spent on `_meta` while traces are off.
    #[cold]
    fn of(message: &Message) -> Option<Self> {
        let mut fields = Vec::new();
        let read = json::scan_str(message.text, |json| {
            json.fields(&["params"], |json, _| {
                json.fields(&["_meta"], |json, _| {
                    json.fields(&FIELDS, |json, name| {
                        json.string().map(|text| fields.push((name, text.into_owned())))
                    })
                })
            })
        });
        Some(Self {
            method: clip(message.method.as_deref()?).into(),
            id: message.id.map(|id| clip(id.trim_matches('"')).into()),
            parent: read.ok().and_then(|()| traces::parent(fields)),
        })
    }
}

fn clip(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

/// The provider whose API it speaks. `server.address` tells a compatible server from the original.
fn provider(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::OpenAi => "openai",
        Protocol::Anthropic => "anthropic",
        Protocol::Gemini => "gcp.gemini",
        Protocol::Azure => "azure.ai.openai",
        Protocol::Bedrock => "aws.bedrock",
        Protocol::Ollama => "ollama",
        Protocol::Mcp => "mcp",
        Protocol::A2a => "a2a",
        Protocol::Http => "http",
    }
}

/// What a path does with the model that it is given.
fn operation(path: &str) -> &'static str {
    let mut words = path.trim_end_matches('/').rsplit(['/', ':']);
    match (words.next().unwrap_or_default(), words.next()) {
        ("completions", Some("chat")) => "chat",
        ("messages" | "responses" | "chat" | "converse" | "converse-stream", _) => "chat",
        ("completions" | "complete" | "generate", _) => "text_completion",
        ("embeddings" | "embed" | "embedContent" | "batchEmbedContents", _) => "embeddings",
        ("generateContent" | "streamGenerateContent", _) => "generate_content",
        _ => "invoke_model",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_names_its_operation() {
        for (path, expected) in [
            ("/openai/v1/chat/completions", "chat"),
            ("/openai/v1/completions", "text_completion"),
            ("/azure/openai/deployments/small/embeddings", "embeddings"),
            ("/anthropic/v1/messages", "chat"),
            ("/anthropic/v1/messages/count_tokens", "invoke_model"),
            ("/gemini/v1beta/models/flash:streamGenerateContent", "generate_content"),
            ("/bedrock/model/nova-v1:0/converse-stream", "chat"),
            ("/ollama/api/generate", "text_completion"),
        ] {
            assert_eq!(operation(path), expected, "{path}");
        }
    }

    #[test]
    fn a_call_carries_one_word_for_its_trace() {
        assert_eq!(size_of::<Origin>(), size_of::<usize>());
    }
}
