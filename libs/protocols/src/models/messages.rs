//! A conversation: which of its messages instruct, and which bring in tools.

use super::{Found, tools};
use crate::json::{Kind, Result, Scanner, scan_str};

/// Any other role may be taken as the system's: Ollama, for one, ignores a role's case.
#[inline]
pub(super) fn is_conversational(role: &str) -> bool {
    matches!(role, "user" | "assistant" | "tool" | "function" | "model")
}

/// The items of a Responses call, text to embed, or Bedrock's wrapper for counting tokens.
pub(super) fn input<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    let mut item = |json: &mut Scanner<'a>| match json.kind() {
        Kind::Object => message(found, json),
        _ => Ok(()),
    };
    if json.kind() == Kind::Array { json.array(item) } else { item(json) }
}

pub(super) fn message<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    // The role may come after the content.
    let (mut instructs, mut text, mut is_reference, mut is_whole) = (false, None, false, false);
    json.fields(&["role", "content", "type", "tools", "id"], |json, name| {
        match name {
            "role" => {
                (instructs, is_whole) =
                    (!is_conversational(&json.string_among(&["user", "assistant"])?), true)
            }
            "content" => text = Some(json.span(|json| content(found, json))?),
            "type" => is_whole |= json.string()? != "item_reference",
            "tools" => tools::update(found, json)?,
            _ => is_reference = true,
        }
        Ok(())
    })?;
    if is_reference && !is_whole {
        found.hidden("item_reference");
    }
    text.filter(|_| instructs).map_or(Ok(()), |text| instruction(found, text))
}

/// Looks through content for blocks that bring in tools.
#[inline]
pub(super) fn content<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    match json.kind() {
        Kind::Array => json.array(|json| block(found, json)),
        Kind::Object => block(found, json),
        _ => Ok(()),
    }
}

fn block<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    if json.kind() != Kind::Object {
        return Ok(());
    }
    json.fields(&["tool", "tool_changes", "toolAddition"], |json, name| match name {
        // A tool given by reference was declared, and checked, in `tools`.
        "tool" => json.fields(&["definition"], |json, _| tools::tool(found, json)),
        _ => content(found, json),
    })
}

/// Records a system message, given the JSON text of its content.
pub(super) fn instruction<'a>(found: &mut Found<'a>, content: &'a str) -> Result {
    let (mut parts, mut all_text) = (Vec::new(), true);
    if content.starts_with('"') {
        parts.push(content);
    } else {
        all_text = scan_str(content, |json| text_parts(json, &mut parts))?;
    }
    found.instruction(parts);
    if !all_text {
        found.hidden("system");
    }
    Ok(())
}

/// Gathers the text of content, and says whether it tells the model nothing else.
fn text_parts<'a>(json: &mut Scanner<'a>, parts: &mut Vec<&'a str>) -> Result<bool> {
    let mut all_text = true;
    match json.kind() {
        Kind::String => parts.push(json.raw_string()?),
        Kind::Array => json.array(|json| text_parts(json, parts).map(|text| all_text &= text))?,
        Kind::Object => json.members(|json, key| {
            match key {
                "text" | "parts" | "guardContent" => all_text &= text_parts(json, parts)?,
                "type"
                | "role"
                | "cache_control"
                | "cachePoint"
                | "prompt_cache_breakpoint"
                | "qualifiers"
                | "tool"
                | "toolAddition"
                | "toolRemoval" => {}
                _ => all_text &= matches!(json.skip()?, "null" | "[]"),
            }
            Ok(())
        })?,
        kind => all_text = kind == Kind::Null,
    }
    Ok(all_text)
}
