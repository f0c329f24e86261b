//! A function offered to a model, read alike from every provider's spelling.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use crate::digest::{Digest, JsonError, canonical};

/// Objects in which providers nest a definition.
const WRAPPERS: &[&str] = &["function", "custom", "toolSpec"];
const SCHEMA_FIELDS: &[&str] =
    &["input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema"];
/// These steer transport, caching or decoding. They tell the model nothing, and clients vary them.
const IGNORED_FIELDS: &[&str] =
    &["cache_control", "defer_loading", "eager_input_streaming", "strict"];

/// What a function tells the model.
#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    pub name: String,
    /// Of everything but the name, which frameworks prefix when they mirror a tool.
    pub digest: Digest,
}

impl Signature {
    pub fn read(definition: &str) -> Result<Self, JsonError> {
        let text = canonical(definition)?;
        let mut fields = normalise(&text)?;
        // A provider's built-in client tool may have only a type.
        let name = fields.remove("name").or(fields.get("type").copied());
        let name = name.and_then(|name| serde_json::from_str(name.get()).ok());
        let name = name.ok_or_else(|| JsonError::new("a function needs a `name`"))?;
        Ok(Self { name, digest: Digest::of_json(&fields)? })
    }
}

fn members(object: &str) -> Result<BTreeMap<String, &RawValue>, JsonError> {
    serde_json::from_str(object).map_err(|_| JsonError::new("a function must be an object"))
}

/// The fields of canonical JSON, unwrapped and under OpenAI's names.
fn normalise(text: &str) -> Result<BTreeMap<String, &RawValue>, JsonError> {
    let mut outer = members(text)?;
    let wrapped = WRAPPERS.iter().find_map(|wrapper| outer.remove(*wrapper));
    let inner = wrapped.map(|inner| members(inner.get())).transpose()?.unwrap_or_default();
    let mut fields = BTreeMap::new();
    for (mut name, mut value) in outer.into_iter().chain(inner) {
        let says_nothing = matches!(value.get(), "null" | "\"\"")
            || (name == "type" && matches!(value.get(), "\"function\"" | "\"custom\""));
        if says_nothing || IGNORED_FIELDS.contains(&name.as_str()) {
            continue;
        }
        if SCHEMA_FIELDS.contains(&name.as_str()) {
            name = "parameters".into();
            // Bedrock nests the schema once more.
            let nested = members(value.get()).ok().filter(|schema| schema.len() == 1);
            value = nested.and_then(|schema| schema.get("json").copied()).unwrap_or(value);
        }
        if fields.contains_key(&name) {
            return Err(JsonError::new(format!("a function gives its `{name}` twice")));
        }
        fields.insert(name, value);
    }
    Ok(fields)
}

/// A function that a manifest declares, in any provider's shape. It is kept as
/// `{name, description, parameters}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Function {
    pub definition: Value,
    pub signature: Signature,
}

impl TryFrom<Value> for Function {
    type Error = JsonError;

    fn try_from(written: Value) -> Result<Self, JsonError> {
        let text = canonical(&written.to_string())?;
        let definition = serde_json::to_value(normalise(&text)?).map_err(JsonError::new)?;
        Ok(Self { signature: Signature::read(&definition.to_string())?, definition })
    }
}

impl From<Function> for Value {
    fn from(function: Function) -> Self {
        function.definition
    }
}
