//! The providers that the shared model mock does not speak.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use remit_protocols::aws_frame;
use remit_tests::mock::{Feed, INPUT_TOKENS, OUTPUT_TOKENS, Received, echo, event, model_reply};
use serde_json::{Value, json};

/// A stream's media type, an event that says "hi", and the event that ends it.
pub struct Stream {
    pub media: &'static str,
    pub first: Bytes,
    last: Bytes,
}

impl Stream {
    fn reply(self) -> Response {
        let (feed, reply) = Feed::new(self.media);
        feed.send(self.first);
        feed.send(self.last);
        reply
    }
}

pub fn events(first: &Value, last: &Value) -> Stream {
    Stream { media: "text/event-stream", first: event(first).into(), last: event(last).into() }
}

pub async fn azure(request: Received) -> Response {
    if request.uri.path().ends_with("/transcriptions") {
        let usage = json!({"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS});
        return Json(json!({"text": "hi", "usage": usage})).into_response();
    }
    model_reply(&request, echo)
}

fn candidate(output_tokens: u64) -> Value {
    json!({
        "candidates": [{"content": {"role": "model", "parts": [{"text": "hi"}]}}],
        "usageMetadata": {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": output_tokens},
    })
}

pub fn gemini_stream() -> Stream {
    events(&candidate(1), &candidate(OUTPUT_TOKENS))
}

pub async fn gemini(request: Received) -> Response {
    let usage = json!({"total_input_tokens": INPUT_TOKENS, "total_output_tokens": OUTPUT_TOKENS});
    Json(match request.uri.path().rsplit(['/', ':']).next().unwrap() {
        "streamGenerateContent" => return gemini_stream().reply(),
        "models" => json!({"models": [{"name": "models/m1"}, {"name": "models/m2"}]}),
        "interactions" => json!({"id": "i1", "status": "completed", "steps": [], "usage": usage}),
        _ => candidate(OUTPUT_TOKENS),
    })
    .into_response()
}

fn bedrock_usage() -> Value {
    json!({"inputTokens": INPUT_TOKENS, "outputTokens": OUTPUT_TOKENS})
}

pub fn bedrock_stream() -> Stream {
    let frame = |name, payload: Value| {
        let headers = [(":message-type", "event"), (":event-type", name)];
        aws_frame(&headers, payload.to_string().as_bytes()).into()
    };
    Stream {
        media: "application/vnd.amazon.eventstream",
        first: frame("contentBlockDelta", json!({"delta": {"text": "hi"}})),
        last: frame("metadata", json!({"usage": bedrock_usage()})),
    }
}

pub async fn bedrock(request: Received) -> Response {
    let counts = [
        ("x-amzn-bedrock-input-token-count", INPUT_TOKENS),
        ("x-amzn-bedrock-output-token-count", OUTPUT_TOKENS),
    ];
    let output = json!({"message": {"role": "assistant", "content": [{"text": "hi"}]}});
    match request.uri.path().rsplit('/').next().unwrap() {
        "converse-stream" => bedrock_stream().reply(),
        "invoke" => (counts, Json(json!({"generation": "hi"}))).into_response(),
        _ => Json(json!({"output": output, "usage": bedrock_usage()})).into_response(),
    }
}

fn ollama_line(done: bool) -> Value {
    let mut line = json!({"message": {"role": "assistant", "content": "hi"}, "done": done});
    if done {
        line["prompt_eval_count"] = INPUT_TOKENS.into();
        line["eval_count"] = OUTPUT_TOKENS.into();
    }
    line
}

pub fn ollama_stream() -> Stream {
    let line = |done| format!("{}\n", ollama_line(done)).into();
    Stream { media: "application/x-ndjson", first: line(false), last: line(true) }
}

pub async fn ollama(request: Received) -> Response {
    Json(match request.uri.path() {
        "/api/tags" => json!({"models": [{"model": "m1:latest"}, {"model": "m2:latest"}]}),
        _ if request.json()["stream"] == true => return ollama_stream().reply(),
        _ => ollama_line(true),
    })
    .into_response()
}
