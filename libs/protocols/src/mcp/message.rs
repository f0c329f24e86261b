//! One JSON-RPC message, in either direction, read in a single pass.

use std::borrow::Cow;

use remit_policy::catalog::{Catalog, Definition};

use super::VERSION_KEY;
use crate::{
    json::{self, Kind, Result, Scanner},
    request::invalid,
};

const MAX_BATCH: usize = 100;

/// Each `&str` is JSON text, and a slice of `text`.
#[derive(Debug, Default)]
pub struct Message<'a> {
    pub text: &'a str,
    pub id: Option<&'a str>,
    pub method: Option<Cow<'a, str>>,
    pub params: Params<'a>,
    pub result: Option<Outcome<'a>>,
    pub error: Option<&'a str>,
}

#[derive(Debug, Default)]
pub struct Params<'a> {
    pub(super) name: Option<&'a str>,
    pub(super) arguments: Option<&'a str>,
    pub(super) uri: Option<&'a str>,
    pub(super) task_id: Option<&'a str>,
    pub(super) reference: Option<&'a str>,
    pub(super) notifications: Option<&'a str>,
    pub(super) version: Option<&'a str>,
    /// The request that a cancellation names.
    pub request_id: Option<&'a str>,
    pub progress_token: Option<&'a str>,
}

/// The parts of a result that Remit acts on, whichever request it answers.
#[derive(Debug, Default)]
pub struct Outcome<'a> {
    pub(super) has_content: bool,
    pub(super) is_error: bool,
    pub(super) is_handshake: bool,
    pub(super) instructions: Option<&'a str>,
    pub(super) tools: Option<&'a str>,
    /// Lists of prompts, resources and resource templates.
    pub(super) content_lists: Vec<&'a str>,
    pub(super) tasks: Option<&'a str>,
    pub(super) task_id: Option<&'a str>,
    pub(super) input_requests: Option<&'a str>,
    pub(super) cache_scope: Option<&'a str>,
    pub(super) ttl: Option<&'a str>,
    pub version: Option<&'a str>,
    pub capabilities: Option<&'a str>,
    pub next_cursor: Option<&'a str>,
}

/// A body, an event or a line: one message, or a batch of them.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "the usual case stays off the heap")]
pub enum Messages<'a> {
    One(Message<'a>),
    Batch(Vec<Message<'a>>),
}

impl<'a> Messages<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        json::scan(bytes, |json| {
            if json.kind() != Kind::Array {
                return Message::scan(json).map(Self::One);
            }
            let wrong_size = || invalid(format!("A batch holds 1 to {MAX_BATCH} messages."));
            let mut batch = Vec::new();
            json.array(|json| {
                batch.push(Message::scan(json)?);
                if batch.len() > MAX_BATCH { Err(wrong_size()) } else { Ok(()) }
            })?;
            if batch.is_empty() { Err(wrong_size()) } else { Ok(Self::Batch(batch)) }
        })
    }

    pub fn all(&self) -> &[Message<'a>] {
        match self {
            Self::One(message) => std::slice::from_ref(message),
            Self::Batch(batch) => batch,
        }
    }

    /// The ids that wait for an answer.
    pub fn request_ids(&self) -> impl Iterator<Item = &'a str> {
        self.all().iter().filter_map(Message::request_id)
    }
}

impl<'a> Message<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        json::scan(bytes, Self::scan)
    }

    fn scan(json: &mut Scanner<'a>) -> Result<Self> {
        let mut message = Self::default();
        message.text = json.span(|json| {
            json.fields(&["id", "method", "params", "result", "error"], |json, name| {
                match name {
                    "id" => message.id = Some(json.skip()?),
                    "method" => message.method = Some(json.name()?),
                    "params" => message.params.scan(json)?,
                    "result" => message.result.insert(Outcome::default()).scan(json)?,
                    _ => message.error = Some(json.skip()?),
                }
                Ok(())
            })
        })?;
        if message.method.is_some() && (message.result.is_some() || message.error.is_some()) {
            return Err(invalid("A message has a `method` or a `result` or `error`, not both."));
        }
        if message.id.is_some_and(|id| id.starts_with(['{', '[', 't', 'f'])) {
            return Err(invalid("A message's `id` is a string or a number."));
        }
        Ok(message)
    }

    pub fn is(&self, method: &str) -> bool {
        self.method.as_deref() == Some(method)
    }

    /// Its id, if it waits for an answer.
    pub fn request_id(&self) -> Option<&'a str> {
        self.id.filter(|_| self.method.is_some())
    }

    /// Whether it is of a revision without a handshake, where each request names its version.
    pub fn is_stateless(&self) -> bool {
        self.params.version.is_some()
    }
}

impl<'a> Params<'a> {
    fn scan(&mut self, json: &mut Scanner<'a>) -> Result {
        const NAMES: &[&str] = &[
            "name",
            "arguments",
            "_meta",
            "uri",
            "taskId",
            "ref",
            "notifications",
            "requestId",
            "progressToken",
        ];
        json.fields(NAMES, |json, name| {
            let field = match name {
                "name" => &mut self.name,
                "arguments" => &mut self.arguments,
                "uri" => &mut self.uri,
                "taskId" => &mut self.task_id,
                "ref" => &mut self.reference,
                "notifications" => &mut self.notifications,
                "requestId" => &mut self.request_id,
                "progressToken" => &mut self.progress_token,
                _ => return self.scan_meta(json),
            };
            json.skip().map(|text| *field = Some(text))
        })
    }

    fn scan_meta(&mut self, json: &mut Scanner<'a>) -> Result {
        json.fields(&[VERSION_KEY, "progressToken"], |json, name| {
            let field =
                if name == VERSION_KEY { &mut self.version } else { &mut self.progress_token };
            json.skip().map(|text| *field = Some(text))
        })
    }
}

impl<'a> Outcome<'a> {
    fn scan(&mut self, json: &mut Scanner<'a>) -> Result {
        const NAMES: &[&str] = &[
            "content",
            "isError",
            "protocolVersion",
            "supportedVersions",
            "capabilities",
            "instructions",
            "tools",
            "prompts",
            "resources",
            "resourceTemplates",
            "tasks",
            "task",
            "taskId",
            "inputRequests",
            "cacheScope",
            "ttlMs",
            "nextCursor",
        ];
        if json.kind() != Kind::Object {
            return Ok(());
        }
        json.fields(NAMES, |json, name| {
            let text = json.skip()?;
            match name {
                "content" => self.has_content = true,
                "isError" => self.is_error = text == "true",
                "protocolVersion" => (self.is_handshake, self.version) = (true, Some(text)),
                "supportedVersions" => self.is_handshake = true,
                "capabilities" => self.capabilities = Some(text),
                "instructions" => self.instructions = Some(text),
                "tools" => self.tools = Some(text),
                "prompts" | "resources" | "resourceTemplates" => self.content_lists.push(text),
                "tasks" => self.tasks = Some(text),
                "task" => self.task_id = member(text, "taskId")?.or(self.task_id),
                "taskId" => self.task_id = Some(text),
                "inputRequests" => self.input_requests = Some(text),
                "cacheScope" => self.cache_scope = Some(text),
                "ttlMs" => self.ttl = Some(text),
                "nextCursor" => self.next_cursor = Some(text),
                _ => {}
            }
            Ok(())
        })
    }

    /// The server's instructions. Empty ones say nothing, and SDKs differ on sending them.
    pub fn profile(&self) -> Option<Definition> {
        self.instructions.filter(|text| *text != r#""""#).map(Definition::new)
    }

    /// Adds the tools on this page of a list. One without a usable name can never be called.
    pub fn add_tools(&self, catalog: &mut Catalog) -> Result {
        let Some(tools) = self.tools else { return Ok(()) };
        json::scan_str(tools, |json| {
            json.array(|json| {
                let tool = json.skip()?;
                if let Some(name) = name_of(tool, "name") {
                    catalog.add_tool(&name, tool);
                }
                Ok(())
            })
        })
    }
}

/// One member of a value, as JSON text, if the value is an object.
pub(crate) fn member<'a>(value: &'a str, name: &'static str) -> Result<Option<&'a str>> {
    let mut found = None;
    if value.starts_with('{') {
        let read = |json: &mut Scanner<'a>, _| json.skip().map(|text| found = Some(text));
        json::scan_str(value, |json| json.fields(&[name], read))?;
    }
    Ok(found)
}

pub(super) fn name_of<'a>(value: &'a str, field: &'static str) -> Option<Cow<'a, str>> {
    json::scan_str(member(value, field).ok()??, Scanner::name).ok()
}
