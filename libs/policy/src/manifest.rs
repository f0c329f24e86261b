//! What an agent may do. A release is a manifest that can no longer change.

use jiff::SignedDuration;
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    call::Resource,
    function::Function,
    glob::{Glob, any_matches},
    instructions::Template,
    rules::Rule,
    upstream::{Protocol, Upstream},
};

const DEFAULT_OVERLAP: SignedDuration = SignedDuration::from_hours(1);
const MAX_OVERLAP: SignedDuration = SignedDuration::from_hours(7 * 24);
const MAX_GLOBS: usize = 1000;
const MAX_GLOB_CHARS: usize = 512;
const MAX_RULES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    /// Model names.
    pub models: Vec<Glob>,
    /// `upstream.tool`, or `upstream.METHOD /path` for a route.
    pub tools: Vec<Glob>,
    /// MCP upstreams whose prompts, resources and sampling are open.
    pub mcp_servers: Vec<Glob>,
    /// A2A upstreams.
    pub agents: Vec<Glob>,
    /// Tools that a model's provider hosts, such as web search.
    pub plugins: Vec<Glob>,
    /// Narrows which upstreams the other grants apply to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstreams: Option<Vec<Glob>>,
    /// When present, each system message must match one of these.
    #[serde(deserialize_with = "one_or_many", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>)]
    pub instructions: Option<Vec<Template>>,
    /// When present, each function offered to a model must be one of these or mirror a pinned tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Object>>)]
    pub functions: Option<Vec<Function>>,
    /// The model that gates test.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Model>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    #[serde(skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// How long the previous release's instructions and functions still pass: seconds, or `30m`.
    #[serde(deserialize_with = "duration", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub overlap: Option<SignedDuration>,
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Mode,
    /// What the ledger keeps beyond who called what.
    #[serde(skip_serializing_if = "is_default")]
    pub record: Recording,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub upstream: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests_per_minute: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls_per_run: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens_per_day: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usd_per_month: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Enforce,
    /// Forward what grants or pins would refuse, and record that they would.
    Observe,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Recording {
    /// The arguments of tool calls, which replay needs to evaluate rules.
    pub arguments: bool,
    /// The bodies of model calls.
    pub prompts: bool,
}

impl Manifest {
    /// The names of its fields, for callers that receive them mixed with others.
    pub const FIELDS: &[&str] = &[
        "models",
        "tools",
        "mcp_servers",
        "agents",
        "plugins",
        "upstreams",
        "instructions",
        "functions",
        "model",
        "rules",
        "limits",
        "overlap",
        "mode",
        "record",
    ];

    pub fn overlap(&self) -> SignedDuration {
        self.overlap.unwrap_or(DEFAULT_OVERLAP)
    }

    /// Checks the sizes and ranges that its types do not.
    pub fn validate(&self) -> Result<(), String> {
        let grants = [
            ("models", self.models.as_slice()),
            ("tools", &self.tools),
            ("mcp_servers", &self.mcp_servers),
            ("agents", &self.agents),
            ("plugins", &self.plugins),
            ("upstreams", self.upstreams.as_deref().unwrap_or_default()),
        ];
        for (field, globs) in grants {
            if globs.len() > MAX_GLOBS {
                return Err(format!("{field}: at most {MAX_GLOBS} patterns"));
            }
            if globs.iter().any(|glob| !(1..=MAX_GLOB_CHARS).contains(&glob.chars().len())) {
                return Err(format!("{field}: a pattern has 1 to {MAX_GLOB_CHARS} characters"));
            }
        }
        if self.rules.len() > MAX_RULES {
            return Err(format!("rules: at most {MAX_RULES}"));
        }
        for (index, rule) in self.rules.iter().enumerate() {
            rule.validate().map_err(|error| format!("rules[{index}].{error}"))?;
        }
        if self.overlap().is_negative() || self.overlap() > MAX_OVERLAP {
            return Err(format!("overlap: between 0 and {MAX_OVERLAP:#}"));
        }
        if self.limits.usd_per_month.is_some_and(|usd| usd < 0.0) {
            return Err("limits.usd_per_month: must not be negative".into());
        }
        Ok(())
    }

    pub fn grants(&self, upstream: &Upstream, resource: &Resource) -> bool {
        let name = &upstream.name;
        self.applies_to(name)
            && match resource {
                Resource::Discovery => self.reaches(upstream),
                Resource::Model(model) if upstream.protocol == Protocol::Ollama => {
                    // Ollama reads a name with no tag as `:latest`.
                    let bare = model.strip_suffix(":latest").unwrap_or(model);
                    any_matches(&self.models, bare)
                        || (!bare.contains(':')
                            && any_matches(&self.models, &format!("{bare}:latest")))
                }
                Resource::Model(model) => any_matches(&self.models, model),
                Resource::Tool(tool) | Resource::Route(tool) => {
                    any_matches(&self.tools, &qualified(name, tool))
                }
                Resource::Plugin(plugin) => any_matches(&self.plugins, plugin),
                Resource::Server => any_matches(&self.mcp_servers, name),
                Resource::Agent => any_matches(&self.agents, name),
            }
    }

    /// Whether the grants allow anything at all on this upstream.
    pub fn reaches(&self, upstream: &Upstream) -> bool {
        let name = &upstream.name;
        let some_tool = || {
            let prefix = qualified(name, "");
            self.tools.iter().any(|glob| glob.may_start_with(&prefix))
        };
        self.applies_to(name)
            && match upstream.protocol {
                Protocol::A2a => any_matches(&self.agents, name) || some_tool(),
                Protocol::Mcp => any_matches(&self.mcp_servers, name) || some_tool(),
                Protocol::Http => some_tool(),
                _ => !self.models.is_empty() || some_tool(),
            }
    }

    pub(crate) fn applies_to(&self, upstream: &str) -> bool {
        self.upstreams.as_ref().is_none_or(|globs| any_matches(globs, upstream))
    }
}

/// A tool's name as grants, rules and holds spell it.
pub fn qualified(upstream: &str, tool: &str) -> String {
    [upstream, ".", tool].concat()
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn one_or_many<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<Template>>, D::Error> {
    match Value::deserialize(input)? {
        Value::String(text) => Ok(Some(vec![text.into()])),
        other => serde_json::from_value(other).map_err(D::Error::custom),
    }
}

fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SignedDuration>, D::Error> {
    let text = match Value::deserialize(input)? {
        Value::Null => return Ok(None),
        Value::String(text) => text,
        seconds => format!("{seconds}s"),
    };
    let span = text.parse::<jiff::Span>();
    let duration =
        span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
    duration
        .map(Some)
        .map_err(|_| D::Error::custom("expected seconds, or a duration such as `30m`"))
}
