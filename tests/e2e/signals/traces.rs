//! Spans, as a collector receives them.

use std::future::pending;

use axum::Json;
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value},
};
use prost::Message;
use remit_tests::{
    CHAT, Process, SECRET, Scene, eventually,
    mock::{INPUT_TOKENS, Mock, OUTPUT_TOKENS},
};
use serde_json::{Value, json};

use super::{restart_sidecar_with, reviewed_agent, submit_with_gate};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const OTHER_TRACE: &str = "1bf7651916cd43dd8448eb211c80319d";
const PARENT: &str = "b7ad6b7169203331";
const SERVER: i32 = 2;
const CLIENT: i32 = 3;
const ERROR: i32 = 2;

struct Collector(Mock);

impl Collector {
    async fn start() -> Self {
        Self(Mock::start(async |_| "").await)
    }

    /// With no `delay`, spans leave only when their process stops.
    fn variables(&self, delay: Option<&'static str>) -> [(&str, &str); 2] {
        let delay = ("OTEL_BSP_SCHEDULE_DELAY", delay.unwrap_or("600000"));
        [("OTEL_EXPORTER_OTLP_ENDPOINT", &self.0.url), delay]
    }

    /// Each as one object: its own fields, its attributes and those of its service.
    fn spans(&self) -> Vec<Value> {
        let hex = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let mut spans = Vec::new();
        for request in self.0.received() {
            assert_eq!(request.uri.path(), "/v1/traces");
            for service in ExportTraceServiceRequest::decode(request.body).unwrap().resource_spans {
                let resource = service.resource.unwrap().attributes;
                for span in service.scope_spans.into_iter().flat_map(|scope| scope.spans) {
                    let links: Vec<_> = span.links.iter().map(|link| hex(&link.trace_id)).collect();
                    let mut all = json!({
                        "name": span.name, "kind": span.kind, "status": span.status.unwrap_or_default().code,
                        "trace": hex(&span.trace_id), "id": hex(&span.span_id),
                        "parent": hex(&span.parent_span_id), "links": links, "state": span.trace_state,
                    });
                    for KeyValue { key, value, .. } in resource.iter().chain(&span.attributes) {
                        all[key] = match value.as_ref().and_then(|any| any.value.as_ref()) {
                            Some(any_value::Value::StringValue(text)) => json!(text),
                            Some(any_value::Value::IntValue(number)) => json!(number),
                            other => panic!("{key} is {other:?}"),
                        };
                    }
                    spans.push(all);
                }
            }
        }
        spans
    }

    /// The span with this name, which must have these fields.
    async fn span(&self, name: &str, expected: Value) -> Value {
        let named = async || self.spans().into_iter().find(|span| span["name"] == name);
        let span = eventually(name, named).await;
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&span[key], value, "{key} of {span:#}");
        }
        span
    }

    fn assert_never_got(&self, secrets: &[&str]) {
        for request in self.0.received() {
            let body = String::from_utf8_lossy(&request.body);
            secrets.iter().for_each(|secret| assert!(!body.contains(secret), "{secret}: {body}"));
        }
    }
}

fn traceparent(trace: &str, sampled: bool) -> String {
    format!("00-{trace}-{PARENT}-0{}", u8::from(sampled))
}

async fn stop(process: &mut Process) {
    assert!(process.terminate().await.success());
}

#[tokio::test]
async fn a_model_call_continues_its_callers_trace_and_is_flushed_at_the_end() {
    let (mut scene, collector) = (Scene::start().await, Collector::start().await);
    restart_sidecar_with(&mut scene, &collector.variables(None)).await;
    let parent = traceparent(TRACE, true);
    let agent = scene.agent.with_header("traceparent", &parent).with_header("tracestate", "a=b");
    let body = r#"{ "model":"gpt-4o", "messages":[{"role":"user","content":"private words"}] }"#;
    agent.post_bytes(CHAT, body).await.ok();
    let sent = scene.model.last();
    assert_eq!((sent.header("traceparent"), &sent.body[..]), (Some(&*parent), body.as_bytes()));
    agent.chat("o3").await.refused(403, "application_tool_not_granted");
    scene.model.reply_next((http::StatusCode::TOO_MANY_REQUESTS, "private words"));
    scene.agent.with_header("traceparent", "nonsense").chat("gpt-busy").await;
    scene
        .agent
        .with_header("traceparent", &traceparent(TRACE, false))
        .chat("gpt-unsampled")
        .await
        .ok();
    scene.sidecar.agent("remit_wrong").chat("gpt-stranger").await.refused(401, "invalid_key");
    stop(&mut scene.sidecar).await;

    assert_eq!(collector.spans().len(), 3, "{:#?}", collector.spans());
    let allowed = json!({
        "kind": CLIENT, "status": 0, "trace": TRACE, "parent": PARENT, "state": "a=b",
        "service.name": "remit-proxy", "gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": INPUT_TOKENS,
        "gen_ai.usage.output_tokens": OUTPUT_TOKENS, "server.address": "127.0.0.1",
        "server.port": scene.model.address.port(), "error.type": null,
        "remit.application": "billing", "remit.release": "1", "remit.verdict": "allowed",
    });
    collector.span("chat gpt-4o", allowed).await;
    let denied = json!({
        "status": ERROR, "trace": TRACE, "remit.verdict": "denied",
        "error.type": "application_tool_not_granted",
    });
    collector.span("chat o3", denied).await;
    collector
        .span("chat gpt-busy", json!({"status": ERROR, "error.type": "429", "parent": ""}))
        .await;
    collector.assert_never_got(&["private words", "hello", SECRET, &scene.app.key]);
}

#[tokio::test]
async fn an_mcp_message_continues_the_trace_in_its_meta() {
    let (mut scene, collector) = (Scene::start().await, Collector::start().await);
    restart_sidecar_with(&mut scene, &collector.variables(Some("20"))).await;
    let agent = scene.agent.with_header("traceparent", &traceparent(OTHER_TRACE, true));
    let meta = json!({"traceparent": traceparent(TRACE, true)});
    let params = json!({"name": "read", "arguments": {"iban": "private words"}, "_meta": meta});
    agent.mcp("erp", "tools/call", params).await.ok();
    let expected = json!({
        "kind": CLIENT, "trace": TRACE, "parent": PARENT, "links": [OTHER_TRACE], "status": 0,
        "mcp.method.name": "tools/call", "jsonrpc.request.id": "1", "network.transport": "tcp",
        "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "read",
    });
    collector.span("tools/call read", expected).await;

    agent.mcp("erp", "tools/list", json!({"_meta": {"traceparent": 7}})).await.ok();
    let expected = json!({"trace": OTHER_TRACE, "links": [], "gen_ai.operation.name": null});
    collector.span("tools/list", expected).await;
    agent.call_tool("erp", "wipe", json!({"iban": "private words"})).await;
    collector.span("tools/call wipe", json!({"error.type": "application_tool_not_granted"})).await;
    collector.assert_never_got(&["private words"]);
}

#[tokio::test]
async fn agents_http_tools_and_batches_have_spans_without_their_paths() {
    let (mut scene, collector) = (Scene::start().await, Collector::start().await);
    let peer = Mock::start(async |got| {
        let url = format!("http://{}/", got.header("host").unwrap());
        Json(match got.json()["method"].is_null() {
            true => json!({"description": "Books travel", "url": url}),
            false => json!({"jsonrpc": "2.0", "id": 1, "result": {"task": {"id": "t"}}}),
        })
    });
    let peer = peer.await;
    scene.remit.upstream("travel", "a2a", &peer.url).await;
    scene.remit.upstream("bank", "http", &peer.url).await;
    let grants = json!({"agents": ["travel"], "tools": ["bank.*", "erp.read"]});
    let agent = scene.sidecar.agent(&scene.remit.application("broad", grants).await.key);
    restart_sidecar_with(&mut scene, &collector.variables(Some("20"))).await;

    agent.mcp("travel", "SendMessage", json!({})).await.ok();
    collector
        .span("invoke_agent travel", json!({"gen_ai.agent.name": "travel", "status": 0}))
        .await;
    agent.get("/bank/accounts/private-words?iban=private-words").await.ok();
    collector.span("GET bank", json!({"http.response.status_code": 200})).await;
    let batch = [(1, "ping"), (2, "tools/list")]
        .map(|(id, method)| json!({"jsonrpc": "2.0", "id": id, "method": method}));
    agent.post("/erp", json!(batch)).await;
    collector.span("ping", json!({"jsonrpc.request.id": "1"})).await;
    collector.span("tools/list", json!({"jsonrpc.request.id": "2"})).await;
    peer.stop().await;
    agent.delete("/bank/accounts").await.refused(502, "upstream_failed");
    collector.span("DELETE bank", json!({"error.type": "upstream_failed", "status": ERROR})).await;
    collector.assert_never_got(&["private-words"]);
}

#[tokio::test]
async fn a_gates_calls_are_part_of_its_job_and_admin_traces_its_routes() {
    let (mut scene, collector) = (Scene::with(reviewed_agent()).await, Collector::start().await);
    let variables = collector.variables(Some("20"));
    restart_sidecar_with(&mut scene, &variables).await;
    let mut worker = scene.remit.worker(&scene.sidecar, &[]);
    worker.command.envs(variables).env("OTEL_SERVICE_NAME", "gates");
    worker.respawn();
    submit_with_gate(&scene.remit).await;
    let job = collector.span("job gate", json!({"service.name": "gates", "status": 0})).await;
    collector.span("chat gpt-4o", json!({"trace": job["trace"], "parent": job["id"]})).await;

    let mut admin = scene.remit.replica(&[]).await;
    admin.command.envs(variables);
    admin.restart().await;
    let reader =
        scene.remit.auditor.at(&admin.url).with_header("traceparent", &traceparent(TRACE, true));
    reader.get("/v1/applications/private-words").await.refused(404, "application_not_found");
    let expected = json!({
        "service.name": "remit-admin", "kind": SERVER, "trace": TRACE, "parent": PARENT, "status": 0,
        "http.route": "/v1/applications/{app}", "http.response.status_code": 404,
    });
    collector.span("GET /v1/applications/{app}", expected).await;
    collector.assert_never_got(&["private-words", &reader.token, "/-/ready"]);
}

#[tokio::test]
async fn nothing_is_sent_when_the_variables_say_so() {
    let (mut scene, collector) = (Scene::start().await, Collector::start().await);
    for off in [
        ("OTEL_TRACES_SAMPLER", "always_off"),
        ("OTEL_SDK_DISABLED", "true"),
        ("OTEL_TRACES_EXPORTER", "none"),
    ] {
        restart_sidecar_with(&mut scene, &[&collector.variables(None)[..], &[off]].concat()).await;
        scene.agent.with_header("traceparent", &traceparent(TRACE, true)).chat("gpt-4o").await.ok();
        stop(&mut scene.sidecar).await;
        assert_eq!(collector.0.count(), 0, "{off:?}");
        scene.sidecar.command.env_remove(off.0);
    }
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_call_and_no_exit() {
    let collector = Collector(Mock::start(|_| pending::<()>()).await);
    let mut scene = Scene::start().await;
    let patient = [("OTEL_BSP_MAX_QUEUE_SIZE", "4"), ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000")];
    restart_sidecar_with(&mut scene, &[collector.variables(Some("1")), patient].concat()).await;
    scene.agent.chat("gpt-4o").await.ok();
    collector.span("chat gpt-4o", json!({})).await;
    for _ in 0..30 {
        scene.agent.chat("gpt-4o").await.ok();
    }
    stop(&mut scene.sidecar).await;
    assert_eq!(collector.0.count(), 1);
}
