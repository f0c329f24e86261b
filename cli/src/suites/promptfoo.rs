//! promptfoo's tests, and its YAML: a list of tests, or a whole configuration.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use remit_policy::{evaluation::Case, instructions::Template};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use super::{assertions, reading::Reading, yaml};

/// Where a test has several variables and there is no prompt, one of these is the input.
const INPUT_NAMES: &[&str] = &["input", "question", "query", "prompt", "message", "q"];

/// A test from either format.
#[derive(Clone, Default)]
pub struct Test {
    pub line: usize,
    pub description: String,
    pub vars: BTreeMap<String, String>,
    pub prefix: String,
    pub suffix: String,
    pub expectations: Vec<Expectation>,
}

#[derive(Clone)]
pub struct Expectation {
    pub line: usize,
    pub kind: String,
    pub value: Value,
    pub metric: Option<String>,
}

impl Test {
    pub fn add_to(mut self, reading: &mut Reading, prompt: Option<&str>) {
        let mut case = Case::default();
        let mut usable = true;
        for Expectation { line, kind, value, metric } in std::mem::take(&mut self.expectations) {
            let assertion =
                self.filled(value).and_then(|value| assertions::translate(&kind, value));
            match assertion.and_then(|one| one.validate().map(|()| one)) {
                Ok(mut assertion) => {
                    assertion.dimension = metric.unwrap_or(assertion.dimension);
                    case.assert.push(assertion);
                }
                Err(why) => {
                    reading.problem(line, why);
                    usable = false;
                }
            }
        }
        match self.input(prompt) {
            Err(why) => reading.problem(self.line, why),
            Ok(input) if usable => {
                let input = [self.prefix, input, self.suffix].concat();
                if prompt.is_none() && !self.vars.is_empty() && reading.cases.is_empty() {
                    let names: Vec<_> = self.vars.keys().map(String::as_str).collect();
                    let names = names.join(", ");
                    reading.note(self.line, format!(
                        "from here on, these only fill the release's instructions: {names}. To put them in the input, pass --prompt"
                    ));
                }
                reading
                    .add(self.line, Case { id: self.description, input, vars: self.vars, ..case });
            }
            Ok(_) => {}
        }
    }

    fn input(&mut self, prompt: Option<&str>) -> Result<String, String> {
        if let Some((name, _)) = self.vars.iter().find(|(_, value)| value.starts_with("file://")) {
            return Err(format!("`{name}` is in another file; write its contents here"));
        }
        if let Some(prompt) = prompt {
            let rest = Template::from(prompt.to_owned()).fill(|_| Some("")).unwrap_or_default();
            if rest.contains("{{") || rest.contains("{%") {
                return Err("the prompt may hold only plain `{{name}}` placeholders".into());
            }
            return self.fill(prompt);
        }
        let names: Vec<_> = self.vars.keys().cloned().collect();
        let likely = |name: &&String| INPUT_NAMES.contains(&name.to_lowercase().as_str());
        let candidates: Vec<_> =
            names.iter().filter(|name| names.len() == 1 || likely(name)).collect();
        match (&candidates[..], names.first()) {
            ([name], _) => Ok(self.vars.remove(*name).unwrap_or_default()),
            (_, None) => Err("has no input".into()),
            (_, Some(first)) => Err(format!(
                "any of {} could be the input; say which, as in --prompt '{{{{{first}}}}}'",
                names.join(", ")
            )),
        }
    }

    fn fill(&self, text: &str) -> Result<String, String> {
        let template = Template::from(text.to_owned());
        let filled = template.fill(|name| self.vars.get(name).map(String::as_str));
        filled.map_err(|name| format!("the variable `{name}` has no value"))
    }

    fn filled(&self, value: Value) -> Result<Value, String> {
        match value {
            Value::String(text) => self.fill(&text).map(Value::String),
            Value::Array(items) => items.into_iter().map(|item| self.filled(item)).collect(),
            other => Ok(other),
        }
    }
}

#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    tests: Vec<Spanned<Written>>,
    #[serde(rename = "defaultTest")]
    default_test: Option<Spanned<Written>>,
}

/// Its other fields are read from a second, untyped pass.
#[derive(Deserialize)]
struct Written {
    assert: Option<Vec<Spanned<IgnoredAny>>>,
}

pub fn read(text: &str, prompt: Option<&str>) -> Result<Reading> {
    let document: Value = yaml::parse(text)?;
    let tests = document.get("tests").unwrap_or(&document);
    let Some(tests) = tests.as_array().filter(|tests| !tests.iter().any(Value::is_string)) else {
        bail!(
            "expected a list of tests, alone or under `tests`. If they are in another file, import that"
        );
    };
    if document.get("scenarios").is_some() {
        bail!("Remit cannot read `scenarios`; write them out as `tests`");
    }
    let lines = match document {
        Value::Array(_) => Config { tests: yaml::parse(text)?, default_test: None },
        _ => yaml::parse(text)?,
    };
    let own = prompt.is_none().then(|| own_prompt(&document["prompts"])).transpose()?.flatten();
    let spelt = yaml::spelt(text, &document)?;
    let mut reading = Reading::default();
    let mut defaults = Test::default();
    if let Some(written) = &lines.default_test {
        defaults = test(
            &mut reading,
            defaults,
            written,
            &respelt(&document["defaultTest"], &spelt["defaultTest"]),
        );
    }
    let spelt = spelt.get("tests").unwrap_or(&spelt);
    for (at, (written, fields)) in lines.tests.iter().zip(tests).enumerate() {
        test(&mut reading, defaults.clone(), written, &respelt(fields, &spelt[at]))
            .add_to(&mut reading, prompt.or(own));
    }
    reading.finish()
}

/// A test in which each number that stands for text is as it was written, so `1.10` stays `1.10`.
fn respelt(test: &Value, spelt: &Value) -> Value {
    let keep = |(value, spelt): (&mut Value, &Value)| {
        if value.is_number() {
            *value = spelt.clone();
        }
    };
    let mut test = test.clone();
    for path in ["", "/vars", "/options"] {
        let members = test.pointer_mut(path).and_then(Value::as_object_mut).into_iter().flatten();
        members
            .filter_map(|(name, value)| Some((value, spelt.pointer(path)?.get(name)?)))
            .for_each(keep);
    }
    let assertions = test.get_mut("assert").and_then(Value::as_array_mut).into_iter().flatten();
    for (at, assertion) in assertions.enumerate() {
        let (kind, spelt) = (text(&assertion["type"]), &spelt["assert"][at]["value"]);
        match assertion.get_mut("value") {
            // Other lists and objects are JSON, whose numbers are numbers.
            Some(Value::Array(items)) if kind.contains("contains") => {
                items.iter_mut().zip(spelt.as_array().into_iter().flatten()).for_each(keep);
            }
            Some(value) if !kind.ends_with("numeric") => keep((value, spelt)),
            _ => {}
        }
    }
    test
}

fn own_prompt(prompts: &Value) -> Result<Option<&str>> {
    let only = match prompts {
        Value::Null => return Ok(None),
        Value::Array(list) if list.len() == 1 => &list[0],
        other => other,
    };
    match only.get("raw").unwrap_or(only).as_str() {
        // Without a placeholder it names a file, and as JSON it is a conversation.
        Some(text) if text.contains("{{") && serde_json::from_str::<Value>(text).is_err() => {
            Ok(Some(text))
        }
        _ => bail!(
            "`prompts` is not one prompt written in place. Give the user's message with --prompt, as in --prompt '{{{{question}}}}'"
        ),
    }
}

fn test(reading: &mut Reading, mut test: Test, written: &Spanned<Written>, fields: &Value) -> Test {
    let line = written.referenced.line() as usize;
    test.line = line;
    let options =
        members(&fields["options"]).map(|(name, value)| (format!("options.{name}"), value));
    for (name, value) in members(fields).map(|(name, value)| (name.clone(), value)).chain(options) {
        match (name.as_str(), value) {
            (_, Value::Null) | ("assert" | "metadata", _) | ("options", Value::Object(_)) => {}
            ("description", _) => test.description = text(value),
            ("options.prefix", _) => test.prefix = text(value),
            ("options.suffix", _) => test.suffix = text(value),
            ("vars", Value::Object(vars)) => {
                for (name, value) in vars {
                    if value.is_array() {
                        reading.problem(
                            line,
                            format!("`{name}` is a list; write a test for each value"),
                        );
                    }
                    test.vars.insert(name.clone(), text(value));
                }
            }
            _ => other(reading, line, &name),
        }
    }
    let lines = written.value.assert.iter().flatten().map(|one| one.referenced.line() as usize);
    for (line, fields) in lines.zip(fields["assert"].as_array().into_iter().flatten()) {
        for (name, _) in members(fields) {
            if !["type", "value", "metric"].contains(&name.as_str()) {
                other(reading, line, name);
            }
        }
        let (kind, metric) = (text(&fields["type"]), fields.get("metric").map(text));
        test.expectations.push(Expectation { line, kind, value: fields["value"].clone(), metric });
    }
    test
}

/// A setting that Remit has no counterpart for.
pub fn other(reading: &mut Reading, line: usize, name: &str) {
    match name {
        "threshold" | "weight" => {
            reading.note(line, format!("`{name}` is left out: every assertion has to pass"));
        }
        "provider" | "providers" | "options.provider" => reading.note(
            line,
            format!("`{name}` is left out: the manifest and the suite name the models"),
        ),
        _ => reading.problem(line, format!("Remit cannot use `{name}`")),
    }
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flat_map(Map::iter)
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
