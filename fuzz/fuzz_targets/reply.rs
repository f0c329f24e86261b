//! Every reader of replies. An input's first byte sets the size of the chunks that the rest is cut into.
#![no_main]

use http::{HeaderMap, HeaderValue, Method, header::CONTENT_TYPE};
use remit_policy::{
    catalog::{Catalog, Definition},
    refusal::{Code, Refusal},
    upstream::Protocol,
};
use remit_protocols::{
    Dialect, Meter, Reply, Request, a2a, chat, filter_models, json,
    mcp::{self, Edit},
    read, sse,
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [size, body @ ..] = bytes else { return };
    let (cut, whole) = (usize::from(*size % 32) + 1, body.len().max(1));
    for (dialect, media) in [
        (Dialect::OpenAi, "application/json"),
        (Dialect::Anthropic, "text/event-stream"),
        (Dialect::Gemini, "text/event-stream"),
        (Dialect::Ollama, "application/x-ndjson"),
        (Dialect::Bedrock, "application/vnd.amazon.eventstream"),
    ] {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(media))]);
        let metered = |size| {
            let mut meter = Meter::new(dialect, &headers, 0);
            body.chunks(size).for_each(|chunk| meter.feed(chunk));
            (meter.finish(), meter.interruption(&no()).is_some())
        };
        assert_eq!(metered(cut), metered(whole));
    }
    assert_eq!(events(body, cut), events(body, whole));
    models(body);
    agents(body, cut);
});

fn no() -> Refusal {
    Code::ApplicationSuspended.because("no")
}

fn events(stream: &[u8], size: usize) -> Vec<Vec<u8>> {
    let (mut splitter, mut raw, mut all) = (sse::Splitter::new(usize::MAX), Vec::new(), Vec::new());
    for chunk in stream.chunks(size) {
        let each = |event: sse::Event| {
            raw.extend_from_slice(event.raw);
            all.extend(event.data().map(Into::into));
            Ok(())
        };
        splitter.feed(chunk, each).unwrap();
    }
    assert_eq!([&raw, splitter.pending()].concat(), stream);
    all
}

fn models(body: &[u8]) {
    let headers = &HeaderMap::new();
    let request =
        Request { method: &Method::GET, path: "/models", query: None, headers, body: b"" };
    let Reply::ModelList(list) = read(Protocol::Gemini, request).unwrap().reply else { panic!() };
    let filter = |body: &[u8]| filter_models(list, body, |call| call.uses[0].name() == Some("m1"));
    if let Ok(once) = filter(body) {
        assert_eq!(filter(&once).unwrap(), once);
        for protocol in [Protocol::OpenAi, Protocol::Anthropic, Protocol::Gemini] {
            let _ = chat::reply(protocol, body);
        }
    }
}

fn agents(body: &[u8], size: usize) {
    if let Ok(Edit::Replace(shown)) = mcp::review(body, &mut Strict) {
        json::scan_str(&shown, |_| Ok(())).unwrap();
    }
    let (mut events, mut out) = (mcp::Events::default(), Vec::new());
    let review = |_: Option<&[u8]>, data: &[u8]| mcp::review(data, &mut Strict);
    if body.chunks(size).all(|chunk| events.feed(chunk, &mut out, review).is_ok()) {
        let _ = events.finish(&mut out, review);
    }
    for operation in [a2a::Operation::Send, a2a::Operation::ListTasks, a2a::Operation::ExtendedCard]
    {
        for is_rest in [true, false] {
            if let Ok(Edit::Replace(shown)) = a2a::review(operation, is_rest, body, &mut Strict) {
                json::scan_str(&shown, |_| Ok(())).unwrap();
            }
        }
    }
    let base = "http://agent.test".parse().unwrap();
    if let Ok(card) = json::utf8(body).and_then(|text| a2a::Card::read(text, &base)) {
        json::scan_str(&card.published("http://sidecar/agent"), |_| Ok(())).unwrap();
    }
}

/// A caller that may use the tool `read` and the task `mine`.
struct Strict;

impl mcp::Guard for Strict {
    fn narrow(&mut self, page: &mut Catalog) {
        page.tools.retain(|name, _| name == "read");
    }
    fn accept_instructions(&mut self, instructions: Option<Definition>) -> json::Result {
        instructions.map_or(Ok(()), |_| Err(no()))
    }
    fn opens_content(&mut self) -> bool {
        false
    }
    fn allow_sampling(&mut self) -> json::Result {
        Err(no())
    }
    fn owns_task(&mut self, id: &str) -> bool {
        id == "mine"
    }
    fn started_task(&mut self, _: &str) {}
    fn tools_changed(&mut self) {}
    fn answer_server(&mut self, _: String) {}
    fn answered(&mut self, _: &str, _: bool) {}
}

impl a2a::Guard for Strict {
    fn owns_task(&mut self, id: &str) -> bool {
        id == "mine"
    }
    fn started_task(&mut self, _: &str) {}
    fn started_context(&mut self, _: &str) {}
    fn publish(&mut self, _: &str) -> json::Result<String> {
        Ok("{}".into())
    }
    fn failed(&mut self) {}
}
