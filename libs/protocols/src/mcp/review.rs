//! What a server's messages may show to a client.
//!
//! A result is judged by what it holds, not by the request that it claims to answer. So a list is
//! filtered on whichever stream it comes, under whichever id, and when it is replayed.

use std::collections::BTreeMap;

use remit_policy::{
    catalog::{Catalog, Definition},
    refusal::Code,
};
use serde_json::value::RawValue;

use super::{
    Edit, Message, Messages, Rejection, is_noise,
    message::{Outcome, name_of},
    unreadable,
};
use crate::{
    json::{self, Result},
    request::quoted,
};

/// A client may keep a filtered list only about as long as drift takes to be noticed.
const MAX_TTL_MS: u32 = 5000;

/// Decides for one caller, and hears what the server says.
pub trait Guard {
    /// Removes the tools that a call would not be allowed.
    fn narrow(&mut self, page: &mut Catalog);
    fn accept_instructions(&mut self, instructions: Option<Definition>) -> Result;
    /// Whether the server's prompts and resources are open.
    fn opens_content(&mut self) -> bool;
    fn allow_sampling(&mut self) -> Result;
    fn owns_task(&mut self, id: &str) -> bool;
    fn started_task(&mut self, id: &str);
    fn tools_changed(&mut self);
    /// Answers a request of the server's that the client will never see.
    fn answer_server(&mut self, error: String);
    fn answered(&mut self, id: &str, failed: bool);

    /// Whether this is the reply to a call of a tool with this id.
    fn is_tool_call(&mut self, _id: &str) -> bool {
        false
    }

    /// Fails if the call has been stopped, where that does not end the stream itself.
    fn allow_answer(&mut self, _id: &str) -> Result {
        Ok(())
    }
}

/// Reviews a body or an event's data.
pub fn review(bytes: &[u8], guard: &mut impl Guard) -> Result<Edit> {
    if is_noise(bytes) {
        return Ok(Edit::Keep);
    }
    let edit = Messages::read(bytes).and_then(|messages| match messages {
        Messages::One(message) => review_one(&message, guard),
        Messages::Batch(batch) => review_batch(&batch, guard),
    });
    edit.map_err(unreadable)
}

/// Says whether a page of tools differs from what is known. Revisions without tasks have no
/// `execution`, so a tool that lacks only that is taken as the known one.
pub fn align(page: &mut Catalog, known: &Catalog) -> bool {
    let without_execution = |tool: &Definition| {
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(&tool.json).ok()?;
        fields.remove("execution")?;
        Definition::new(&serde_json::to_string(&fields).ok()?).digest
    };
    let mut differs = false;
    for (name, tool) in &mut page.tools {
        match known.tools.get(name) {
            Some(known) if known.digest == tool.digest => {}
            Some(known) if tool.digest.is_some() && without_execution(known) == tool.digest => {
                tool.clone_from(known);
            }
            _ => differs = true,
        }
    }
    differs
}

fn review_batch(batch: &[Message], guard: &mut impl Guard) -> Result<Edit> {
    let edits: Vec<_> = batch.iter().map(|one| review_one(one, guard)).collect::<Result<_>>()?;
    if edits.iter().all(|edit| *edit == Edit::Keep) {
        return Ok(Edit::Keep);
    }
    let kept = batch.iter().zip(&edits).filter_map(|(message, edit)| match edit {
        Edit::Keep => Some(message.text),
        Edit::Replace(text) => Some(text),
        Edit::Drop => None,
    });
    let kept: Vec<_> = kept.collect();
    Ok(if kept.is_empty() { Edit::Drop } else { Edit::Replace(format!("[{}]", kept.join(","))) })
}

fn review_one(message: &Message, guard: &mut impl Guard) -> Result<Edit> {
    let id = message.id.unwrap_or("null");
    if let Some(method) = message.method.as_deref() {
        let Err(refusal) = allow_method(method, guard) else { return Ok(Edit::Keep) };
        if message.id.is_some() {
            guard.answer_server(Rejection::from(refusal).error(id));
        }
        return Ok(Edit::Drop);
    }
    let result = message.result.as_ref();
    let allowed =
        guard.allow_answer(id).and_then(|()| result.map_or(Ok(()), |it| allow_result(it, guard)));
    guard.answered(id, result.is_none_or(|result| result.is_error) || allowed.is_err());
    if let Err(refusal) = allowed {
        return Ok(Edit::Replace(Rejection::from(unreadable(refusal)).error(id)));
    }
    // A tool's own data may use any names. A list that strays in under the same id has no content.
    let Some(result) = result.filter(|result| !(result.has_content && guard.is_tool_call(id)))
    else {
        return Ok(Edit::Keep);
    };
    let edits = filter_lists(result, guard)?;
    Ok(if edits.is_empty() { Edit::Keep } else { Edit::Replace(json::splice(message.text, edits)) })
}

fn allow_method(method: &str, guard: &mut impl Guard) -> Result {
    match method {
        "sampling/createMessage" => return guard.allow_sampling(),
        "notifications/tools/list_changed" => guard.tools_changed(),
        "ping" | "roots/list" | "elicitation/create" => {}
        "tasks/get" | "tasks/result" | "tasks/cancel" | "tasks/list" => {}
        _ if method.starts_with("notifications/") => {}
        _ => {
            return Err(Code::RouteNotSupported
                .because(format!("A server may not ask its client for {}.", quoted(method))));
        }
    }
    Ok(())
}

fn allow_result(result: &Outcome, guard: &mut impl Guard) -> Result {
    if result.is_handshake {
        guard.accept_instructions(result.profile())?;
    }
    if let Some(id) = result.task_id.filter(|id| id.starts_with('"')) {
        guard.started_task(&json::decode(id)?);
    }
    let Some(requests) = result.input_requests else { return Ok(()) };
    json::scan_str(requests, |json| {
        json.members(|json, _| {
            json.fields(&["method"], |json, _| allow_method(&json.name()?, guard))
        })
    })
}

fn filter_lists<'a>(
    result: &Outcome<'a>,
    guard: &mut impl Guard,
) -> Result<Vec<(&'a str, String)>> {
    let mut edits = Vec::new();
    let is_list = |text: &&str| text.starts_with('[');
    if let Some(tools) = result.tools.filter(is_list) {
        let mut page = Catalog::default();
        result.add_tools(&mut page)?;
        guard.narrow(&mut page);
        let shown =
            |tool| name_of(tool, "name").is_some_and(|name| page.tools.contains_key(&*name));
        edits.push((tools, json::retain(tools, |tool| Ok(shown(tool)))?));
    }
    for list in result.content_lists.iter().copied().filter(is_list) {
        edits.push((list, if guard.opens_content() { list } else { "[]" }.to_owned()));
    }
    if let Some(tasks) = result.tasks.filter(is_list) {
        let owned = |task| Ok(name_of(task, "taskId").is_some_and(|id| guard.owns_task(&id)));
        edits.push((tasks, json::retain(tasks, owned)?));
    }
    if !edits.is_empty() {
        let too_long = |ttl: &&str| ttl.parse().is_ok_and(|ms: f64| ms > MAX_TTL_MS.into());
        edits.extend(result.cache_scope.map(|scope| (scope, r#""private""#.to_owned())));
        edits.extend(result.ttl.filter(too_long).map(|ttl| (ttl, MAX_TTL_MS.to_string())));
        edits.retain(|(old, new)| old != new);
    }
    Ok(edits)
}
