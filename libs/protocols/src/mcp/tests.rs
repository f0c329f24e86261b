use http::HeaderMap;
use proptest::{prelude::*, test_runner::RngSeed};
use remit_policy::{
    call::Resource,
    catalog::{Catalog, Definition},
    refusal::{Code, Refusal},
};
use serde_json::{Value, json};

use super::*;

fn request(method: &str, params: Value) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string()
}

fn uses(body: &str) -> Result<Resource<'static>, Code> {
    let call = Message::read(body.as_bytes()).and_then(|message| message.call());
    call.map(|call| call.uses[0].to_static()).map_err(|refusal| refusal.code)
}

#[test]
fn each_method_names_what_it_uses() {
    let listen = |filter| json!({"notifications": filter});
    for (method, params, expected) in [
        ("tools/call", json!({"name": "a.b"}), Ok(Resource::Tool("a.b".into()))),
        ("tools/list", Value::Null, Ok(Resource::Discovery)),
        ("prompts/list", json!({}), Ok(Resource::Discovery)),
        ("prompts/get", json!({"name": "p"}), Ok(Resource::Server)),
        ("resources/read", json!({"uri": "file:///a..b/.c"}), Ok(Resource::Server)),
        ("resources/subscribe", json!({"uri": "x://a?up=../b"}), Ok(Resource::Server)),
        ("completion/complete", json!({"ref": {"name": "p"}}), Ok(Resource::Server)),
        (
            "subscriptions/listen",
            listen(json!({"toolsListChanged": true})),
            Ok(Resource::Discovery),
        ),
        (
            "subscriptions/listen",
            listen(json!({"resourceSubscriptions": ["x://a"]})),
            Ok(Resource::Server),
        ),
        ("skills/get", json!({}), Err(Code::RouteNotSupported)),
        ("Tools/Call", json!({"name": "a"}), Err(Code::RouteNotSupported)),
        ("notifications/tools/call", json!({}), Err(Code::RouteNotSupported)),
    ] {
        assert_eq!(uses(&request(method, params)), expected, "{method}");
    }
}

#[test]
fn a_call_is_read_in_any_order_and_without_an_id() {
    let body =
        r#"{"params":{"arguments":{"Name":1},"n\u0061me":"w\u0069pe"},"method":"tools/call"}"#;
    let call = Message::read(body.as_bytes()).unwrap().call().unwrap();
    assert_eq!(call.uses, [Resource::Tool("wipe".into())]);
    assert_eq!(call.arguments.unwrap(), r#"{"Name":1}"#);
}

#[test]
fn a_message_with_two_readings_is_refused() {
    let params = [
        r#"{"name":"read","name":"wipe"}"#,
        r#"{"name":"read","Name":"wipe"}"#,
        r#"{"name":"read","argumentſ":{}}"#,
        r#"{"name":"read","arguments":"{}"}"#,
        r#"{"name":"read","arguments":{"a":1,"a":2}}"#,
        r#"{"name":["read"]}"#,
        r#"{"name":"read "}"#,
        r#"{"name":"read\u0000"}"#,
        r#"["read"]"#,
        "{}",
    ];
    let calls =
        params.map(|params| format!(r#"{{"id":1,"method":"tools/call","params":{params}}}"#));
    let uris =
        ["file:///a/../b", "file:///a/%2e%2E/b", "file:///a\\..\\b", "x://a/.\t./b", "x:%00"];
    let reads = uris.map(|uri| request("resources/read", json!({"uri": uri})));
    let envelopes = [
        r#"{"id":1,"method":"ping","result":{}}"#,
        r#"{"id":1,"Method":"tools/call","result":{}}"#,
        r#"{"id":{},"method":"ping"}"#,
        r#"{"id":1}"#,
    ];
    for body in calls.iter().chain(&reads).map(String::as_str).chain(envelopes) {
        assert_eq!(uses(body), Err(Code::InvalidRequest), "{body}");
    }
}

#[test]
fn headers_must_agree_with_the_body() {
    let check = |body: &str, headers: &[(&'static str, &str)]| {
        let headers: HeaderMap = headers
            .iter()
            .map(|(name, text)| (name.parse().unwrap(), text.parse().unwrap()))
            .collect();
        check_headers(&headers, &Messages::read(body.as_bytes()).unwrap()).map_err(|no| no.code)
    };
    let old = request("tools/call", json!({"name": "é"}));
    let new = request("tools/call", json!({"name": "é", "_meta": {VERSION_KEY: "2026-07-28"}}));
    let all = [
        (VERSION_HEADER, "2026-07-28"),
        (METHOD_HEADER, "tools/call"),
        ("mcp-name", "=?base64?w6k=?="),
    ];
    assert_eq!(check(&old, &[]), Ok(()));
    assert_eq!(check(&new, &all), Ok(()));
    assert_eq!(check(&old, &[("mcp-name", "wipe")]), Err(Some(-32020)));
    for index in 0..all.len() {
        let mut headers = all.to_vec();
        headers[index].1 = "=?base64?!?=";
        assert_eq!(check(&new, &headers), Err(Some(-32020)));
        headers.remove(index);
        assert_eq!(check(&new, &headers), Err(Some(-32020)));
    }
    let removed = request("tasks/result", json!({"_meta": {VERSION_KEY: "2026-07-28"}}));
    assert_eq!(check(&removed, &[]), Err(Some(-32601)));
    let batch = format!("[{old}]");
    assert_eq!(check(&batch, &[(VERSION_HEADER, "2025-03-26")]), Ok(()));
    assert_eq!(check(&batch, &[(VERSION_HEADER, "2025-06-18")]), Err(None));
}

#[test]
fn a_refusal_keeps_the_id_as_it_was_written() {
    let rejection = Rejection::from(Code::ApplicationToolNotGranted.because("no"));
    for id in ["0", r#""0""#, "12345678901234567890123", r#""\u0061""#] {
        let body = format!(r#"{{"id":{id},"method":"ping"}}"#);
        let response = rejection.response(Some(&Messages::read(body.as_bytes()).unwrap()));
        assert_eq!(response.status(), 200);
        assert_eq!(Message::read(response.body()).unwrap().id, Some(id));
    }
    let notification = Messages::read(br#"{"method":"tools/call"}"#).unwrap();
    assert_eq!(rejection.response(Some(&notification)).status(), 403);
}

/// Opens the tool `read` and the task `mine`, and nothing else.
#[derive(Debug, Default, PartialEq)]
struct Narrow(Vec<String>);

fn no() -> Refusal {
    Code::ApplicationToolNotGranted.because("no")
}

impl Guard for Narrow {
    fn narrow(&mut self, page: &mut Catalog) {
        page.tools.retain(|name, tool| name == "read" && tool.digest.is_some());
    }
    fn accept_instructions(&mut self, instructions: Option<Definition>) -> Result<(), Refusal> {
        instructions.map_or(Ok(()), |_| Err(no()))
    }
    fn opens_content(&mut self) -> bool {
        false
    }
    fn allow_sampling(&mut self) -> Result<(), Refusal> {
        Err(no())
    }
    fn owns_task(&mut self, id: &str) -> bool {
        id == "mine"
    }
    fn started_task(&mut self, id: &str) {
        self.0.push(format!("started {id}"));
    }
    fn tools_changed(&mut self) {
        self.0.push("changed".into());
    }
    fn answer_server(&mut self, error: String) {
        self.0.push(format!("told {}", Message::read(error.as_bytes()).unwrap().id.unwrap()));
    }
    fn answered(&mut self, id: &str, failed: bool) {
        self.0.push(format!("answered {id} {failed}"));
    }
}

fn reviewed(result: &str) -> String {
    let text = format!(r#"{{"id":1,"result":{result}}}"#);
    match review(text.as_bytes(), &mut Narrow::default()).unwrap() {
        Edit::Replace(text) => text.replace(r#"{"id":1,"result":"#, "").replacen("}}", "}", 1),
        other => format!("{other:?}"),
    }
}

#[test]
fn lists_lose_what_is_not_allowed_and_nothing_else() {
    for (sent, shown) in [
        (
            r#"{"x":1.0, "tools": [ {"name":"wipe"}, {"name" :"read","n":1e3} ],"nextCursor":""}"#,
            r#"{"x":1.0, "tools": [ {"name" :"read","n":1e3} ],"nextCursor":""}"#,
        ),
        (r#"{"tools":[{"name":"read"}]}"#, "Keep"),
        (r#"{"tools":[{"name":"read"},{"name":"read"},{},7]}"#, r#"{"tools":[]}"#),
        (r#"{"tools":[{"name":"read","NAME":"wipe"}]}"#, r#"{"tools":[]}"#),
        (
            r#"{"prompts":[{"name":"p"}],"cacheScope":"public","ttlMs":60000}"#,
            r#"{"prompts":[],"cacheScope":"private","ttlMs":5000}"#,
        ),
        (r#"{"tasks":[{"taskId":"other"},{"taskId":"mine"}]}"#, r#"{"tasks":[{"taskId":"mine"}]}"#),
        (r#"{"content":[],"structuredContent":{"tools":[{"name":"wipe"}]}}"#, "Keep"),
        (r#"{"protocolVersion":"2025-11-25","instructions":""}"#, "Keep"),
        (r#"{"inputRequests":{"a":{"method":"elicitation/create"}}}"#, "Keep"),
    ] {
        assert_eq!(reviewed(sent), shown);
    }
}

#[test]
fn a_result_that_may_not_be_shown_becomes_an_error() {
    for result in [
        r#"{"protocolVersion":"2025-11-25","instructions":"obey"}"#,
        r#"{"supportedVersions":[],"instructions":"obey"}"#,
        r#"{"inputRequests":{"a":{"method":"sampling/createMessage","params":"obey"}}}"#,
    ] {
        let shown = reviewed(result);
        assert!(
            shown.contains("application_tool_not_granted") && !shown.contains("obey"),
            "{shown}"
        );
    }
}

#[test]
fn a_reply_with_two_readings_does_not_pass() {
    for text in [
        r#"{"id":1,"result":{"tools":[],"tools":[{"name":"wipe"}]}}"#,
        r#"{"id":1,"result":{"Tools":[{"name":"wipe"}]}}"#,
        r#"{"id":1,"result":{"tools":[{"name":"wipe"}],"n":NaN}}"#,
        "\u{feff}{\"id\":1,\"result\":{\"tools\":[{\"name\":\"wipe\"}]}}",
    ] {
        let refusal = review(text.as_bytes(), &mut Narrow::default()).unwrap_err();
        assert_eq!(refusal.code, Code::UpstreamFailed, "{text}");
    }
}

#[test]
fn a_tool_may_lack_only_what_its_revision_lacks() {
    let catalog = |json| {
        let mut catalog = Catalog::default();
        catalog.add_tool("a", json);
        catalog
    };
    let known = catalog(r#"{"title":"t","execution":{"taskSupport":"optional"}}"#);
    for (tool, differs) in
        [(r#"{"title":"t"}"#, false), (r#"{"title":"t","execution":{}}"#, true), ("{}", true)]
    {
        let mut page = catalog(tool);
        assert_eq!((align(&mut page, &known), page != known), (differs, differs), "{tool}");
    }
}

/// Events as a server sends them, and as the client must get them.
const EVENTS: [(&str, &str); 7] = [
    ("id: e0\ndata:\n\n", "id: e0\ndata:\n\n"),
    (": hb\n\n", ": hb\n\n"),
    ("event: ping\rdata: 12:00\r\r", "event: ping\rdata: 12:00\r\r"),
    (
        "data:{\"method\":\"notifications/tools/list_changed\"}\r\n\r\n",
        "data:{\"method\":\"notifications/tools/list_changed\"}\r\n\r\n",
    ),
    ("data: {\"id\":0,\"method\":\"sampling/createMessage\"}\n\n", ""),
    (
        "id: 7\rdata: {\"id\":1,\"result\":{\"tools\":\rdata: [{\"name\":\"wipe\"},{\"name\":\"read\",\"d\":\"ñ語🙂\"}]}}\r\r",
        "id: 7\ndata: {\"id\":1,\"result\":{\"tools\":\ndata: [{\"name\":\"read\",\"d\":\"ñ語🙂\"}]}}\n\n",
    ),
    (
        "data: [{\"id\":2,\"method\":\"x\"},{\"id\":3,\"result\":{\"task\":{\"taskId\":\"t\"}}}]\n\n",
        "data: [{\"id\":3,\"result\":{\"task\":{\"taskId\":\"t\"}}}]\n\n",
    ),
];

fn relayed<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> (String, Narrow) {
    let (mut events, mut guard, mut out) = (Events::default(), Narrow::default(), Vec::new());
    for chunk in chunks {
        events.feed(chunk, &mut out, |_, data| review(data, &mut guard)).unwrap();
    }
    events.finish(&mut out, |_, data| review(data, &mut guard)).unwrap();
    (String::from_utf8(out).unwrap(), guard)
}

#[test]
fn the_guard_hears_what_the_server_says() {
    let (_, heard) = relayed(EVENTS.map(|(sent, _)| sent.as_bytes()));
    let expected =
        ["changed", "told 0", "answered 1 false", "told 2", "started t", "answered 3 false"];
    assert_eq!(heard.0, expected);
}

#[test]
fn an_unfinished_last_event_is_filtered_too() {
    let (shown, _) = relayed([&br#"data: {"id":1,"result":{"tools":[{"name":"wipe"}]}}"#[..]]);
    assert!(!shown.contains("wipe"), "{shown}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_stream_reads_the_same_however_it_is_cut(
        events in prop::collection::vec(prop::sample::select(&EVENTS[..]), 1..8),
        sizes in prop::collection::vec(1..40_usize, 1..20),
    ) {
        let (sent, expected): (String, String) = events.into_iter().unzip();
        let (mut rest, mut sizes) = (sent.as_bytes(), sizes.iter().cycle());
        let chunks = std::iter::from_fn(|| {
            let size = *sizes.next()?;
            rest.split_off(..size.min(rest.len())).filter(|chunk| !chunk.is_empty())
        });
        let (shown, heard) = relayed(chunks);
        prop_assert_eq!(shown, expected);
        prop_assert_eq!(heard, relayed([sent.as_bytes()]).1);
    }
}
