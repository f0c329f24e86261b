//! The tools offered to a model: functions that the agent runs, and tools that the provider hosts.

use std::borrow::Cow;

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

/// The fields that decide what kind of tool an entry is. They may come in any order.
#[derive(Default)]
struct Entry<'a> {
    kind: Option<Cow<'a, str>>,
    named: bool,
    wraps_function: bool,
    is_group: bool,
    /// One of Bedrock's entries that are not functions.
    is_marker: bool,
    has_server: bool,
    has_remote_environment: bool,
    executes_on_client: bool,
}

impl<'a> Entry<'a> {
    fn field(&mut self, found: &mut Found<'a>, json: &mut Scanner<'a>, name: &str) -> Result {
        self.has_server |= matches!(name, "server_url" | "url" | "connector_id" | "tunnel_id");
        self.is_group |= name == "tools";
        self.is_marker |= matches!(name, "systemTool" | "cachePoint");
        match name {
            "type" => self.kind = Some(json.name()?),
            "name" => self.named = true,
            "function" | "custom" | "toolSpec" => self.wraps_function = true,
            "systemTool" => body::named_plugin(found, json, &["name"])?,
            "tools" => list(found, json)?,
            "model" => found.model(json.string()?)?,
            "svg" => body::helper_model(found, json)?,
            "environment" => self.has_remote_environment = !is_local(json)?,
            "execution" => self.executes_on_client = json.string()? == "client",
            "server_url" | "url" => found.hosted_mcp(&json.string()?)?,
            "connector_id" | "tunnel_id" => found.plugin(format!("mcp:{}", json.name()?))?,
            _ => {}
        }
        Ok(())
    }
}

pub(super) fn tool<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    let mut entry = Entry::default();
    let definition =
        json.span(|json| json.fields(FIELDS, |json, name| entry.field(found, json, name)))?;
    let bare = !entry.wraps_function;
    let hosted = match entry.kind.as_deref() {
        None | Some("function") if bare && !entry.named => {
            return match entry {
                Entry { is_group: true, .. } => Err(unreadable("tools", "a group has no name")),
                Entry { is_marker: true, .. } => Ok(()),
                // Gateways pass on tools in Gemini's form, where each key names one.
                _ => scan_str(definition, |json| gemini::tool(found, json)),
            };
        }
        Some("namespace") if bare => return Ok(()),
        Some("mcp" | "mcp_server") if bare && entry.has_server => return Ok(()),
        Some("shell") => entry.has_remote_environment,
        Some("tool_search") => !entry.executes_on_client,
        Some(kind) => !runs_on_client(kind),
        None => false,
    };
    if !hosted || entry.wraps_function {
        found.function(definition);
    }
    entry.kind.filter(|_| hosted).map_or(Ok(()), |kind| found.plugin(kind))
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
