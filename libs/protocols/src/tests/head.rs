use remit_policy::upstream::Protocol::{Gemini, Http, OpenAi};

use super::{headers, named};
use crate::head::{key, strip, strip_query};

#[test]
fn a_key_is_taken_from_any_carrier_but_two_keys_are_refused() {
    let found = |pairs: &[(&str, &str)], query| {
        key(&headers(pairs), query).map(|key| key.map(String::from))
    };
    let signed =
        "AWS4-HMAC-SHA256 Credential=k/20260101/us-east-1/bedrock/aws4_request, Signature=1";
    for pairs in [
        &[("authorization", "Bearer k")][..],
        &[("authorization", "bearer  k")],
        &[("authorization", signed)],
        &[("x-api-key", "k")],
        &[("x-goog-api-key", "k"), ("authorization", "Bearer ")],
        &[("api-key", "k"), ("authorization", "Bearer k")],
    ] {
        assert_eq!(found(pairs, None), Ok(Some("k".into())), "{pairs:?}");
    }
    assert_eq!(found(&[], Some("a=1&key=%6b")), Ok(Some("k".into())));
    assert_eq!(found(&[("authorization", "Basic azpr")], None), Ok(None));
    assert!(found(&[("api-key", "k"), ("x-api-key", "other")], None).is_err());
    assert!(found(&[], Some("key=k&key=other")).is_err());
    let header = &[("x-goog-api-key", "k")];
    assert_eq!(named(Gemini, "GET /v1beta/models?key=other", header, ""), "invalid_request");
    assert_eq!(named(Http, "GET /values?key=other", header, ""), "route GET /values");
}

#[test]
#[rustfmt::skip]
fn a_path_with_two_readings_is_refused() {
    for path in [
        "/a/../b", "/a/./b", "/a/..", "/%2e%2E/b", "/a%2ejson", "//a", "/a//b", "/a\\b", "/a%5Cb",
        "/a;b", "/a%3bb", "/a%2fb", "/a%252fb", "/a%", "/a%00", "/a%0d%0a", "/a%c0%af", "/a%3Fb",
        "/a%23b", "/a/..%20/b", "/models/a%2F..%2Fb", "/model/%2Fa/invoke",
    ] {
        for protocol in [OpenAi, Http] {
            assert_eq!(named(protocol, &format!("GET {path}"), &[], ""), "invalid_request", "{path}");
        }
    }
    assert_eq!(named(OpenAi, "GET /v1/models/a%2Fb", &[], ""), "model a/b");
    assert_eq!(named(Http, "GET /models/a%2Fb", &[], ""), "invalid_request");
    assert_eq!(named(Http, "GET /a%20b/.well-known/", &[], ""), "route GET /a b/.well-known/");
}

#[test]
#[rustfmt::skip]
fn overrides_and_ambiguous_headers_are_refused() {
    for query in ["_method=PUT", "%24httpMethod=PUT", "$fields=a", "$alt=json", "$ct=a", "model=m2", "Model=m2", "fields=a", "alt=proto", "access_token=t"] {
        let line = format!("GET /v1/models?{query}");
        assert_eq!(named(OpenAi, &line, &[], ""), "invalid_request", "{query}");
    }
    assert_eq!(named(Http, "GET /cars?model=t&$filter=a", &[], ""), "route GET /cars");
    assert_eq!(named(Http, "TRACE /", &[], ""), "route_not_supported");
    for (pairs, outcome) in [
        (&[("x-http-method-override", "PUT")][..], "invalid_request"),
        (&[("x_http_method_override", "PUT")], "invalid_request"),
        (&[("x-original-url", "/admin")], "invalid_request"),
        (&[("api-key", "k"), ("api-key", "k")], "invalid_request"),
        (&[("mcp-name", "a"), ("mcp-name", "b")], "invalid_request"),
        (&[("content_type", "multipart/form-data")], "invalid_request"),
        (&[("content-length", "0"), ("transfer-encoding", "chunked")], "invalid_request"),
        (&[("connection", "close, Content-Type")], "invalid_request"),
        (&[("content-encoding", "zstd")], "unsupported_media_type"),
        (&[("transfer-encoding", "gzip, chunked")], "invalid_request"),
        (&[("content-type", "application/json; Charset=UTF-16")], "unsupported_media_type"),
        (&[("upgrade", "websocket")], "route_not_supported"),
        (&[("upgrade", "h2c"), ("connection", "Upgrade, HTTP2-Settings")], "discovery"),
        (&[("content-type", "application/json;charset=\"UTF-8\"")], "discovery"),
        (&[("anthropic-beta", "a"), ("anthropic-beta", "b")], "discovery"),
    ] {
        assert_eq!(named(OpenAi, "GET /v1/models", pairs, ""), outcome, "{pairs:?}");
    }
}

#[test]
#[rustfmt::skip]
fn nothing_of_the_callers_identity_or_connection_goes_upstream() {
    let doomed = [
        "authorization", "x-api-key", "x_api_key", "cookie", "openai-project", "x-goog-user-project",
        "anthropic-workspace-id", "x-amz-security-token", "expect", "host", "te", "x-remit-run",
        "x-private", "accept-encoding",
    ];
    let kept = [("b", "1"), ("b", "2"), ("traceparent", "t")];
    let mut sent = headers(&[&doomed.map(|name| (name, "x"))[..], &kept, &[("connection", "X-Private")]].concat());
    strip(&mut sent);
    assert_eq!(sent, headers(&[&kept[..], &[("accept-encoding", "identity")]].concat()));

    let query = Some("a=%2F&key=k&t=1&t=2&%6bey=other&empty=");
    assert_eq!(strip_query(Gemini, query, "k").unwrap(), "a=%2F&t=1&t=2&empty=");
    assert_eq!(strip_query(Http, query, "k").unwrap(), "a=%2F&t=1&t=2&%6bey=other&empty=");
    assert_eq!(strip_query(Gemini, Some("key=k"), "k"), None);
}
