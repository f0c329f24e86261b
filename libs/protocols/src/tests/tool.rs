use remit_policy::upstream::Protocol::Http;

use super::{named, reading};

#[test]
fn a_tool_is_named_by_method_and_decoded_path() {
    assert_eq!(named(Http, "DELETE /%61ccounts/7?x=1", &[], ""), "route DELETE /accounts/7");
    assert_eq!(named(Http, "GET ", &[], ""), "route GET /");
    assert_eq!(named(Http, "GET /a", &[], "{}"), "invalid_request");
}

#[test]
#[rustfmt::skip]
fn arguments_join_the_body_and_the_query_when_they_have_one_reading() {
    let (json, form) = ("application/json", "application/x-www-form-urlencoded");
    for (query, media, body, expected) in [
        ("", json, "", "{}"),
        ("", json, " {\"n\": 1.50} ", "{\"n\": 1.50}"),
        ("?to=a+%22b", "application/merge-patch+json", "{\"n\":1}", "{\"to\":\"a \\\"b\",\"n\":1}"),
        ("?to=a", json, "{ }", "{\"to\":\"a\" }"),
        ("?to=a", form, "n=1", "{\"to\":\"a\",\"n\":\"1\"}"),
        ("?n=1", json, "{\"n\":2}", "invalid_request"),
        ("", json, "{\"n\":1,\"n\":2}", "invalid_request"),
        ("", json, "{", "invalid_request"),
        ("", form, "_method=DELETE", "invalid_request"),
        ("", json, "{\"_method\":\"DELETE\"}", "invalid_request"),
        ("?n=1&n=2", json, "", "unreadable"),
        ("?n[]=1", json, "", "unreadable"),
        ("?a=1;n=2", json, "", "unreadable"),
        ("", form, &"a&".repeat(10_001), "invalid_request"),
        ("", json, "{\"n\":1,\"N\":2}", "unreadable"),
        ("", json, "[1]", "unreadable"),
        ("", form, "{\"n\":1}", "unreadable"),
        ("", "text/plain", "{\"n\":1}", "unreadable"),
    ] {
        let arguments = reading(Http, &format!("POST /pay{query}"), &[("content-type", media)], body, |read| {
            read.call.arguments.map_or("unreadable".into(), String::from)
        });
        assert_eq!(arguments.unwrap_or_else(|refusal| refusal.code.to_string()), expected, "{query} {body}");
    }
}
