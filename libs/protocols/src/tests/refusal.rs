use remit_policy::{
    refusal::{Code, Refusal},
    upstream::Protocol::*,
};
use serde_json::Value;

use crate::refuse;

#[test]
fn a_refusal_comes_in_the_format_of_the_api_that_was_called() {
    let refusal = Code::RuleDenied.because("No \"wire\".");
    for (protocol, path, message) in [
        (Some(OpenAi), "/v1/responses", "/error/message"),
        (Some(Ollama), "/v1/chat/completions", "/error/message"),
        (Some(Ollama), "/api/chat", "/error"),
        (Some(Bedrock), "/model/m/converse", "/message"),
        (Some(Mcp), "", "/error/message"),
        (None, "/model/m/invoke", "/message"),
        (None, "/api/tags", "/error"),
    ] {
        let reply = refuse(protocol, path, &refusal);
        assert_eq!(reply.headers()["x-remit-reason"], "rule_denied");
        let body: Value = serde_json::from_slice(reply.body()).unwrap();
        assert!(
            body.pointer(message).unwrap().as_str().unwrap().ends_with("No \"wire\"."),
            "{body}"
        );
    }
    let body = |path| serde_json::from_slice::<Value>(refuse(None, path, &refusal).body()).unwrap();
    assert_eq!(body("/v1/messages")["type"], "error");
    assert_eq!(body("/v1beta/models/m:generateContent")["error"]["status"], "PERMISSION_DENIED");
}

#[test]
fn a_final_refusal_is_not_retried() {
    let limit = |seconds| Refusal { retry_after: Some(seconds), ..Code::LimitExceeded.because("") };
    let drift = || Code::ReleaseToolkitDrifted.because("");
    for (protocol, path, refusal, status, is_final) in [
        (OpenAi, "/v1/responses", drift(), 409, true),
        (Gemini, "/v1beta/models/m:generateContent", drift(), 409, true),
        (Gemini, "/v1beta/interactions", drift(), 403, true),
        (OpenAi, "/v1/responses", limit(3600), 429, true),
        (Bedrock, "/model/m/converse", limit(3600), 403, true),
        (Bedrock, "/model/m/converse", limit(5), 429, false),
        (OpenAi, "/v1/responses", Code::Overloaded.because(""), 503, false),
    ] {
        let reply = refuse(Some(protocol), path, &refusal);
        let headers = reply.headers();
        assert_eq!(
            (reply.status().as_u16(), headers.contains_key("x-should-retry")),
            (status, is_final)
        );
        assert_eq!(headers.contains_key("retry-after"), refusal.retry_after.is_some());
    }
}
