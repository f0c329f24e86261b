//! Lists of models, cut down to those that the caller may use.

use remit_policy::{
    call::Call,
    refusal::{Code, Refusal},
    upstream::Protocol,
};

use super::call_to_model;
use crate::json::{self, Kind, Result};

/// A reply that lists the models of an upstream of this protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModelList(pub(super) Protocol);

/// The reply without the models whose call is not `allowed`. Every other byte is kept.
pub fn filter_models(
    list: ModelList,
    body: &[u8],
    allowed: impl Fn(&Call) -> bool,
) -> std::result::Result<Vec<u8>, Refusal> {
    let callable = |name: &str| call_to_model(list.0, name).is_ok_and(|call| allowed(&call));
    filtered(body, callable).map(String::into_bytes).map_err(|fault| {
        Code::UpstreamFailed
            .because(format!("The upstream's list of models is unreadable. {fault}"))
    })
}

fn filtered<'a>(body: &'a [u8], callable: impl Fn(&str) -> bool) -> Result<String> {
    let text = json::utf8(body)?;
    // Providers name the array differently, and some send two, so each one is filtered.
    let mut arrays = Vec::new();
    json::scan_str(text, |json| {
        let mut note = |value: &'a str| arrays.extend(value.starts_with('[').then_some(value));
        match json.kind() {
            Kind::Array => json.skip().map(note),
            _ => json.members(|json, _| json.skip().map(&mut note)),
        }
    })?;
    let keep = |entry| Ok(name(entry).is_some_and(|name| callable(&name)));
    let edits = arrays.into_iter().map(|array| Ok((array, json::retain(array, keep)?)));
    Ok(json::splice(text, edits.collect::<Result<Vec<_>>>()?))
}

/// What a client would call the model by. Beside an `id`, a `name` is only for display.
fn name(entry: &str) -> Option<String> {
    const FIELDS: [&str; 3] = ["id", "model", "name"];
    let mut names = [None, None, None];
    json::scan_str(entry, |json| {
        json.fields(&FIELDS, |json, field| {
            let rank = FIELDS.iter().position(|known| *known == field).unwrap_or_default();
            names[rank] = Some(json.string()?);
            Ok(())
        })
    })
    .ok()?;
    names.into_iter().flatten().next().map(Into::into)
}
