//! The top level of a body in the format of OpenAI, Anthropic, Bedrock, Ollama or a gateway.
//!
//! Every field is looked for in every body, since an upstream may honour more than its own.

use super::{Found, anthropic, bedrock, messages, tools, toolsets, unreadable};
use crate::json::{Kind, Result, Scanner, folds_to};

#[rustfmt::skip]
const FIELDS: &[&str] = &[
    // Models.
    "model", "models", "fallbacks", "moderation", "svg",
    // Instructions.
    "messages", "input", "system", "instructions", "prompt", "compaction", "context_management",
    // Instructions that are kept or applied out of sight.
    "previous_response_id", "conversation", "thread", "cached_content", "template", "chat_template",
    "context", "agent", "agent_reference", "preset",
    // Tools.
    "tools", "functions", "toolConfig", "mcp_servers", "container", "plugins", "data_sources",
    "web_search_options", "search_parameters", "multi_agent",
    // Output.
    "max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict", "n", "best_of",
    "options", "inferenceConfig", "background",
    // More of the same.
    "extra_body", "additionalModelRequestFields",
    // A gateway's own routing.
    "api_base", "base_url", "custom_llm_provider", "deployment_id", "user_config",
    "context_window_fallbacks", "content_policy_fallbacks",
];

pub(super) fn inspects(name: &str) -> bool {
    FIELDS.iter().any(|field| folds_to(name, field))
}

pub(super) fn read<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    json.fields(FIELDS, |json, name| match name {
        "model" => found.body_model(json.string()?),
        _ => field(found, json, name),
    })
}

/// Fields that are merged into a body. A model here never stands in for the body's own.
pub(super) fn nested<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    json.fields(FIELDS, |json, name| field(found, json, name))
}

fn field<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>, name: &'static str) -> Result {
    let kind = json.kind();
    match name {
        "model" => found.model(json.string()?),
        "models" => json.array(|json| found.model(json.string()?)),
        "fallbacks" => anthropic::fallbacks(found, json),
        "moderation" | "svg" => helper_model(found, json),

        "messages" => json.array(|json| messages::message(found, json)),
        "input" => messages::input(found, json),
        "system" | "instructions" => {
            let text = json.span(|json| messages::content(found, json))?;
            messages::instruction(found, text)
        }
        "prompt" => prompt(found, json),
        "compaction" | "context_management" => anthropic::compaction(found, json),

        "thread" => json.fields(&["previous_message_id"], |_, _| hide(found, name)),
        "context" if kind != Kind::Array => Ok(()),
        "previous_response_id"
        | "conversation"
        | "cached_content"
        | "template"
        | "chat_template"
        | "context" => match json.skip()? {
            "\"\"" | "[]" => Ok(()),
            _ => hide(found, name),
        },
        "agent" | "agent_reference" | "preset" => found.plugin(name).and(hide(found, name)),

        "tools" | "functions" => toolsets::list(found, json),
        "toolConfig" => bedrock::tool_config(found, json),
        "mcp_servers" => json.array(|json| tools::mcp_server(found, json)),
        "container" if kind == Kind::String => found.plugin(name),
        "container" => anthropic::container(found, json),
        "plugins" => json.array(|json| named_plugin(found, json, &["id"])),
        "data_sources" => json.array(|json| named_plugin(found, json, &["type"])),
        "web_search_options" | "search_parameters" => found.plugin("web_search"),
        "multi_agent" => found.plugin(name),

        "max_tokens" | "max_completion_tokens" | "max_output_tokens" | "n_predict" => {
            found.cap(json)
        }
        "background" => found.background(json),
        "n" | "best_of" => found.choices(json),
        "options" | "inferenceConfig" => {
            json.fields(&["num_predict", "maxTokens"], |json, _| found.cap(json))
        }

        "extra_body" | "additionalModelRequestFields" => nested(found, json),
        _ => Err(unreadable(name, "it lets a gateway send the call somewhere else. Leave it out")),
    }
}

fn hide(found: &mut Found, field: &'static str) -> Result {
    found.hidden(field);
    Ok(())
}

/// Settings that may name a second model.
pub(super) fn helper_model<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    match json.kind() {
        Kind::String | Kind::Bool => Ok(()),
        _ => json.fields(&["model"], |json, _| found.model(json.string()?)),
    }
}

/// Text to complete, a list of such texts, or a prompt that is stored with its own tools.
fn prompt<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    match json.kind() {
        Kind::Object => {
            let mut id = None;
            json.fields(&["id"], |json, _| json.name().map(|name| id = Some(name)))?;
            found.hidden("prompt");
            found.plugin(format!("prompt:{}", id.unwrap_or_default()))
        }
        Kind::Array => {
            let mut prompts = 0;
            json.array(|json| {
                prompts += u64::from(json.kind() != Kind::Number);
                Ok(())
            })?;
            found.prompts(prompts);
            Ok(())
        }
        _ => Ok(()),
    }
}

/// A hosted tool that the one field in `key` names.
pub(super) fn named_plugin<'a>(
    found: &mut Found<'a>,
    json: &mut Scanner<'a>,
    key: &[&'static str; 1],
) -> Result {
    let mut name = None;
    json.fields(key, |json, _| json.string().map(|text| name = Some(text)))?;
    found.plugin(name.ok_or_else(|| unreadable(key[0], "a hosted tool lacks it"))?)
}
