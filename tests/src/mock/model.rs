//! A model endpoint that speaks OpenAI and Anthropic well enough for their official clients.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::StatusCode;
use serde_json::{Value, json};

use super::{Received, event, event_stream};

/// What every reply reports.
pub const INPUT_TOKENS: u64 = 11;
pub const OUTPUT_TOKENS: u64 = 7;

pub fn echo(text: &str) -> String {
    format!("echo: {text}")
}

enum Turn {
    Say(String),
    Call { name: Value, arguments: Value },
}

/// Answers chat completions, responses, embeddings, messages and the model list, under any prefix.
///
/// Offered functions, it calls the first, with the last message as arguments if that is a JSON
/// object. Otherwise, or once given a function's result, it says `answer(last message)`.
pub fn model_reply(request: &Received, answer: impl Fn(&str) -> String) -> Response {
    let body = request.json();
    let turn = || next_turn(&body, &answer);
    let (whole, events) = match request.uri.path().rsplit('/').next().unwrap() {
        "completions" => chat(&body, turn()),
        "responses" => response(&body, turn()),
        "messages" => message(&body, turn()),
        "count_tokens" => (json!({"input_tokens": INPUT_TOKENS}), vec![]),
        "embeddings" => (embeddings(&body), vec![]),
        "models" => (models(), vec![]),
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    if body["stream"] == true { event_stream(events) } else { Json(whole).into_response() }
}

fn next_turn(body: &Value, answer: impl Fn(&str) -> String) -> Turn {
    let conversation = body.get("messages").unwrap_or(&body["input"]);
    let last = conversation.as_array().and_then(|all| all.last()).unwrap_or(conversation);
    let has_result = last["role"] == "tool"
        || last["type"] == "function_call_output"
        || last["content"][0]["type"] == "tool_result";
    let tool = &body["tools"][0];
    match tool.get("function").unwrap_or(tool).get("name") {
        Some(name) if !has_result => {
            let arguments = serde_json::from_str(&text(last)).ok().filter(Value::is_object);
            Turn::Call { name: name.clone(), arguments: arguments.unwrap_or(json!({})) }
        }
        _ => Turn::Say(answer(&text(last))),
    }
}

fn text(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(text).collect(),
        part => {
            ["text", "content", "output"].iter().filter_map(|key| part.get(key)).map(text).collect()
        }
    }
}

fn with(mut object: Value, fields: Value) -> Value {
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object
}

fn chat(body: &Value, turn: Turn) -> (Value, Vec<String>) {
    let (message, deltas, finish): (_, Vec<_>, _) = match turn {
        Turn::Say(text) => {
            let words = text.split_inclusive(' ').map(|word| json!({"content": word}));
            (json!({"content": text}), words.collect(), "stop")
        }
        Turn::Call { name, arguments } => {
            let function = json!({"name": name, "arguments": arguments.to_string()});
            let call =
                json!({"index": 0, "id": "call_1", "type": "function", "function": function});
            let message = json!({"content": null, "tool_calls": [call]});
            (message.clone(), vec![message], "tool_calls")
        }
    };
    let usage = json!({
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    });
    let head =
        |kind| json!({"id": "chatcmpl-1", "object": kind, "created": 1, "model": body["model"]});
    let chunk = |fields| event(&with(head("chat.completion.chunk"), fields));
    let delta = |delta, finish: Option<&str>| {
        chunk(json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}))
    };
    let role = json!({"role": "assistant"});
    let mut events = vec![delta(role.clone(), None)];
    events.extend(deltas.into_iter().map(|piece| delta(piece, None)));
    events.push(delta(json!({}), Some(finish)));
    if body["stream_options"]["include_usage"] == true {
        events.push(chunk(json!({"choices": [], "usage": usage})));
    }
    events.push("data: [DONE]\n\n".into());
    let choice = json!({"index": 0, "message": with(role, message), "finish_reason": finish});
    (with(head("chat.completion"), json!({"choices": [choice], "usage": usage})), events)
}

fn response(body: &Value, turn: Turn) -> (Value, Vec<String>) {
    let at =
        |fields| with(json!({"item_id": "item_1", "output_index": 0, "content_index": 0}), fields);
    let (item, empty, deltas) = match turn {
        Turn::Say(text) => {
            let part = |text| json!({"type": "output_text", "text": text, "annotations": []});
            let mut deltas =
                vec![at(json!({"type": "response.content_part.added", "part": part("")}))];
            deltas.extend(text.split_inclusive(' ').map(|word| {
                at(json!({"type": "response.output_text.delta", "delta": word, "logprobs": []}))
            }));
            let item = json!({"type": "message", "role": "assistant", "content": [part(&text)]});
            (item, json!({"content": []}), deltas)
        }
        Turn::Call { name, arguments } => {
            let arguments = arguments.to_string();
            let delta =
                json!({"type": "response.function_call_arguments.delta", "delta": arguments});
            let item = json!({"type": "function_call", "call_id": "call_1", "name": name, "arguments": arguments});
            (item, json!({"arguments": ""}), vec![at(delta)])
        }
    };
    let item = with(item, json!({"id": "item_1", "status": "completed"}));
    let begun = json!({
        "id": "resp_1", "object": "response", "created_at": 1, "model": body["model"],
        "status": "in_progress", "output": [],
        "tools": [], "tool_choice": "auto", "parallel_tool_calls": true,
    });
    let usage = json!({
        "input_tokens": INPUT_TOKENS, "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": OUTPUT_TOKENS, "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    });
    let whole =
        with(begun.clone(), json!({"status": "completed", "output": [item], "usage": usage}));
    let mut events = vec![
        json!({"type": "response.created", "response": begun}),
        at(json!({"type": "response.output_item.added", "item": with(item.clone(), empty)})),
    ];
    events.extend(deltas);
    events.push(at(json!({"type": "response.output_item.done", "item": item})));
    events.push(json!({"type": "response.completed", "response": whole}));
    let numbered =
        events.into_iter().zip(0..).map(|(e, n)| event(&with(e, json!({"sequence_number": n}))));
    (whole, numbered.collect())
}

fn message(body: &Value, turn: Turn) -> (Value, Vec<String>) {
    let (block, empty, deltas, stop): (_, _, Vec<_>, _) = match turn {
        Turn::Say(text) => {
            let words =
                text.split_inclusive(' ').map(|word| json!({"type": "text_delta", "text": word}));
            (
                json!({"type": "text", "text": text}),
                json!({"text": ""}),
                words.collect(),
                "end_turn",
            )
        }
        Turn::Call { name, arguments } => {
            let delta = json!({"type": "input_json_delta", "partial_json": arguments.to_string()});
            let block =
                json!({"type": "tool_use", "id": "toolu_1", "name": name, "input": arguments});
            (block, json!({"input": {}}), vec![delta], "tool_use")
        }
    };
    let usage = |output| json!({"input_tokens": INPUT_TOKENS, "output_tokens": output});
    let begun = json!({
        "id": "msg_1", "type": "message", "role": "assistant", "model": body["model"],
        "content": [], "stop_reason": null, "stop_sequence": null, "usage": usage(1),
    });
    let mut events = vec![
        json!({"type": "message_start", "message": begun}),
        json!({"type": "content_block_start", "index": 0, "content_block": with(block.clone(), empty)}),
    ];
    events.extend(
        deltas.iter().map(|d| json!({"type": "content_block_delta", "index": 0, "delta": d})),
    );
    events.extend([
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT_TOKENS}}),
        json!({"type": "message_stop"}),
    ]);
    let whole = json!({"content": [block], "stop_reason": stop, "usage": usage(OUTPUT_TOKENS)});
    (with(begun, whole), events.iter().map(event).collect())
}

fn embeddings(body: &Value) -> Value {
    json!({
        "object": "list", "model": body["model"],
        "data": [{"object": "embedding", "index": 0, "embedding": [0.5, -0.5]}],
        "usage": {"prompt_tokens": INPUT_TOKENS, "total_tokens": INPUT_TOKENS},
    })
}

/// Has the fields of both providers' lists.
fn models() -> Value {
    let data = ["gpt-4o", "gpt-4o-mini", "claude-sonnet", "o1-pro"].map(|id| {
        json!({
            "id": id, "object": "model", "created": 1, "owned_by": "mock",
            "type": "model", "display_name": id, "created_at": "2025-01-01T00:00:00Z",
        })
    });
    json!({"object": "list", "data": data, "has_more": false})
}
