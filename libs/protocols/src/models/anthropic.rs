//! Anthropic's Messages API.

use super::{Found, Route, Run, body, messages, unreadable};
use crate::{
    Dialect,
    json::{Kind, Result, Scanner},
};

pub(super) fn route<'a>(method: &str, path: &[&str]) -> Option<Route<'a>> {
    Some(Route::Run(match (method, path) {
        ("POST", ["messages"]) => Run::generating(Dialect::Anthropic),
        ("POST", ["messages", "count_tokens"]) => Run::free(),
        ("POST", ["messages", "batches"]) => Run::deferred().read_by(batch),
        _ => return None,
    }))
}

fn batch<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    json.fields(&["requests"], |json, _| {
        json.array(|json| {
            json.fields(&["params"], |json, _| found.batch_item(json, body::read, false))
        })
    })?;
    found.models_are_inside();
    Ok(())
}

/// The models to try next. Gateways take plain names here too.
pub(super) fn fallbacks<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    if json.kind() != Kind::Array {
        return Err(unreadable("fallbacks", "it names no models. List each one"));
    }
    json.array(|json| match json.kind() {
        Kind::String => found.model(json.string()?),
        _ => found.fallback(json, body::read),
    })
}

/// A container runs code on the provider's side, and its skills are stored there.
pub(super) fn container<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    json.fields(&["id", "skills"], |json, name| match name {
        "id" => found.plugin("container"),
        _ => json.array(|json| {
            let mut id = None;
            json.fields(&["skill_id"], |json, _| json.name().map(|name| id = Some(name)))?;
            found.plugin(format!("skill:{}", id.unwrap_or_default()))
        }),
    })
}

/// Settings for compaction may tell the model how to summarise.
pub(super) fn compaction<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    match json.kind() {
        Kind::Array => json.array(|json| compaction(found, json)),
        Kind::Object => json.fields(&["edits", "instructions"], |json, name| match name {
            "edits" => compaction(found, json),
            _ => messages::instruction(found, json.skip()?),
        }),
        _ => Ok(()),
    }
}
