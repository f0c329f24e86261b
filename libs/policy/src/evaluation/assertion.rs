//! What a case expects of a reply.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{
    Check, Reply,
    suite::{ensure, label},
};
use crate::manifest::Model;

pub const DEFAULT_DIMENSION: &str = "accuracy";

type Arguments = Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AssertionKind {
    /// The reply, trimmed, is this text, one of this list, or this JSON object.
    Equals,
    /// The reply holds this text, or all of this list.
    Contains,
    Regex,
    /// The reply's last number is this one.
    Numeric,
    JsonSchema,
    /// The reply calls this function.
    ToolCall,
    /// A model finds that the reply meets this rubric.
    Judge,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Assertion {
    #[serde(rename = "type")]
    pub kind: AssertionKind,
    #[serde(alias = "rubric", alias = "schema", alias = "pattern", alias = "name")]
    pub value: Value,
    #[serde(default = "default_dimension")]
    pub dimension: String,
    /// Pass when the rest would fail.
    #[serde(default, skip_serializing_if = "is_false")]
    pub not: bool,
    /// For `equals`, `contains` and `regex`.
    #[serde(default, skip_serializing_if = "is_false")]
    pub ignore_case: bool,
    /// For `contains`: one of the list is enough.
    #[serde(default, skip_serializing_if = "is_false")]
    pub any: bool,
    /// For `equals`: the reply may go on, after the end of a word or number.
    #[serde(default, skip_serializing_if = "is_false")]
    pub prefix: bool,
    /// For `numeric`: how far off it may be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tolerance: Option<f64>,
    /// For `tool_call`: arguments that the call must have, among any others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub arguments: Option<Arguments>,
    /// For `judge`.
    #[serde(default, alias = "judge", skip_serializing_if = "Option::is_none")]
    pub model: Option<Model>,
}

impl Assertion {
    pub fn new(kind: AssertionKind, value: impl Into<Value>) -> Self {
        Self {
            kind,
            value: value.into(),
            dimension: default_dimension(),
            not: false,
            ignore_case: false,
            any: false,
            prefix: false,
            tolerance: None,
            arguments: None,
            model: None,
        }
    }

    /// The message starts with the field at fault.
    pub fn validate(&self) -> Result<(), String> {
        use AssertionKind::*;
        label("dimension", &self.dimension)?;
        let options: [(_, _, &[_]); _] = [
            ("ignore_case", self.ignore_case, &[Equals, Contains, Regex]),
            ("any", self.any, &[Contains]),
            ("prefix", self.prefix, &[Equals]),
            ("tolerance", self.tolerance.is_some(), &[Numeric]),
            ("arguments", self.arguments.is_some(), &[ToolCall]),
            ("model", self.model.is_some(), &[Judge]),
        ];
        for (field, given, kinds) in options {
            ensure(!given || kinds.contains(&self.kind), || {
                format!("{field}: does not apply to `{}`", self.kind)
            })?;
        }
        ensure(self.tolerance.is_none_or(|by| by >= 0.0), || "tolerance: is negative".into())?;
        self.holds(&Reply::default()).map(drop).map_err(|why| format!("value: {why}"))
    }

    /// Grades a reply, unless only a judge can.
    pub fn check(&self, reply: &Reply) -> Result<Option<Check>, String> {
        // Such as one that the provider filtered, which would otherwise pass every `not`.
        if self.not && reply.text.trim().is_empty() && reply.tool_calls.is_empty() {
            return Ok(Some(Check { passed: false, reason: Some("the reply is empty".into()) }));
        }
        Ok(self.holds(reply)?.map(|holds| self.outcome(holds, None)))
    }

    pub(super) fn outcome(&self, holds: bool, reason: Option<String>) -> Check {
        let passed = holds != self.not;
        let not = if self.not { "not " } else { "" };
        let expected = || (!passed).then(|| format!("expected {not}{} {}", self.kind, self.value));
        Check { passed, reason: reason.or_else(expected) }
    }

    fn holds(&self, reply: &Reply) -> Result<Option<bool>, String> {
        let text = reply.text.trim();
        let holds = match self.kind {
            AssertionKind::Equals if self.value.is_object() => {
                json_in(text).is_some_and(|json| same(&self.value, &json))
            }
            AssertionKind::Equals => {
                let (text, wanted) = (self.fold(text), self.texts()?);
                let blank = wanted.iter().any(|one| one.trim().is_empty());
                ensure(!(self.prefix && blank), || "is empty".into())?;
                let mut rests = (wanted.iter())
                    .filter_map(|wanted| text.strip_prefix(self.fold(wanted.trim()).as_ref()));
                rests.any(|rest| rest.is_empty() || (self.prefix && starts_afresh(rest)))
            }
            AssertionKind::Contains => {
                let (text, wanted) = (self.fold(&reply.text), self.texts()?);
                ensure(wanted.iter().all(|one| !one.is_empty()), || "is empty".into())?;
                let held = |one: &Cow<str>| text.contains(self.fold(one).as_ref());
                if self.any { wanted.iter().any(held) } else { wanted.iter().all(held) }
            }
            AssertionKind::Regex => RegexBuilder::new(&words(&self.value)?)
                .case_insensitive(self.ignore_case)
                .build()
                .map_err(|error| error.to_string())?
                .is_match(text),
            AssertionKind::Numeric => {
                let wanted = number(&self.value)?;
                let near = |got: f64| (got - wanted).abs() <= self.tolerance.unwrap_or(0.0);
                last_number(text).is_some_and(near)
            }
            AssertionKind::JsonSchema => {
                let schema = schema(&self.value)?;
                json_in(text).is_some_and(|json| schema.is_valid(&json))
            }
            AssertionKind::ToolCall => {
                let (name, arguments) = self.wanted_call()?;
                reply.tool_calls.iter().filter(|call| call.name == name).any(|call| {
                    let has =
                        |(key, wanted)| call.arguments.get(key).is_some_and(|v| same(wanted, v));
                    arguments.into_iter().flatten().all(has)
                })
            }
            AssertionKind::Judge => return words(&self.value).map(|_| None),
        };
        Ok(Some(holds))
    }

    fn fold<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.ignore_case { text.to_lowercase().into() } else { text.into() }
    }

    fn texts(&self) -> Result<Vec<Cow<'_, str>>, String> {
        match &self.value {
            Value::Array(list) if list.is_empty() => Err("is an empty list".into()),
            Value::Array(list) => list.iter().map(scalar).collect(),
            one => Ok(vec![scalar(one)?]),
        }
    }

    fn wanted_call(&self) -> Result<(Cow<'_, str>, Option<&Arguments>), String> {
        let Value::Object(call) = &self.value else {
            return Ok((words(&self.value)?, self.arguments.as_ref()));
        };
        let arguments = call.get("arguments").and_then(Value::as_object);
        match call.get("name") {
            Some(name) if call.len() == 1 + usize::from(arguments.is_some()) => {
                Ok((words(name)?, arguments.or(self.arguments.as_ref())))
            }
            _ => Err("expected a function's name, or `{name, arguments}`".into()),
        }
    }
}

pub(super) fn default_dimension() -> String {
    DEFAULT_DIMENSION.into()
}

fn is_false(flag: &bool) -> bool {
    !flag
}

fn scalar(value: &Value) -> Result<Cow<'_, str>, String> {
    match value {
        Value::String(text) => Ok(text.into()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string().into()),
        _ => Err("expected text".into()),
    }
}

fn words(value: &Value) -> Result<Cow<'_, str>, String> {
    let text = scalar(value)?;
    ensure(!text.trim().is_empty(), || "is empty".into()).map(|()| text)
}

/// Whether the text before this ended a word or a number: `4` does not start `42` or `4.5`.
fn starts_afresh(rest: &str) -> bool {
    let mut chars = rest.chars();
    match chars.next() {
        Some('.' | ',') => !chars.next().is_some_and(|next| next.is_ascii_digit()),
        next => !next.is_some_and(char::is_alphanumeric),
    }
}

/// A minus counts only where it cannot be a subtraction or a range, as in `16-3`.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let sign = r"(?:(?:^|[^0-9A-Za-z)])([-−])[$€£]?)?";
    let digits = r"(?:[0-9]{1,3}(?:,[0-9]{3})+(?-u:\b)|[0-9]+)(?:\.[0-9]+)?|(?-u:\B)\.[0-9]+";
    Regex::new(&format!("{sign}((?:{digits})(?:[eE][-+]?[0-9]+)?)")).expect("a valid pattern")
});

fn last_number(text: &str) -> Option<f64> {
    let found = NUMBER.captures_iter(text).last()?;
    let size: f64 = found[2].replace(',', "").parse().ok()?;
    Some(if found.get(1).is_some() { -size } else { size })
}

fn number(value: &Value) -> Result<f64, String> {
    let text = scalar(value)?;
    let whole = NUMBER.find(text.trim()).filter(|found| found.len() == text.trim().len());
    whole
        .and_then(|found| last_number(found.as_str()))
        .ok_or_else(|| format!("{value} is not a number written like 1234.5 or 1,234.5"))
}

fn schema(value: &Value) -> Result<jsonschema::Validator, String> {
    // No `$ref` is fetched, and patterns run in linear time.
    let options = jsonschema::options().offline();
    let options = options.with_pattern_options(jsonschema::PatternOptions::regex());
    options.build(value).map_err(|error| format!("not a usable JSON Schema: {error}"))
}

/// The reply as JSON, which models often put in a code fence.
pub(super) fn json_in(text: &str) -> Option<Value> {
    let fenced = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    serde_json::from_str(fenced.map_or(text, |inside| inside.trim_start_matches("json"))).ok()
}

/// Equality in which `1` is `1.0`.
fn same(a: &Value, b: &Value) -> bool {
    jsonschema::json::cmp::equal(a, b)
}
