//! YAML as promptfoo reads it, and as it was spelt.

use std::fmt;

use anyhow::Result;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    Ok(serde_saphyr::from_str_with_options(text, options())?)
}

/// The `document` that `text` parses to, with each number as the text that it was written with.
pub fn spelt(text: &str, document: &Value) -> Result<Value> {
    Ok(serde_saphyr::with_deserializer_from_str_with_options(text, options(), |yaml| {
        Spelt(document).deserialize(yaml)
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

/// The parser gives a scalar's text only when asked for a string, so the first reading says when to ask.
struct Spelt<'a>(&'a Value);

impl<'de> DeserializeSeed<'de> for Spelt<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<Value, D::Error> {
        match self.0 {
            Value::Number(_) => String::deserialize(yaml).map(Value::String),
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
        while let Some(item) = yaml.next_element_seed(Spelt(&self.0[items.len()]))? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut yaml: A) -> Result<Value, A::Error> {
        let mut members = Map::new();
        while let Some(name) = yaml.next_key::<String>()? {
            let value = yaml.next_value_seed(Spelt(&self.0[&name]))?;
            members.insert(name, value);
        }
        Ok(members.into())
    }
}
