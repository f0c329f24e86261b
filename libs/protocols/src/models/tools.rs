//! The tools offered to a model: functions that the agent runs, and tools that the provider hosts.

use super::{Found, body, gemini, unreadable};
use crate::json::{Kind, Result, Scanner, scan_str};

#[rustfmt::skip]
const FIELDS: &[&str] = &[
    "type", "name", "function", "custom", "toolSpec", "systemTool", "cachePoint", "tools", "model",
    "svg", "environment", "execution", "server_url", "url", "connector_id", "tunnel_id",
];

/// Providers keep adding tools, so a type is hosted unless it is known to run on the client.
fn runs_on_client(kind: &str) -> bool {
    matches!(kind, "function" | "custom" | "local_shell" | "apply_patch")
        || ["computer", "bash_", "text_editor_", "memory_"]
            .iter()
            .any(|known| kind.starts_with(known))
}

pub(super) fn list<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    json.array(|json| tool(found, json))
}

/// The `tools` of an item in a conversation: a list, or changes to the list.
pub(super) fn update<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    match json.kind() {
        Kind::Object => json.fields(&["add", "replace"], |json, _| list(found, json)),
        _ => list(found, json),
    }
}

pub(super) fn tool<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    let (mut kind, mut named, mut wraps_function) = (None, false, false);
    let (mut local, mut has_server, mut is_marker, mut is_group) = (None, false, false, false);
    let definition = json.span(|json| {
        json.fields(FIELDS, |json, name| {
            match name {
                "type" => kind = Some(json.name()?),
                "name" => named = true,
                "function" | "custom" | "toolSpec" => wraps_function = true,
                "systemTool" => body::named_plugin(found, json, &["name"])?,
                "tools" if json.kind() == Kind::Array => list(found, json)?,
                "model" => found.model(json.string()?)?,
                "svg" => body::helper_model(found, json)?,
                "environment" => local = Some(is_local(json)? && local != Some(false)),
                "execution" => local = Some(json.string()? == "client" && local != Some(false)),
                "server_url" | "url" => found.hosted_mcp(&json.string()?)?,
                "connector_id" | "tunnel_id" => found.plugin(format!("mcp:{}", json.name()?))?,
                _ => {}
            }
            has_server |= matches!(name, "server_url" | "url" | "connector_id" | "tunnel_id");
            is_group |= name == "tools";
            is_marker |= matches!(name, "systemTool" | "cachePoint");
            Ok(())
        })
    })?;
    let hosted = match kind.as_deref() {
        None | Some("function") if !named && is_group => {
            return Err(unreadable("tools", "a group of them has no name"));
        }
        None | Some("function") if !named && !wraps_function => {
            // Gateways pass on tools in Gemini's form, where each key names one.
            return if is_marker {
                Ok(())
            } else {
                scan_str(definition, |json| gemini::tool(found, json))
            };
        }
        Some("namespace") if !wraps_function => return Ok(()),
        Some("mcp" | "mcp_server") if has_server && !wraps_function => return Ok(()),
        Some("shell") => local == Some(false),
        Some("tool_search") => local != Some(true),
        Some(kind) => !runs_on_client(kind),
        None => false,
    };
    if !hosted || wraps_function {
        found.function(definition);
    }
    kind.filter(|_| hosted).map_or(Ok(()), |kind| found.plugin(kind))
}

fn is_local(json: &mut Scanner) -> Result<bool> {
    let mut local = false;
    if json.kind() == Kind::Object {
        json.fields(&["type"], |json, _| json.string().map(|kind| local = kind == "local"))?;
    }
    Ok(local)
}

/// A remote MCP server in the form of Anthropic or Gemini.
pub(super) fn mcp_server<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    let mut located = false;
    json.proto_fields(&["url", "streamableHttpTransport"], |json, name| {
        located = true;
        if name == "url" { found.hosted_mcp(&json.string()?) } else { mcp_server(found, json) }
    })?;
    if located { Ok(()) } else { Err(unreadable("url", "a hosted MCP server lacks it")) }
}
