//! About 1 KB in each protocol. Given a number of events, the reply is streamed.

use remit_tests::mock::event;
use serde_json::{Value, json};

use super::{
    MODEL, Workload, message,
    payloads::{conversation, prose},
};

type Events = Option<usize>;

pub const ALL: [fn(Events) -> Workload; 10] =
    [chat, responses, azure, anthropic, gemini, bedrock, ollama, mcp, a2a, http];

const REQUEST_BYTES: usize = 900;
const WORD: &str = " invoice";

fn answer() -> String {
    prose(300, 1)
}

/// A reply in both forms: whole, and as `first`, a repeated `delta`, and `last`.
struct Reply {
    whole: Value,
    first: Vec<Value>,
    delta: Value,
    last: Vec<Value>,
}

fn workload(
    protocol: &'static str,
    path: &str,
    body: Value,
    reply: Reply,
    events: Events,
) -> Workload {
    let (stream, encode): (_, fn(&Value) -> Vec<u8>) = match protocol {
        "ollama" => ("application/x-ndjson", |line| format!("{line}\n").into()),
        "bedrock" => ("application/vnd.amazon.eventstream", amazon_event),
        _ => ("text/event-stream", |data| event(data).into()),
    };
    let Reply { whole, first, delta, last } = reply;
    let reply = match events {
        Some(count) => [first, vec![delta; count], last].concat().iter().map(encode).collect(),
        None => vec![whole.to_string().into()],
    };
    let grants = match protocol {
        "mcp" | "http" => json!({"tools": ["*"]}),
        "a2a" => json!({"agents": ["*"]}),
        _ => json!({"models": ["small-*", "large-*"]}),
    };
    Workload {
        name: protocol.into(),
        protocol,
        path: path.into(),
        body: body.to_string().into(),
        grants,
        reply,
        stream: events.map(|_| stream),
        gap: None,
        rate: None,
        connections: None,
    }
}

pub fn chat(events: Events) -> Workload {
    let mut body = json!({"model": MODEL, "messages": conversation(REQUEST_BYTES, message), "stream": events.is_some()});
    if events.is_some() {
        body["stream_options"] = json!({"include_usage": true});
    }
    let usage = json!({"prompt_tokens": 250, "completion_tokens": 80, "total_tokens": 330});
    let wrap = |object, choices: Value, usage: &Value| json!({"id": "chatcmpl-9", "object": object, "created": 1, "model": MODEL, "choices": choices, "usage": usage});
    let said =
        json!([{"index": 0, "message": message("assistant", answer()), "finish_reason": "stop"}]);
    let word = json!([{"index": 0, "delta": {"content": WORD}, "finish_reason": null}]);
    let reply = Reply {
        whole: wrap("chat.completion", said, &usage),
        first: vec![],
        delta: wrap("chat.completion.chunk", word, &Value::Null),
        last: vec![wrap("chat.completion.chunk", json!([]), &usage)],
    };
    let mut workload = workload("openai", "/v1/chat/completions", body, reply, events);
    workload.reply.extend(events.map(|_| b"data: [DONE]\n\n".into()));
    workload
}

fn azure(events: Events) -> Workload {
    let path = format!("/openai/deployments/{MODEL}/chat/completions?api-version=2024-10-21");
    Workload { name: "azure".into(), protocol: "azure", path, ..chat(events) }
}

fn responses(events: Events) -> Workload {
    let body = json!({"model": MODEL, "input": conversation(REQUEST_BYTES, message), "stream": events.is_some()});
    let whole = json!({
        "id": "resp_9", "object": "response", "model": MODEL, "status": "completed",
        "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": answer()}]}],
        "usage": {"input_tokens": 250, "output_tokens": 80, "total_tokens": 330},
    });
    let reply = Reply {
        first: vec![
            json!({"type": "response.created", "response": {"id": "resp_9", "usage": null}}),
        ],
        delta: json!({"type": "response.output_text.delta", "item_id": "msg_9", "output_index": 0, "delta": WORD}),
        last: vec![json!({"type": "response.completed", "response": whole})],
        whole,
    };
    Workload {
        name: "responses".into(),
        ..workload("openai", "/v1/responses", body, reply, events)
    }
}

pub fn anthropic(events: Events) -> Workload {
    let messages = conversation(REQUEST_BYTES, message);
    let body = json!({"model": MODEL, "max_tokens": 512, "messages": messages, "stream": events.is_some()});
    let said = |content: Value| {
        json!({
            "id": "msg_9", "type": "message", "role": "assistant", "model": MODEL, "content": content,
            "stop_reason": "end_turn", "usage": {"input_tokens": 250, "output_tokens": 80},
        })
    };
    let reply = Reply {
        whole: said(json!([{"type": "text", "text": answer()}])),
        first: vec![json!({"type": "message_start", "message": said(json!([]))})],
        delta: json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": WORD}}),
        last: vec![
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 80}}),
            json!({"type": "message_stop"}),
        ],
    };
    workload("anthropic", "/v1/messages", body, reply, events)
}

fn gemini(events: Events) -> Workload {
    let turn = |role: &str, text| json!({"role": role.replace("assistant", "model"), "parts": [{"text": text}]});
    let said = |text: String| {
        let usage =
            json!({"promptTokenCount": 250, "candidatesTokenCount": 80, "totalTokenCount": 330});
        json!({"candidates": [{"content": turn("model", text)}], "usageMetadata": usage, "modelVersion": MODEL})
    };
    let reply = Reply {
        whole: said(answer()),
        first: vec![],
        delta: said(WORD.into()),
        last: vec![said(".".into())],
    };
    let verb = if events.is_some() { "streamGenerateContent?alt=sse" } else { "generateContent" };
    let body = json!({"contents": conversation(REQUEST_BYTES, turn)});
    workload("gemini", &format!("/v1beta/models/{MODEL}:{verb}"), body, reply, events)
}

fn bedrock(events: Events) -> Workload {
    let turn = |role: &str, text| json!({"role": role, "content": [{"text": text}]});
    let usage = json!({"inputTokens": 250, "outputTokens": 80, "totalTokens": 330});
    let reply = Reply {
        whole: json!({"output": {"message": turn("assistant", answer())}, "stopReason": "end_turn", "usage": usage}),
        first: vec![json!(["messageStart", {"role": "assistant"}])],
        delta: json!(["contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": WORD}}]),
        last: vec![
            json!(["messageStop", {"stopReason": "end_turn"}]),
            json!(["metadata", {"usage": usage}]),
        ],
    };
    let verb = if events.is_some() { "converse-stream" } else { "converse" };
    let body = json!({"messages": conversation(REQUEST_BYTES, turn)});
    workload("bedrock", &format!("/model/{MODEL}/{verb}"), body, reply, events)
}

/// Frames `[type, payload]` as one message of an AWS event stream.
fn amazon_event(event: &Value) -> Vec<u8> {
    const STRING: u8 = 7;
    let header = |name: &str, value: &str| {
        let length = (value.len() as u16).to_be_bytes();
        [&[name.len() as u8], name.as_bytes(), &[STRING], &length, value.as_bytes()].concat()
    };
    let headers =
        [header(":message-type", "event"), header(":event-type", event[0].as_str().unwrap())]
            .concat();
    let payload = event[1].to_string();
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let mut frame = lengths.map(|length| (length as u32).to_be_bytes()).concat();
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame.extend(headers.into_iter().chain(payload.bytes()));
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame
}

fn ollama(events: Events) -> Workload {
    let body = json!({"model": MODEL, "messages": conversation(REQUEST_BYTES, message), "stream": events.is_some()});
    let done = |text| json!({"model": MODEL, "message": message("assistant", text), "done": true, "prompt_eval_count": 250, "eval_count": 80});
    let delta =
        json!({"model": MODEL, "message": message("assistant", WORD.into()), "done": false});
    let reply =
        Reply { whole: done(answer()), first: vec![], delta, last: vec![done(String::new())] };
    workload("ollama", "/api/chat", body, reply, events)
}

fn arguments() -> Value {
    json!({"account": "A-1187", "amount": 249.9, "currency": "EUR", "note": prose(REQUEST_BYTES - 100, 0)})
}

fn request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

fn result(result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "result": result})
}

pub fn mcp(events: Events) -> Workload {
    let body = request("tools/call", json!({"name": "tool_7", "arguments": arguments()}));
    let whole = result(json!({"content": [{"type": "text", "text": answer()}], "isError": false}));
    let progress = json!({"progressToken": 1, "progress": 1, "message": WORD});
    let delta = json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": progress});
    workload(
        "mcp",
        "",
        body,
        Reply { last: vec![whole.clone()], whole, first: vec![], delta },
        events,
    )
}

fn a2a(events: Events) -> Workload {
    let said = |role, text: String| json!({"kind": "message", "messageId": "m-9", "role": role, "parts": [{"kind": "text", "text": text}]});
    let method = if events.is_some() { "message/stream" } else { "message/send" };
    let body = request(method, json!({"message": said("user", prose(REQUEST_BYTES, 0))}));
    let artifact = json!({"artifactId": "a-9", "parts": [{"kind": "text", "text": WORD}]});
    let task = |state| {
        result(json!({"kind": "task", "id": "t-9", "contextId": "c-9", "status": {"state": state}}))
    };
    let reply = Reply {
        whole: result(said("agent", answer())),
        first: vec![task("working")],
        delta: result(
            json!({"kind": "artifact-update", "taskId": "t-9", "contextId": "c-9", "artifact": artifact}),
        ),
        last: vec![task("completed")],
    };
    workload("a2a", "", body, reply, events)
}

fn http(events: Events) -> Workload {
    let reply = Reply {
        whole: json!({"text": answer()}),
        first: vec![],
        delta: json!({"text": WORD}),
        last: vec![],
    };
    workload("http", "/refunds", arguments(), reply, events)
}
