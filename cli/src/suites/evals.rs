//! OpenAI evals samples: a JSON object for each, with an `input` and its `ideal` answers.

use std::collections::HashMap;

use anyhow::Result;
use remit_policy::{
    digest::canonical,
    evaluation::{Assertion, AssertionKind, Case, Speaker, Turn},
};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::reading::Reading;

/// How a reply is compared with `ideal`. The file does not say.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Match {
    /// The reply begins with it, as in the `Match` eval, up to the end of a word or number
    #[default]
    StartsWith,
    Equals,
    /// As in the `Includes` eval
    Contains,
    /// It is the reply's last number
    Numeric,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    content: Value,
    name: Option<String>,
}

pub fn read(text: &str, how: Match) -> Result<Reading> {
    let mut reading = Reading::default();
    let (mut line, mut counted, mut noted) = (1, 0, false);
    for sample in samples(text) {
        let at = sample.as_ptr().addr() - text.as_ptr().addr();
        (line, counted) = (line + text[counted..at].matches('\n').count(), at);
        match case(sample, how) {
            Ok((case, has_system)) => {
                if has_system && !std::mem::replace(&mut noted, true) {
                    reading.note(line, "from here on, a system message is sent as the user's, because a gate sends the release's own instructions");
                }
                reading.add(line, case);
            }
            Err(why) => reading.problem(line, why),
        }
    }
    reading.finish()
}

/// One a line, unless the file as a whole is JSON: an array, or objects spread over lines.
fn samples(text: &str) -> Vec<&str> {
    let stream = || serde_json::Deserializer::from_str(text).into_iter().collect();
    match serde_json::from_str::<Vec<&RawValue>>(text).or_else(|_| stream()) {
        Ok(values) => values.into_iter().map(RawValue::get).collect(),
        Err(_) => text.lines().filter(|line| !line.trim().is_empty()).collect(),
    }
}

/// With whether it had a system message.
fn case(sample: &str, how: Match) -> Result<(Case, bool), String> {
    let not_json = |error: &dyn std::fmt::Display| {
        format!("is not valid JSON ({error})").replace("line 1 ", "")
    };
    let fields: Value = serde_json::from_str(sample).map_err(|error| not_json(&error))?;
    canonical(sample).map_err(|error| not_json(&error))?;
    let messages: Vec<Message> = match &fields["input"] {
        Value::Null => return Err("has no `input`".into()),
        text @ Value::String(_) => {
            vec![Message { role: "user".into(), content: text.clone(), name: None }]
        }
        list => Deserialize::deserialize(list).map_err(|error| format!("`input`: {error}"))?,
    };
    let has_system =
        messages.iter().any(|message| !["user", "assistant"].contains(&&*message.role));
    let mut history = messages.into_iter().map(turn).collect::<Result<Vec<_>, _>>()?;
    let last = history.pop().filter(|last| last.role == Speaker::User);
    let input = last.ok_or("`input` does not end with the user's message")?.content;
    let mut ideal = fields.get("ideal").ok_or("has no `ideal`")?.clone();
    if ideal.is_number() {
        // It is compared as text, so `1.50` must not become `1.5`.
        let written: HashMap<String, &RawValue> =
            serde_json::from_str(sample).map_err(|error| not_json(&error))?;
        ideal = written["ideal"].get().into();
    }
    let blank = ideal.is_null() || ideal.as_str().is_some_and(|text| text.trim().is_empty());
    let assert = if blank { Vec::new() } else { vec![assertion(&ideal, how)] };
    let id = match &fields["id"] {
        Value::Number(number) => number.to_string(),
        other => other.as_str().unwrap_or_default().into(),
    };
    Ok((Case { id, input, history, assert, ..Case::default() }, has_system))
}

fn turn(Message { role, content, name }: Message) -> Result<Turn, String> {
    let role = match (role.as_str(), name.as_deref()) {
        ("assistant", _) | ("system", Some("example_assistant")) => Speaker::Assistant,
        ("user" | "system" | "developer", _) => Speaker::User,
        _ => return Err(format!("Remit cannot send a message with the role `{role}`")),
    };
    let texts = match &content {
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
        other => other.as_str().map(|text| vec![text]),
    };
    Ok(Turn { role, content: texts.ok_or("a message holds something other than text")?.join("\n") })
}

fn assertion(ideal: &Value, how: Match) -> Assertion {
    let only = ideal.as_array().filter(|list| list.len() == 1).map_or(ideal, |list| &list[0]);
    let new = |kind| Assertion::new(kind, only.clone());
    match how {
        Match::StartsWith => Assertion { prefix: true, ..new(AssertionKind::Equals) },
        Match::Equals => new(AssertionKind::Equals),
        Match::Contains => Assertion { any: true, ..new(AssertionKind::Contains) },
        Match::Numeric => new(AssertionKind::Numeric),
    }
}
