//! Every reader of requests. An input is `METHOD TARGET`, headers, a blank line and a body.
#![no_main]

use http::{HeaderMap, HeaderName, Method, Uri};
use remit_policy::{
    call::{Call, Resource},
    upstream::Protocol::{self, *},
};
use remit_protocols::{Reply, Request, a2a, head, json, mcp, read, refuse};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((method, target, mut headers, body)) = split(bytes) else { return };
    let (path, query) = (target.path(), target.query());
    let request = Request { method: &method, path, query, headers: &headers, body };
    let key = head::key(&headers, query).ok().flatten().unwrap_or_default();
    let stripped_query = head::strip_query(Gemini, query, &key);
    if head::screen(&request).is_ok() {
        for protocol in [OpenAi, Azure, Anthropic, Gemini, Bedrock, Ollama, Http] {
            model_or_tool(protocol, request);
        }
        agents(request);
    }
    head::strip(&mut headers);
    assert_eq!(head::key(&headers, stripped_query.as_deref()), Ok(None));
});

fn split(bytes: &[u8]) -> Option<(Method, Uri, HeaderMap, &[u8])> {
    let end = bytes.windows(2).position(|pair| pair == b"\n\n")?;
    let mut lines = str::from_utf8(&bytes[..end]).ok()?.lines();
    let (method, target) = lines.next()?.split_once(' ')?;
    let header = |line: &str| {
        let (name, value) = line.split_once(": ")?;
        Some((name.parse::<HeaderName>().ok()?, value.parse().ok()?))
    };
    let headers = lines.filter_map(header).collect();
    Some((method.parse().ok()?, target.parse().ok()?, headers, &bytes[end + 2..]))
}

fn model_or_tool(protocol: Protocol, request: Request) {
    let reading = match read(protocol, request) {
        Ok(reading) => reading,
        Err(refusal) => {
            let status = refuse(Some(protocol), request.path, &refusal).status();
            return assert!(status.is_client_error());
        }
    };
    well_formed(&reading.call);
    // The model that another parser finds is one that Remit checks.
    if let (OpenAi, Reply::Metered(_), Ok(body)) =
        (protocol, reading.reply, serde_json::from_slice::<Value>(request.body))
        && !request.path.contains("batches")
        && let Resource::Model(checked) = &reading.call.uses[0]
    {
        assert_eq!(body["model"], **checked);
    }
}

fn agents(request: Request) {
    if let Ok(messages) = mcp::Messages::read(request.body) {
        let _ = mcp::check_headers(request.headers, &messages);
        for message in messages.all() {
            let _ = (message.call().inspect(well_formed), message.tasks());
        }
    }
    let interface = |is_rest| a2a::Interface { path: "/".into(), is_rest, ..Default::default() };
    match a2a::Ask::read(&request, &[interface(false), interface(true)]) {
        (_, Ok(ask)) => well_formed(&ask.call()),
        (wire, Err(refusal)) => json::scan(wire.refuse(&refusal).body(), |_| Ok(())).unwrap(),
    }
}

fn well_formed(call: &Call) {
    assert!(!call.uses.is_empty());
    for text in call.functions.iter().copied().chain(call.arguments.as_deref()) {
        json::scan_str(text, |_| Ok(())).unwrap();
    }
}
