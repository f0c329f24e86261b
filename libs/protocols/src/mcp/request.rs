//! What a client's message asks for.

use std::borrow::Cow;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use http::HeaderMap;
use percent_encoding::percent_decode_str;
use remit_policy::{
    call::{Call, Resource},
    refusal::Code,
};

use super::{
    METHOD_HEADER, Message, Messages, Rejection, VERSION_HEADER, VERSION_KEY, message::member,
};
use crate::{
    json::{self, Result, Scanner},
    request::{invalid, quoted},
};

/// The last revision that has batches.
const LAST_WITH_BATCHES: &str = "2025-03-26";
/// Gone with sessions, and owed "method not found" before anything in them is checked.
const NEEDING_A_SESSION: [&str; 4] =
    ["resources/subscribe", "resources/unsubscribe", "tasks/result", "tasks/list"];

impl<'a> Message<'a> {
    /// A message is judged by its method even without an id, as a server may still act on it.
    pub fn call(&self) -> Result<Call<'a>> {
        let params = &self.params;
        let Some(method) = self.method.as_deref() else {
            if self.result.is_none() && self.error.is_none() {
                return Err(invalid("A JSON-RPC message has a `method`, `result` or `error`."));
            }
            return Ok(Call::to(Resource::Discovery));
        };
        let resource = match method {
            "tools/call" => {
                let arguments = params.arguments.unwrap_or("{}");
                if !arguments.starts_with('{') {
                    return Err(invalid("`params.arguments` must be an object."));
                }
                let tool = Resource::Tool(required("name", params.name, Scanner::name)?);
                return Ok(Call { arguments: Some(arguments.into()), ..Call::to(tool) });
            }
            "prompts/get" => {
                required("name", params.name, Scanner::name).map(|_| Resource::Server)?
            }
            "resources/read" | "resources/subscribe" | "resources/unsubscribe" => {
                resource(&required("uri", params.uri, Scanner::string)?)?
            }
            "completion/complete" => match member(params.reference.unwrap_or_default(), "uri")? {
                None => Resource::Server,
                uri => resource(&required("ref.uri", uri, Scanner::string)?)?,
            },
            "subscriptions/listen" => (self.subscriptions("resourceSubscriptions")?.iter())
                .try_fold(Resource::Discovery, |_, uri| resource(uri))?,
            "initialize"
            | "server/discover"
            | "ping"
            | "logging/setLevel"
            | "tools/list"
            | "prompts/list"
            | "resources/list"
            | "resources/templates/list"
            | "tasks/list"
            | "tasks/get"
            | "tasks/result"
            | "tasks/cancel"
            | "tasks/update"
            | "notifications/initialized"
            | "notifications/cancelled"
            | "notifications/progress"
            | "notifications/roots/list_changed"
            | "notifications/tasks/status" => Resource::Discovery,
            _ => {
                return Err(Code::RouteNotSupported.because(format!(
                    "The MCP method {} is not supported, since no grant covers what it does.",
                    quoted(method)
                )));
            }
        };
        Ok(Call::to(resource))
    }

    /// The server's tasks that it reads, changes or follows.
    pub fn tasks(&self) -> Result<Vec<Cow<'a, str>>> {
        match self.method.as_deref() {
            Some("tasks/get" | "tasks/result" | "tasks/cancel" | "tasks/update") => {
                Ok(vec![required("taskId", self.params.task_id, Scanner::name)?])
            }
            Some("subscriptions/listen") => self.subscriptions("taskIds"),
            _ => Ok(Vec::new()),
        }
    }

    fn subscriptions(&self, kind: &'static str) -> Result<Vec<Cow<'a, str>>> {
        let mut names = Vec::new();
        let Some(filter) = self.params.notifications else { return Ok(names) };
        json::scan_str(filter, |json| {
            json.fields(&[kind], |json, _| {
                json.array(|json| json.string().map(|name| names.push(name)))
            })
        })?;
        Ok(names)
    }

    /// What `Mcp-Name` mirrors.
    fn subject(&self) -> Option<&'a str> {
        match self.method.as_deref()? {
            "tools/call" | "prompts/get" => self.params.name,
            "resources/read" => self.params.uri,
            method if method.starts_with("tasks/") => self.params.task_id,
            _ => None,
        }
    }
}

fn required<'a>(
    name: &str,
    text: Option<&'a str>,
    read: fn(&mut Scanner<'a>) -> Result<Cow<'a, str>>,
) -> Result<Cow<'a, str>> {
    match text.filter(|text| text.starts_with('"')) {
        Some(text) => json::scan_str(text, read),
        None => Err(invalid(format!("`params.{name}` must be a string."))),
    }
}

fn resource(uri: &str) -> Result<Resource<'static>> {
    let decoded = percent_decode_str(uri).decode_utf8_lossy();
    let path = decoded.split(['?', '#']).next().unwrap_or_default();
    if uri.contains(char::is_control)
        || decoded.contains('\0')
        || path.split(['/', '\\']).any(|segment| matches!(segment.trim(), "." | ".."))
    {
        return Err(invalid(format!(
            "The URI {} holds a dot segment or a control character, so it may name another resource.",
            quoted(uri)
        )));
    }
    Ok(Resource::Server)
}

/// Refuses what the request's revision lacks, and headers that disagree with the body. Remit
/// decides from the body, but something on the way to the server may route by them.
pub fn check_headers(
    headers: &HeaderMap,
    messages: &Messages,
) -> std::result::Result<(), Rejection> {
    let header = |name| headers.get(name).map(|value| value.as_bytes().trim_ascii());
    let version = header(VERSION_HEADER);
    if matches!(messages, Messages::Batch(_)) && version > Some(LAST_WITH_BATCHES.as_bytes()) {
        let message = format!("MCP has no batches after {LAST_WITH_BATCHES}. Send one message.");
        return Err(invalid(message).into());
    }
    for message in messages.all() {
        let removed = |method: &&&str| message.is_stateless() && message.is(method);
        if let Some(method) = NEEDING_A_SESSION.iter().find(removed) {
            let message = format!("{method} is not a method of this revision of MCP.");
            return Err(Code::RouteNotSupported.because(message).into());
        }
        let required = message.is_stateless() && message.id.is_some();
        let agrees = |name: &str, sent: Option<&[u8]>, field: &str, body: Option<&str>| {
            let fault = match (sent, body) {
                (Some(sent), _) if Some(sent) != body.map(str::as_bytes) => "differs from",
                (None, Some(_)) if required => "is missing. It repeats",
                _ => return Ok(()),
            };
            Err(Rejection::header_mismatch(format!("The header {name} {fault} {field}.")))
        };
        let text = |json: Option<_>| json.map(json::decode).transpose();
        if message.is_stateless() {
            agrees(VERSION_HEADER, version, VERSION_KEY, text(message.params.version)?.as_deref())?;
        }
        agrees(METHOD_HEADER, header(METHOD_HEADER), "the method", message.method.as_deref())?;
        let name = header("mcp-name").map(unwrap_base64);
        if required || name.is_some() {
            let subject = text(message.subject())?;
            agrees("mcp-name", name.as_deref(), "the name in `params`", subject.as_deref())?;
        }
    }
    Ok(())
}

/// Bad Base64 becomes a byte that no text equals.
fn unwrap_base64(value: &[u8]) -> Cow<'_, [u8]> {
    match value.strip_prefix(b"=?base64?").and_then(|rest| rest.strip_suffix(b"?=")) {
        Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap_or_else(|_| vec![0xff]).into(),
        None => value.into(),
    }
}
