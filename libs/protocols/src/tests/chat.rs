use remit_policy::{
    function::{Function, Signature},
    upstream::{Protocol::*, Upstream},
};
use serde_json::json;

use super::{JSON, reading};
use crate::chat::{Role, ToolCall, reply, request};

#[test]
#[rustfmt::skip]
fn a_gates_call_passes_the_checks_of_the_release_that_it_tests() {
    let function = json!({"name": "f", "description": "d", "parameters": {"type": "object"}});
    let functions = [Function::try_from(function).unwrap()];
    for (protocol, base, path) in [
        (OpenAi, "", "/v1/chat/completions"),
        (OpenAi, "/v1/", "/chat/completions"),
        (Anthropic, "", "/v1/messages"),
        (Azure, "", "/openai/deployments/m%3A1/chat/completions?api-version=2024-10-21"),
        (Azure, "/openai/v1", "/chat/completions"),
        (Gemini, "", "/v1beta/models/m%3A1:generateContent"),
        (Gemini, "/v1/projects/p/locations/l", "/publishers/google/models/m%3A1:generateContent"),
        (Bedrock, "", "/model/m%3A1/converse"),
        (Ollama, "", "/api/chat"),
    ] {
        let upstream: Upstream = serde_json::from_value(json!({
            "name": "u", "environment": "e", "protocol": protocol, "url": format!("http://u.test{base}"),
            "min_tier": "low", "sandbox": false,
        })).unwrap();
        let turns = [(Role::User, "a"), (Role::Assistant, "b"), (Role::User, "c")];
        let sent = request(&upstream, "m:1", Some("Be brief."), &turns, &functions);
        assert_eq!(sent.path, path);
        reading(protocol, &format!("POST {path}"), JSON, str::from_utf8(&sent.body).unwrap(), |read| {
            let call = read.call;
            assert_eq!(call.uses.iter().map(|used| used.name().unwrap()).collect::<Vec<_>>(), ["m:1"]);
            assert!(call.instructions.len() == 1 && call.instructions[0].matches(&["Be brief.".to_owned().into()]));
            assert_eq!(Signature::read(call.functions[0]).unwrap(), functions[0].signature);
        }).unwrap();
    }
}

#[test]
#[rustfmt::skip]
fn each_providers_reply_is_read_alike() {
    let (text, arguments) = (json!({"text": "hi"}), json!({"n": 1}));
    for (protocol, body) in [
        (OpenAi, json!({"usage": {"prompt_tokens": 3, "completion_tokens": 2}, "choices": [{"message":
            {"content": "hi", "tool_calls": [{"function": {"name": "f", "arguments": "{\"n\":1}"}}]}}]})),
        (Anthropic, json!({"usage": {"input_tokens": 3, "output_tokens": 2}, "content":
            [{"thinking": "hm"}, text, {"type": "tool_use", "name": "f", "input": arguments}]})),
        (Gemini, json!({"usageMetadata": {"promptTokenCount": 3, "candidatesTokenCount": 2}, "candidates": [{"content":
            {"parts": [{"text": "hm", "thought": true}, text, {"functionCall": {"name": "f", "args": arguments}}]}}]})),
        (Bedrock, json!({"usage": {"inputTokens": 3, "outputTokens": 2}, "output": {"message":
            {"content": [text, {"toolUse": {"name": "f", "input": arguments}}]}}})),
        (Ollama, json!({"prompt_eval_count": 3, "eval_count": 2, "message":
            {"content": "hi", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}})),
    ] {
        let read = reply(protocol, body.to_string().as_bytes()).unwrap();
        assert_eq!((&*read.text, read.usage.input_tokens, read.usage.output_tokens), ("hi", 3, 2));
        assert_eq!(read.tool_calls, [ToolCall { name: "f".into(), arguments: arguments.clone() }]);
        assert!(reply(protocol, br#"{"message":"ok","content":"ok"}"#).is_err());
    }
}
