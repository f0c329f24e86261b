//! YAML as promptfoo reads it, and as it was spelt.

use std::fmt;

use anyhow::Result;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    Ok(serde_saphyr::from_str_with_options(text, options())?)
}

/// The `document` that `text` parses to, with each number as the text that it was written with.
pub fn spelt(text: &str, document: &Value) -> Result<Value> {
    Ok(serde_saphyr::with_deserializer_from_str_with_options(text, options(), |yaml| {
        Spelt { text, value: document }.deserialize(yaml)
    })?)
}

fn options() -> serde_saphyr::Options {
    // As in promptfoo, `no` is a word. A large suite has more nodes than the default budget.
    serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        budget: serde_saphyr::budget! { max_nodes: 4_000_000, max_events: 8_000_000, enforce_alias_anchor_ratio: false },
    }
}

/// A second reading of one value. The first tells it where the numbers are.
#[derive(Clone, Copy)]
struct Spelt<'a> {
    text: &'a str,
    value: &'a Value,
}

impl Spelt<'_> {
    fn source(self, span: serde_saphyr::Span) -> Option<Value> {
        let start = span.byte_offset()? as usize;
        Some(self.text.get(start..start + span.byte_len()? as usize)?.into())
    }
}

impl<'de> DeserializeSeed<'de> for Spelt<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<Value, D::Error> {
        match self.value {
            Value::Number(_) => {
                let span = Spanned::<IgnoredAny>::deserialize(yaml)?.defined.span();
                Ok(self.source(span).unwrap_or_else(|| self.value.clone()))
            }
            Value::Array(_) => yaml.deserialize_seq(self),
            Value::Object(_) => yaml.deserialize_map(self),
            _ => Value::deserialize(yaml),
        }
    }
}

impl<'de> Visitor<'de> for Spelt<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("what the first reading found")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut yaml: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) =
            yaml.next_element_seed(Spelt { value: &self.value[items.len()], ..self })?
        {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut yaml: A) -> Result<Value, A::Error> {
        let mut members = Map::new();
        while let Some(name) = yaml.next_key::<String>()? {
            let value = yaml.next_value_seed(Spelt { value: &self.value[&name], ..self })?;
            members.insert(name, value);
        }
        Ok(members.into())
    }
}
