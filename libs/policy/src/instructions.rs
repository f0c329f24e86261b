//! The system prompts that a release may send.

use std::borrow::Cow;

use memchr::memmem;
use serde::{Deserialize, Serialize};

/// A system prompt in which each `{{placeholder}}` stands for any text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Template {
    text: String,
    /// Where each placeholder lies, braces included.
    placeholders: Vec<std::ops::Range<usize>>,
}

impl Template {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, message: &str) -> bool {
        let (Some(first), Some(last)) = (self.placeholders.first(), self.placeholders.last())
        else {
            return self.text == message;
        };
        let middle = message
            .strip_prefix(&self.text[..first.start])
            .and_then(|rest| rest.strip_suffix(&self.text[last.end..]));
        // Taking the earliest occurrence of each fixed piece leaves the most room for the next.
        let rest = self.placeholders.windows(2).fold(middle, |rest, pair| {
            let (rest, fixed) = (rest?, &self.text[pair[0].end..pair[1].start]);
            Some(&rest[memmem::find(rest.as_bytes(), fixed.as_bytes())? + fixed.len()..])
        });
        rest.is_some()
    }

    /// The prompt with its placeholders filled, or the name of the first that has no value.
    pub fn fill<'v>(&self, value: impl Fn(&str) -> Option<&'v str>) -> Result<String, &str> {
        let (mut out, mut copied) = (String::new(), 0);
        for range in &self.placeholders {
            let name = self.text[range.start + 2..range.end - 2].trim();
            out.extend([&self.text[copied..range.start], value(name).ok_or(name)?]);
            copied = range.end;
        }
        Ok(out + &self.text[copied..])
    }
}

impl From<String> for Template {
    fn from(text: String) -> Self {
        // Only a name makes a placeholder, so JSON in a prompt stays fixed text.
        let in_name = |c: char| c.is_alphanumeric() || "_.-".contains(c);
        let placeholder = |start: usize| {
            let inside = text[start..].strip_prefix("{{")?.trim_start_matches(' ');
            let after = inside.trim_start_matches(in_name);
            let rest = after.trim_start_matches(' ').strip_prefix("}}")?;
            (after.len() < inside.len()).then(|| start..text.len() - rest.len())
        };
        let placeholders = text.match_indices('{').filter_map(|(at, _)| placeholder(at)).collect();
        Self { text, placeholders }
    }
}

impl From<Template> for String {
    fn from(template: Template) -> Self {
        template.text
    }
}

/// One system message in a call.
#[derive(Clone, Debug, PartialEq)]
pub enum Instruction<'a> {
    /// Its text parts, each a JSON string as it stands in the body, quotes included. They are
    /// decoded only for a release that pins its instructions.
    Text(Vec<&'a str>),
    /// Instructions that Remit cannot see, such as a prompt stored with the provider; names the field.
    Hidden(&'static str),
}

impl Instruction<'_> {
    /// Whether the whole message matches a template, or each of its parts matches one.
    pub fn matches(&self, templates: &[Template]) -> bool {
        let Self::Text(parts) = self else { return false };
        let Some(texts) = parts.iter().map(|part| decode(part)).collect::<Option<Vec<_>>>() else {
            return false;
        };
        let approved = |text: &str| templates.iter().any(|template| template.matches(text));
        texts.iter().all(|text| text.is_empty() || approved(text))
            || (texts.len() > 1 && approved(&texts.concat()))
    }
}

fn decode(json: &str) -> Option<Cow<'_, str>> {
    match json.strip_prefix('"')?.strip_suffix('"')? {
        plain if !plain.contains('\\') => Some(plain.into()),
        _ => serde_json::from_str::<String>(json).ok().map(Cow::Owned),
    }
}
