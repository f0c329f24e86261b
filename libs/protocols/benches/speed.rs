//! Times the reading of requests and the metering of replies: `cargo bench --bench speed`.

use std::{hint::black_box, time::Instant};

use http::{HeaderMap, HeaderValue, Method, header::CONTENT_TYPE};
use remit_policy::upstream::Protocol;
use remit_protocols::{Dialect, Meter, Request, aws_frame, head, read};
use serde_json::{Value, json};

const PROSE: &str = "The customer wrote back about invoice 4471, and asked whether the late fee \
    could be waived.\nShe said \"it was paid on time\", and attached a receipt from the café. ";
const CODE: &str = "\tif path == \"C:\\\\tmp\" {\n\t\tlog(\"ok\")\n\t}\n";
const JAPANESE: &str = "請求書の支払いについて、お客様から問い合わせがありました。\n";

/// Prints the median time of a call, in microseconds.
fn time<T>(name: &str, bytes: usize, mut call: impl FnMut() -> T) {
    let calls = (1 << 19) / bytes + 1;
    let mut batch = || {
        let start = Instant::now();
        (0..calls).for_each(|_| drop(black_box(call())));
        start.elapsed().as_secs_f64() * 1e6 / calls as f64
    };
    let mut times: Vec<_> = (0..101).map(|_| batch()).collect();
    times.sort_by(f64::total_cmp);
    println!("{name:<34}{bytes:>9} B{:>9.2} µs", times[50]);
}

fn typed(media: &'static str) -> HeaderMap {
    HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(media))])
}

/// About `bytes` of `text`, in messages of uneven length.
fn turns(text: &str, count: usize, bytes: usize, turn: fn(&str, String) -> Value) -> Vec<Value> {
    let written = Value::from(text).to_string().len();
    let one = |index: usize| {
        let chars = text.chars().count() * (bytes / count) * (5 + index * 7 % 11) / 10 / written;
        let role = ["user", "assistant"][index % 2];
        turn(role, text.chars().cycle().skip(index).take(chars).collect())
    };
    (0..count).map(one).collect()
}

fn time_read(name: &str, protocol: Protocol, path: &str, body: &str) {
    let (headers, body) = (&typed("application/json"), body.as_bytes());
    let request = Request { method: &Method::POST, path, query: None, headers, body };
    time(name, body.len(), || read(protocol, request).expect("a valid request"));
}

fn requests() {
    let plain = |role: &str, text| json!({"role": role, "content": text});
    let chat =
        |messages| json!({"model": "gpt-4o", "max_tokens": 64, "messages": messages}).to_string();
    let openai =
        |name, body: String| time_read(name, Protocol::OpenAi, "/v1/chat/completions", &body);
    let ascii = |c: char| if c.is_ascii() { c.to_string() } else { format!("\\u{:04x}", c as u32) };
    openai("openai, 3 messages", chat(turns(PROSE, 3, 900, plain)));
    openai("openai, 40 messages", chat(turns(PROSE, 40, 47_000, plain)));
    openai("openai, 200 messages", chat(turns(PROSE, 200, 42_000, plain)));
    openai("openai, 40 of code", chat(turns(CODE, 40, 47_000, plain)));
    openai("openai, 40 in Japanese", chat(turns(JAPANESE, 40, 47_000, plain)));
    let japanese = chat(turns(JAPANESE, 40, 24_000, plain));
    openai("openai, 40 in \\u escapes", japanese.chars().map(ascii).collect());
    openai("openai, base64", chat(turns("iVBORw0KGgo+/AAA", 1, 2 << 20, plain)));
    let field = |index| {
        (format!("field_{index}"), json!({"type": "string", "description": "What it holds."}))
    };
    let schema = json!({"type": "object", "properties": Value::from_iter((0..6).map(field))});
    let tool = json!({"type": "function", "function": {"name": "f", "description": PROSE, "parameters": schema}});
    openai("openai, 20 functions", json!({"model": "m", "tools": vec![tool; 20]}).to_string());

    let blocks =
        |role: &str, text| json!({"role": role, "content": [{"type": "text", "text": text}]});
    let body = chat(turns(PROSE, 40, 46_000, blocks));
    time_read("anthropic, 40 messages", Protocol::Anthropic, "/v1/messages", &body);
    time_read("bedrock, 40 messages", Protocol::Bedrock, "/model/m/invoke", &body);
    let parts = |role: &str, text| json!({"role": role.replace("assistant", "model"), "parts": [{"text": text}]});
    let body = json!({"contents": turns(PROSE, 40, 46_500, parts)}).to_string();
    time_read("gemini, 40 messages", Protocol::Gemini, "/v1beta/models/m:generateContent", &body);
    time_read("http tool", Protocol::Http, "/refunds", &chat(turns(PROSE, 3, 900, plain)));
}

fn heads() {
    let mut headers = typed("application/json");
    for name in
        ["authorization", "host", "accept", "user-agent", "x-stainless-lang", "x-stainless-os"]
    {
        headers.insert(name, HeaderValue::from_static("Bearer 0123456789abcdef0123456789abcdef"));
    }
    let path = "/v1/chat/completions";
    let request =
        Request { method: &Method::POST, path, query: None, headers: &headers, body: b"" };
    time("head: key, screen", 512, || (head::key(&headers, None), head::screen(&request)));
    time("head: clone, strip", 512, || head::strip(&mut headers.clone()));
}

fn replies() {
    let meter = |name, dialect, media, chunks: Vec<Vec<u8>>| {
        let headers = typed(media);
        time(name, chunks.iter().map(Vec::len).sum(), || {
            let mut meter = Meter::new(dialect, &headers, 0);
            chunks.iter().for_each(|chunk| meter.feed(chunk));
            assert!(!meter.finish().estimated);
        });
    };
    let stream = |each: Value, last: Value, frame: fn(Value) -> Vec<u8>| {
        std::iter::repeat_n(each, 99).chain([last]).map(frame).collect()
    };
    let event = |data| format!("data: {data}\n\n").into_bytes();
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18});
    let reply = |usage: &Value, text| {
        json!({"id": "chatcmpl-0123456789abcdef", "object": "chat.completion", "created": 1, "usage": usage,
            "model": "gpt-4o", "choices": [{"index": 0, "finish_reason": null, "delta": {"content": text}}]})
    };
    let plain = vec![reply(&usage, PROSE).to_string().into_bytes()];
    meter("meter: openai, plain", Dialect::OpenAi, "application/json", plain);
    let chunks = stream(reply(&Value::Null, "word"), reply(&usage, ""), event);
    meter("meter: openai, 100 events", Dialect::OpenAi, "text/event-stream", chunks);
    let gemini = json!({"candidates": [{"content": {"role": "model", "parts": [{"text": "word"}]}}],
        "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 9, "totalTokenCount": 18}});
    meter(
        "meter: gemini, 100 events",
        Dialect::Gemini,
        "text/event-stream",
        stream(gemini.clone(), gemini, event),
    );
    let frame = |data: Value| aws_frame(&[(":message-type", "event")], data.to_string().as_bytes());
    let chunks = stream(json!({"delta": {"text": PROSE}}), json!({"usage": usage}), frame);
    meter(
        "meter: bedrock, 100 frames",
        Dialect::Bedrock,
        "application/vnd.amazon.eventstream",
        chunks,
    );
    let vectors = json!({"data": vec![vec![-0.012345678; 1536]; 16], "usage": usage});
    meter(
        "meter: embeddings",
        Dialect::OpenAi,
        "application/json",
        vec![vectors.to_string().into_bytes()],
    );
}

fn main() {
    requests();
    heads();
    replies();
}
