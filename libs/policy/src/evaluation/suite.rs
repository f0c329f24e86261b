//! Test cases, and the criteria that a release must meet on them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Assertion, assertion::default_dimension};
use crate::{
    evidence::replay::{DEFAULT_SAMPLE, MAX_SAMPLE},
    manifest::{Manifest, Model},
};

pub const MAX_SUITES: usize = 10;
pub const MAX_CRITERIA: usize = 5;
const MAX_CASES: usize = 50_000;
const MAX_ASSERTIONS: usize = 50;
const MAX_LABEL_CHARS: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Suite {
    pub kind: SuiteKind,
    pub cases: Vec<Case>,
    pub criteria: Vec<Criterion>,
    /// Fail a candidate that breaks cases which the active release passes.
    pub regression: bool,
    /// Run it again on each active release this often.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every_days: Option<u16>,
    /// Send cases here instead of to the manifest's model. An upstream's name will do.
    #[serde(deserialize_with = "endpoint", skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
    /// The model for `judge` assertions that name none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judge: Option<Model>,
    /// How many recorded runs a `replay` suite samples.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SuiteKind {
    #[default]
    Cases,
    /// Recorded traffic, decided again under the candidate.
    Replay,
}

/// An upstream that runs a release with its tools, and answers like a chat model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    pub upstream: String,
    /// The model name to ask for. By default the manifest's, or else the release's version.
    #[serde(default, alias = "model", skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub id: String,
    /// The last user message.
    pub input: String,
    /// The conversation before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Turn>,
    /// A case without assertions is not run, and counts toward no score.
    #[serde(default)]
    pub assert: Vec<Assertion>,
    #[serde(default)]
    pub must_pass: bool,
    /// Which of the manifest's `instructions` to send, counting from 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<usize>,
    /// Values for the template's placeholders. One without a value is left empty.
    #[serde(default, alias = "variables", skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Turn {
    pub role: Speaker,
    pub content: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Speaker {
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Criterion {
    #[serde(default = "default_dimension")]
    pub dimension: String,
    /// From 0 to 100.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_score: Option<f64>,
    /// The points that it may lose against the active release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_drop: Option<f64>,
}

impl Suite {
    /// Whether it also runs against the active release.
    pub fn compares(&self) -> bool {
        self.regression || self.criteria.iter().any(|criterion| criterion.max_drop.is_some())
    }

    pub fn sample(&self) -> usize {
        self.sample.unwrap_or(DEFAULT_SAMPLE)
    }

    pub fn dimensions(&self) -> BTreeSet<&str> {
        self.assertions().map(|assertion| assertion.dimension.as_str()).collect()
    }

    pub(super) fn assertions(&self) -> impl Iterator<Item = &Assertion> {
        self.cases.iter().flat_map(|case| &case.assert)
    }

    /// Checks what its types do not. The message starts with the field at fault.
    pub fn validate(&self) -> Result<(), String> {
        if self.every_days.is_some_and(|days| !(1..=365).contains(&days)) {
            return Err("every_days: from 1 to 365".into());
        }
        if self.kind == SuiteKind::Replay {
            let Self { kind, every_days, sample, .. } = *self;
            if *self != (Self { kind, every_days, sample, ..Self::default() }) {
                return Err("kind: a replay suite takes only `sample` and `every_days`".into());
            }
            return ensure(sample.is_none_or(|runs| (1..=MAX_SAMPLE).contains(&runs)), || {
                format!("sample: from 1 to {MAX_SAMPLE}")
            });
        }
        ensure(self.sample.is_none(), || "sample: only for a suite of kind `replay`".into())?;
        ensure((1..=MAX_CRITERIA).contains(&self.criteria.len()), || {
            format!("criteria: a suite has 1 to {MAX_CRITERIA}, one for each dimension")
        })?;
        let stands_alone = self.criteria.iter().any(|criterion| criterion.min_score.is_some())
            || self.cases.iter().any(|case| case.must_pass);
        ensure(self.every_days.is_none() || stands_alone, || {
            "every_days: a scheduled run has no second release to compare with, so it needs a \
             `min_score` or a `must_pass` case"
                .into()
        })?;
        let mut dimensions = BTreeSet::new();
        for (at, criterion) in self.criteria.iter().enumerate() {
            criterion.validate().map_err(|why| format!("criteria[{at}]{why}"))?;
            ensure(dimensions.insert(&criterion.dimension), || {
                format!("criteria[{at}].dimension: {} has a criterion already", criterion.dimension)
            })?;
        }
        ensure(self.cases.len() <= MAX_CASES, || format!("cases: at most {MAX_CASES}"))?;
        let mut ids = BTreeSet::new();
        for (at, case) in self.cases.iter().enumerate() {
            case.validate().map_err(|why| format!("cases[{at}].{why}"))?;
            ensure(ids.insert(&case.id), || format!("cases[{at}].id: {} is used twice", case.id))?;
        }
        Ok(())
    }
}

impl Criterion {
    fn validate(&self) -> Result<(), String> {
        label(".dimension", &self.dimension)?;
        for (field, points) in [("min_score", self.min_score), ("max_drop", self.max_drop)] {
            ensure(points.is_none_or(|points| (0.0..=100.0).contains(&points)), || {
                format!(".{field}: from 0 to 100")
            })?;
        }
        ensure(self.min_score.or(self.max_drop).is_some(), || {
            ": needs `min_score` or `max_drop`".into()
        })
    }
}

impl Case {
    pub fn validate(&self) -> Result<(), String> {
        label("id", &self.id)?;
        ensure(!self.input.trim().is_empty(), || "input: is empty".into())?;
        ensure(self.assert.len() <= MAX_ASSERTIONS, || {
            format!("assert: at most {MAX_ASSERTIONS}")
        })?;
        ensure(!self.must_pass || self.is_scored(), || "must_pass: needs an assertion".into())?;
        self.assert.iter().enumerate().try_for_each(|(at, assertion)| {
            assertion.validate().map_err(|why| format!("assert[{at}].{why}"))
        })
    }

    pub fn is_scored(&self) -> bool {
        !self.assert.is_empty()
    }

    /// The system message that a release sends with this case. Where a baseline lacks the template
    /// that the case picks, its first stands in.
    pub fn instructions(&self, manifest: &Manifest) -> Option<String> {
        let templates = manifest.instructions.as_deref()?;
        let template = self.template.and_then(|at| templates.get(at)).or(templates.first())?;
        template.fill(|name| Some(self.vars.get(name).map_or("", String::as_str))).ok()
    }
}

pub(super) fn ensure(holds: bool, why: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(why()) }
}

pub(super) fn label(field: &str, text: &str) -> Result<(), String> {
    let fits = (1..=MAX_LABEL_CHARS).contains(&text.chars().count());
    ensure(fits && !text.contains(char::is_control), || {
        format!("{field}: 1 to {MAX_LABEL_CHARS} characters on one line")
    })
}

fn endpoint<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Endpoint>, D::Error> {
    match Value::deserialize(input)? {
        Value::String(upstream) => Ok(Some(Endpoint { upstream, name: None })),
        other => serde_json::from_value(other).map_err(D::Error::custom),
    }
}
