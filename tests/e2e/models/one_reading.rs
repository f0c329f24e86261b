//! What an upstream could read differently from the sidecar is never forwarded.

use remit_tests::mock::{Mock, raw_call};
use serde_json::json;

use super::Setup;

const LINE: &str = "POST /up/v1/chat/completions";
const BODY: &[u8] = br#"{"model":"m1"}"#;

/// The status of the reply. The request is written by hand, since clients tidy what they send.
async fn status(setup: &Setup, line: &str, headers: &str, body: &[u8]) -> u16 {
    let address = setup.sidecar.url.trim_start_matches("http://");
    let head = format!(
        "{line} HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {}\r\ncontent-length: {}\r\n{headers}\r\n",
        setup.app.key,
        body.len()
    );
    raw_call(address, [head.as_bytes(), body].concat()).await[9..12].parse().unwrap()
}

#[tokio::test]
async fn an_ambiguous_body_is_refused() {
    let mock = Mock::model().await;
    let setup = Setup::start("openai", &mock.url).await;
    let deep = format!(r#"{{"model":"m1","x":{}{}}}"#, "[".repeat(128), "]".repeat(128));
    let utf16: Vec<_> = BODY.iter().flat_map(|byte| [*byte, 0]).collect();
    let late = format!(r#"{{"model":"m1","x":"{}","model":"m2"}}"#, "a".repeat(3 << 20));

    for body in [
        r#"{"model":"m1","model":"m2"}"#,
        r#"{"model":"m1","\u006dodel":"m2"}"#,
        r#"{"model":"m1","Model":"m2"}"#,
        "{\"model\":\"m1\",\"tool\u{17f}\":[{\"type\":\"web_search\"}]}",
        r#"{"model":"m1\u0000"}"#,
        r#"{"model":"m1 "}"#,
        r#"{"model":"m1\ud800"}"#,
        r#"{"model":["m1"]}"#,
        r#"{"model":"m1","tools":{"0":{"type":"web_search"}}}"#,
        r#"{"model":"m1"}{"model":"m2"}"#,
        r#"{"model":"m1"/*,*/}"#,
        r#"{"model":"m1","temperature":NaN}"#,
        "\u{feff}{\"model\":\"m1\"}",
        &deep,
        &late,
    ] {
        assert_eq!(status(&setup, LINE, "", body.as_bytes()).await, 400, "{body:.80}");
    }
    assert_eq!(status(&setup, LINE, "", &utf16).await, 400);
    assert_eq!(status(&setup, "GET /up/v1/models", "", BODY).await, 400);
    let form = "content-type: multipart/form-data; boundary=b\r\n";
    let part =
        |model| format!("--b\r\nContent-Disposition: form-data; name=model\r\n\r\n{model}\r\n");
    let twice = part("m1") + &part("m2") + "--b--";
    assert_eq!(status(&setup, "POST /up/v1/images/edits", form, twice.as_bytes()).await, 400);

    assert_eq!(mock.count(), 0);
    assert_eq!(status(&setup, LINE, "", BODY).await, 200);
}

#[tokio::test]
#[rustfmt::skip]
async fn an_ambiguous_path_query_or_header_is_refused() {
    let mock = Mock::model().await;
    let manifest = json!({"models": ["m1"], "tools": ["up.POST /v1/files/*"]});
    let setup = Setup::with("openai", &mock.url, manifest).await;

    for rest in [
        "../batches", "%2e%2e/batches", "/batches", "..\\batches", "a;b", "a%2f..%2fb", "%252e",
        "a?model=m2", "a?$fields=id", "a?$alt=json", "a?$ct=x", "a?_method=DELETE", "a?$httpMethod=GET",
    ] {
        assert_eq!(status(&setup, &format!("POST /up/v1/files/{rest}"), "", BODY).await, 400, "{rest}");
    }
    for (header, expected) in [
        ("x-http-method-override: DELETE", 400),
        ("x-method-override: DELETE", 400),
        ("x-original-url: /v1/batches", 400),
        ("authorization: Bearer another", 400),
        ("x-api-key: another", 400),
        ("content-length: 2", 400),
        ("content-encoding: zstd", 415),
        ("content-type: application/json; charset=utf-16", 415),
        ("content-type: multipart/form-data; boundary=b", 415),
        ("connection: upgrade\r\nupgrade: websocket", 403),
    ] {
        assert_eq!(status(&setup, LINE, &format!("{header}\r\n"), BODY).await, expected, "{header}");
    }
    assert_eq!(mock.count(), 0);
}

#[tokio::test]
async fn framing_and_authority_are_the_sidecars_own() {
    let (mock, elsewhere) = (Mock::model().await, Mock::model().await);
    let setup = Setup::start("openai", &mock.url).await;

    let chunks = [b"e\r\n", BODY, b"\r\n0\r\n\r\n"].concat();
    let framed_twice = status(&setup, LINE, "transfer-encoding: chunked\r\n", &chunks).await;
    let absolute = format!("POST {}/up/v1/chat/completions", elsewhere.url);
    let misdirected = status(&setup, &absolute, "", BODY).await;

    // Either may be refused. What passes is framed afresh, and goes to the configured upstream.
    let passed = [framed_twice, misdirected].iter().filter(|status| **status == 200).count();
    assert_eq!((mock.count(), elsewhere.count()), (passed, 0));
    for got in mock.received() {
        assert_eq!((&*got.body, got.header("transfer-encoding")), (BODY, None));
        assert_eq!(got.header("host").unwrap(), mock.address.to_string());
    }
}
