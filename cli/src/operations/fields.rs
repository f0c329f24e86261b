//! An operation's parameters and body fields, as arguments and flags.

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, ArgMatches};
use serde_json::Value;

use crate::document;

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Path,
    Query,
    Body,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Boolean,
    /// Of text.
    List,
    /// A number, an object or a list of objects.
    Yaml,
}

#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub place: Place,
    kind: Kind,
    pub required: bool,
    help: String,
}

pub fn of(api: &Value, path: &str, operation: &Value) -> Vec<Field> {
    let field = |name: &str, place, required, schema: &Value, description: &Value| {
        let resolved = resolve(api, schema);
        let kind = match type_of(resolved) {
            "boolean" => Kind::Boolean,
            "string" => Kind::Text,
            _ if place != Place::Body => Kind::Text,
            "array" if type_of(resolve(api, &resolved["items"])) == "string" => Kind::List,
            _ => Kind::Yaml,
        };
        let mut help = help(description);
        let choices = resolved.get("enum").or(resolve(api, &resolved["items"]).get("enum"));
        if let Some(choices) = choices {
            help = format!("{help} [{}]", crate::output::cell(choices)).trim().into();
        }
        Field { name: name.into(), place, kind, required, help }
    };
    let in_path = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let mut fields: Vec<_> =
        in_path.map(|name| field(name, Place::Path, true, &Value::Null, &Value::Null)).collect();
    for one in items(&operation["parameters"]).filter(|one| one["in"] == "query") {
        let name = one["name"].as_str().unwrap_or_default();
        fields.push(field(
            name,
            Place::Query,
            one["required"] == true,
            &one["schema"],
            &one["description"],
        ));
    }
    let body = &operation["requestBody"]["content"]["application/json"]["schema"];
    for (name, schema, required) in properties(api, body) {
        if !fields.iter().any(|other| other.place != Place::Path && other.name == name) {
            fields.push(field(name, Place::Body, required, schema, description(schema)));
        }
    }
    fields
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Sees through references and optional values.
fn resolve<'a>(api: &'a Value, schema: &'a Value) -> &'a Value {
    let referred = schema["$ref"].as_str().and_then(|at| api.pointer(at.strip_prefix('#')?));
    let present: Vec<_> = items(&schema["oneOf"]).filter(|one| one["type"] != "null").collect();
    match (referred, present.as_slice()) {
        (Some(inner), _) | (_, &[inner]) => resolve(api, inner),
        _ => schema,
    }
}

fn type_of(schema: &Value) -> &str {
    let types = items(&schema["type"]).chain([&schema["type"]]);
    types.filter_map(Value::as_str).find(|name| *name != "null").unwrap_or_default()
}

fn description(schema: &Value) -> &Value {
    items(&schema["oneOf"]).find_map(|one| one.get("description")).unwrap_or(&schema["description"])
}

/// Each property of an object, its flattened parts included, and whether it is required.
pub fn properties<'a>(api: &'a Value, schema: &'a Value) -> Vec<(&'a str, &'a Value, bool)> {
    let schema = resolve(api, schema);
    let required = |name: &str| items(&schema["required"]).any(|other| other == name);
    let own = schema["properties"].as_object().into_iter().flatten();
    let own = own.map(|(name, property)| (name.as_str(), property, required(name)));
    own.chain(items(&schema["allOf"]).flat_map(|part| properties(api, part))).collect()
}

/// On one line, and with no full stop, like the rest of the help.
pub fn help(description: &Value) -> String {
    description.as_str().unwrap_or_default().replace('\n', " ").trim_end_matches('.').into()
}

impl Field {
    /// Apart from the ids of global flags, and from a path parameter of the same name.
    pub fn id(&self) -> String {
        format!("{}-{}", self.place as u8, self.name)
    }

    /// A required field of the body may come from the flag `file` instead.
    pub fn flag(&self, file: &'static str) -> Arg {
        let arg = Arg::new(self.id()).value_name(self.name.to_uppercase()).help(&self.help);
        let arg = match self.place {
            Place::Path => {
                return arg
                    .required(true)
                    .value_parser(clap::builder::NonEmptyStringValueParser::new());
            }
            Place::Body if self.required => arg.required_unless_present(file),
            _ => arg.required(self.required),
        };
        let arg = arg.long(self.name.replace('_', "-"));
        match self.kind {
            Kind::Text => arg,
            Kind::Boolean => {
                let arg = arg.num_args(0..=1).require_equals(true).default_missing_value("true");
                arg.value_parser(["true", "false"]).hide_possible_values(true).value_name("BOOL")
            }
            Kind::List => arg.action(ArgAction::Append),
            Kind::Yaml => arg.value_name("YAML"),
        }
    }

    pub fn value(&self, matches: &ArgMatches) -> Result<Value> {
        let texts =
            matches.get_many::<String>(&self.id()).into_iter().flatten().map(String::as_str);
        match self.kind {
            Kind::Text => Ok(texts.collect::<String>().into()),
            // Commas part names, but belong to a sentence, such as an instruction.
            Kind::List => {
                let parts = |text| {
                    str::splitn(text, if str::contains(text, ' ') { 1 } else { usize::MAX }, ',')
                };
                Ok(texts.flat_map(parts).filter(|part| !part.is_empty()).collect())
            }
            Kind::Boolean | Kind::Yaml => document::parse(&texts.collect::<String>())
                .with_context(|| format!("--{}", self.name.replace('_', "-"))),
        }
    }
}
