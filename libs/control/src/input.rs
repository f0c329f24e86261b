//! Reading what callers send, with errors that name the field.

use jiff::{Timestamp, civil::Date};
use remit_policy::digest::canonical;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use utoipa::ToSchema;

use crate::Denial;

/// Leaves room for the diffs and snapshots that wrap a value, under the 128 that readers allow.
const MAX_DEPTH: usize = 64;
const MAX_REASON_CHARS: usize = 200;
const MAX_NOTE_CHARS: usize = 4000;

/// Reads JSON that has one reading only, and that PostgreSQL can store.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Denial> {
    let not_json = |cause: &dyn std::fmt::Display| {
        Denial::invalid(format!("The body is not valid JSON: {cause}"))
    };
    let text = std::str::from_utf8(bytes).map_err(|error| not_json(&error))?;
    let text = text.trim_start_matches('\u{feff}');
    let text = if text.trim().is_empty() { "{}" } else { text };
    canonical(text).map_err(|error| not_json(&error))?;
    let value: Value = serde_json::from_str(text).map_err(|error| not_json(&error))?;
    if holds_nul(&value) {
        return Err(Denial::invalid("Text must not hold the character U+0000."));
    }
    if is_too_deep(&value) {
        return Err(Denial::invalid(format!("The body is nested deeper than {MAX_DEPTH} levels.")));
    }
    if !value.is_object() {
        return Err(Denial::invalid("The body must be a JSON object."));
    }
    read(value)
}

pub fn read<T: DeserializeOwned>(value: Value) -> Result<T, Denial> {
    serde_path_to_error::deserialize(value).map_err(|error| Denial::invalid(error.to_string()))
}

pub(crate) fn is_too_deep(value: &Value) -> bool {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    depth(value) > MAX_DEPTH
}

/// The end of something: a time, or a date that holds to its end in UTC. Whatever lies in the year
/// 9999 means never, and is kept as that year's start, which every reader can hold.
pub fn end(field: &str, text: &str) -> Result<Timestamp, Denial> {
    let end_of_day = || {
        let day_after = Date::strptime("%F", text).ok()?.tomorrow().ok()?;
        format!("{day_after}T00:00:00Z").parse().ok()
    };
    let never = Timestamp::constant(253_370_764_800, 0);
    let end = text.parse().ok().or_else(end_of_day).or(text.starts_with("9999-").then_some(never));
    let end = end.filter(|&end| end >= Timestamp::UNIX_EPOCH).map(|end| end.min(never));
    end.ok_or_else(|| {
        Denial::invalid(format!(
            "{field}: a time such as 2030-01-31T00:00:00Z, or a date such as 2030-01-31"
        ))
    })
}

/// When a token or a key ends, if it does.
pub fn expiry(text: Option<&str>, now: Timestamp) -> Result<Option<Timestamp>, Denial> {
    match text.map(|text| end("expires_at", text)).transpose()? {
        Some(end) if end <= now => Err(Denial::invalid("expires_at: must be in the future")),
        end => Ok(end),
    }
}

pub(crate) fn holds_nul(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains('\0'),
        Value::Array(items) => items.iter().any(holds_nul),
        Value::Object(members) => {
            members.iter().any(|(key, item)| key.contains('\0') || holds_nul(item))
        }
        _ => false,
    }
}

/// Text of 1 to `max` characters that is not all spaces.
pub fn text(field: &str, text: &str, max: usize) -> Result<(), Denial> {
    if text.trim().is_empty() || text.chars().count() > max {
        return Err(Denial::invalid(format!("{field}: 1 to {max} characters")));
    }
    Ok(())
}

/// Text that names something: one line, with no space around it.
pub fn label(field: &str, label: &str) -> Result<(), Denial> {
    text(field, label, 128)?;
    if label.trim() != label || label.contains(char::is_control) {
        return Err(Denial::invalid(format!(
            "{field}: no control characters, and no space at either end"
        )));
    }
    Ok(())
}

/// A name that is safe in a path: lower-case letters and digits, with `punctuation` between them.
pub fn name(field: &str, name: &str, punctuation: &str) -> Result<(), Denial> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let inside = name.chars().all(|c| plain(c) || punctuation.contains(c));
    if inside && name.len() <= 128 && name.starts_with(plain) && name.ends_with(plain) {
        return Ok(());
    }
    Err(Denial::invalid(format!(
        "{field}: 1 to 128 lower-case letters, digits or any of `{punctuation}`, with a letter or digit at each end"
    )))
}

pub fn reason(reason: &str) -> Result<(), Denial> {
    text("reason", reason, MAX_REASON_CHARS)
}

/// A body that gives only a reason.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Reason {
    /// At most 200 characters.
    pub reason: Option<String>,
}

impl Reason {
    pub fn required(self) -> Result<String, Denial> {
        let text = self.reason.unwrap_or_default();
        reason(&text).map(|()| text)
    }

    pub fn optional(self) -> Result<Option<String>, Denial> {
        let given = self.reason.filter(|text| !text.is_empty());
        given.as_deref().map(reason).transpose().map(|_| given)
    }
}

/// Optional free text, in which a blank means none.
pub fn note(field: &str, note: Option<String>) -> Result<Option<String>, Denial> {
    let given = note.filter(|note| !note.trim().is_empty());
    given.as_deref().map(|note| text(field, note, MAX_NOTE_CHARS)).transpose().map(|_| given)
}
