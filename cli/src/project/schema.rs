//! The JSON Schema of `remit.yaml`, cut from the API's description.

use serde_json::{Map, Value, json};

use crate::operations::properties;

const SCHEMAS: &str = "#/components/schemas/";

pub fn of(api: &Value) -> Value {
    let object = |name: &str| {
        let fields = properties(api, &api["components"]["schemas"][name]).into_iter();
        let fields: Map<_, _> =
            fields.map(|(name, schema, _)| (name.into(), schema.clone())).collect();
        json!({"type": "object", "properties": fields, "additionalProperties": false})
    };
    let mut upstream = object("UpstreamSettings");
    upstream["properties"]["environments"] = json!({"type": "object", "description": "For some environments, the settings that differ."});

    let mut schema = object("ApplicationBody");
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["required"] = json!(["name"]);
    // These take a second form that the API's description leaves out.
    let fields = &mut schema["properties"];
    fields["instructions"]["type"] = json!(["array", "string"]);
    fields["overlap"]["type"] = json!(["string", "number"]);
    fields["upstreams"]["type"] = json!(["array", "object"]);
    fields["upstreams"]["additionalProperties"] = upstream;

    let mut used = Map::new();
    collect(api, &schema, &mut used);
    schema["components"] = json!({"schemas": used});
    schema
}

/// Copies the schemas that `schema` refers to, and theirs.
fn collect(api: &Value, schema: &Value, used: &mut Map<String, Value>) {
    match schema {
        Value::Object(fields) => fields.values().for_each(|inner| collect(api, inner, used)),
        Value::Array(items) => items.iter().for_each(|inner| collect(api, inner, used)),
        Value::String(text) => {
            let Some(name) = text.strip_prefix(SCHEMAS) else { return };
            let referred = &api["components"]["schemas"][name];
            if used.insert(name.into(), referred.clone()).is_none() {
                collect(api, referred, used);
            }
        }
        _ => {}
    }
}
