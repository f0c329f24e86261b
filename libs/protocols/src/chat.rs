//! One plain chat call in each provider's format, as a gate makes it.

use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use remit_policy::{
    call::Usage,
    function::Function,
    upstream::{Protocol, Upstream},
};
use serde_json::{Value, json};

use crate::{Dialect, Meter};

/// Anthropic requires a cap, and every one of its models takes this one.
const MAX_TOKENS: u32 = 4096;
const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@');

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    User,
    Assistant,
}

/// A POST.
#[derive(Clone, Debug)]
pub struct Request {
    /// What follows `/<upstream>`, with any query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub text: String,
    pub tool_calls: Vec<ToolCall>,
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub name: String,
    /// A string if the model wrote something that is not JSON.
    pub arguments: Value,
}

/// An upstream that is not a model API is taken to speak OpenAI's.
pub fn request(
    upstream: &Upstream,
    model: &str,
    system: Option<&str>,
    messages: &[(Role, &str)],
    functions: &[Function],
) -> Request {
    let turns = |assistant: &str, turn: fn(&str, &str) -> Value| -> Vec<Value> {
        let name = |role| if role == Role::User { "user" } else { assistant };
        messages.iter().map(|(role, text)| turn(name(*role), text)).collect()
    };
    let plain: fn(&str, &str) -> Value = |role, text| json!({"role": role, "content": text});
    let tools = |schema_field: &str, schema: fn(Value) -> Value, wrap: fn(Value) -> Value| {
        let tool = |function: &Function| {
            let mut fields = function.definition.as_object().cloned().unwrap_or_default();
            let parameters = fields.remove("parameters");
            fields.extend(parameters.map(|parameters| (schema_field.into(), schema(parameters))));
            wrap(fields.into())
        };
        (!functions.is_empty()).then(|| functions.iter().map(tool).collect::<Vec<_>>())
    };
    let mut body = match upstream.protocol {
        Protocol::Anthropic => json!({
            "model": model,
            "max_tokens": MAX_TOKENS,
            "system": system,
            "messages": turns("assistant", plain),
            "tools": tools("input_schema", |schema| schema, |tool| tool),
        }),
        Protocol::Gemini => json!({
            "systemInstruction": system.map(|text| json!({"parts": [{"text": text}]})),
            "contents": turns("model", |role, text| json!({"role": role, "parts": [{"text": text}]})),
            "tools": tools("parametersJsonSchema", |schema| schema, |tool| tool)
                .map(|all| json!([{"functionDeclarations": all}])),
        }),
        Protocol::Bedrock => json!({
            "system": system.map(|text| json!([{"text": text}])),
            "messages": turns("assistant", |role, text| json!({"role": role, "content": [{"text": text}]})),
            "toolConfig": tools("inputSchema", |schema| json!({"json": schema}), |tool| json!({"toolSpec": tool}))
                .map(|all| json!({"tools": all})),
        }),
        protocol => {
            let system = system.map(|text| plain("system", text));
            let wrap = |tool| json!({"type": "function", "function": tool});
            json!({
                "model": model,
                "messages": system.into_iter().chain(turns("assistant", plain)).collect::<Vec<_>>(),
                "tools": tools("parameters", |schema| schema, wrap),
                "stream": (protocol == Protocol::Ollama).then_some(false),
            })
        }
    };
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if upstream.protocol == Protocol::Anthropic {
        headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
    }
    Request { path: path(upstream, model), headers, body: body.to_string().into_bytes() }
}

/// The provider's path, less whatever the upstream's URL already holds.
fn path(upstream: &Upstream, model: &str) -> String {
    let base = upstream.url.path().trim_end_matches('/');
    let is_versioned = base.split('/').any(crate::models::is_version);
    let version = |version| if is_versioned { "" } else { version };
    let unless_there = |segment| if base.ends_with(segment) { "" } else { segment };
    let escaped = |name| utf8_percent_encode(name, SEGMENT);
    match upstream.protocol {
        Protocol::Anthropic => format!("{}/messages", version("/v1")),
        Protocol::Gemini => {
            let is_vertex = upstream.url.host_str().is_some_and(|host| host.contains("aiplatform"))
                || base.contains("/projects/");
            let (kind, id) = model.split_once('/').unwrap_or(("models", model));
            let needs_publisher = is_vertex && kind == "models" && !base.contains("/publishers/");
            let publisher = if needs_publisher { "/publishers/google" } else { "" };
            let version = version(if is_vertex { "/v1" } else { "/v1beta" });
            format!("{version}{publisher}/{}/{}:generateContent", escaped(kind), escaped(id))
        }
        Protocol::Bedrock => format!("/model/{}/converse", escaped(model)),
        Protocol::Ollama if !is_versioned => format!("{}/chat", unless_there("/api")),
        Protocol::Azure if !is_versioned => format!(
            "{}/deployments/{}/chat/completions?api-version=2024-10-21",
            unless_there("/openai"),
            escaped(model)
        ),
        _ if base.ends_with("/chat/completions") => String::new(),
        _ => format!("{}/chat/completions", version("/v1")),
    }
}

/// Reads the body of a successful reply.
pub fn reply(protocol: Protocol, body: &[u8]) -> Result<Reply, String> {
    let reply: Value =
        serde_json::from_slice(body).map_err(|error| format!("the reply is not JSON: {error}"))?;
    // A candidate that Gemini's filters stopped has no content, and is an answer all the same.
    let (dialect, answer, blocks) = match protocol {
        Protocol::Anthropic => (Dialect::Anthropic, "/content", ""),
        Protocol::Gemini if reply.pointer("/promptFeedback/blockReason").is_some() => {
            (Dialect::Gemini, "/promptFeedback", "/parts")
        }
        Protocol::Gemini => (Dialect::Gemini, "/candidates/0", "/content/parts"),
        Protocol::Bedrock => (Dialect::Bedrock, "/output/message", "/content"),
        Protocol::Ollama if reply.get("choices").is_none() => {
            (Dialect::Ollama, "/message", "/content")
        }
        _ => (Dialect::OpenAi, "/choices/0/message", "/content"),
    };
    let answer = reply.pointer(answer).filter(|answer| answer.is_object() || answer.is_array());
    let answer = answer.ok_or_else(|| format!("the reply is not a chat reply of {protocol}"))?;
    let content = answer.pointer(blocks).unwrap_or(&Value::Null);
    let spoken = items(content).filter(|block| block["thought"] != true);
    let text = [content, &answer["refusal"]].into_iter().chain(spoken.map(|block| &block["text"]));
    let mut meter = Meter::new(dialect, &HeaderMap::new(), 0);
    meter.feed(body);
    Ok(Reply {
        text: text.filter_map(Value::as_str).collect(),
        tool_calls: items(content)
            .chain(items(&answer["tool_calls"]))
            .filter_map(tool_call)
            .collect(),
        usage: meter.finish(),
    })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn tool_call(block: &Value) -> Option<ToolCall> {
    let wrapped = ["function", "functionCall", "toolUse"].iter().find_map(|key| block.get(key));
    let call = wrapped.or((block["type"] == "tool_use").then_some(block))?;
    let arguments = match ["arguments", "args", "input"].iter().find_map(|key| call.get(key)) {
        Some(Value::String(text)) if !text.is_empty() => {
            serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into())
        }
        Some(Value::String(_) | Value::Null) | None => json!({}),
        Some(arguments) => arguments.clone(),
    };
    Some(ToolCall { name: call["name"].as_str()?.into(), arguments })
}
