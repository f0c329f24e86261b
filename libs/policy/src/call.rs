//! What a request asks for, whichever protocol carried it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::instructions::Instruction;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call<'a> {
    /// Everything that it would use, the main thing first. Each must be granted.
    pub uses: Vec<Resource<'a>>,
    pub instructions: Vec<Instruction<'a>>,
    /// Each function that it offers to a model: the JSON object as it stands in the body.
    pub functions: Vec<&'a str>,
    /// A tool's arguments as JSON, for rules and approvals.
    pub arguments: Option<Cow<'a, str>>,
}

impl<'a> Call<'a> {
    pub fn to(resource: Resource<'a>) -> Self {
        Self { uses: vec![resource], ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource<'a> {
    Model(Cow<'a, str>),
    /// An MCP tool, by its own name.
    Tool(Cow<'a, str>),
    /// `METHOD /path`: a plain HTTP tool, or a provider's route that names no model.
    Route(Cow<'a, str>),
    /// A tool that the provider hosts.
    Plugin(Cow<'a, str>),
    /// An MCP server's prompts, resources or sampling.
    Server,
    /// An A2A agent.
    Agent,
    /// A handshake, a ping or a list that will be filtered: open to whoever reaches the upstream.
    Discovery,
}

impl Resource<'_> {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Model(_) => "model",
            Self::Tool(_) => "tool",
            Self::Route(_) => "route",
            Self::Plugin(_) => "plugin",
            Self::Server => "server",
            Self::Agent => "agent",
            Self::Discovery => "discovery",
        }
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Model(name) | Self::Tool(name) | Self::Route(name) | Self::Plugin(name) => {
                Some(name)
            }
            Self::Server | Self::Agent | Self::Discovery => None,
        }
    }

    /// Its name, if it is something that `tools` grants and that rules and holds can name.
    pub fn tool(&self) -> Option<&str> {
        self.name().filter(|_| matches!(self, Self::Tool(_) | Self::Route(_)))
    }

    pub fn to_static(&self) -> Resource<'static> {
        let own = |name: &Cow<str>| Cow::Owned(name.as_ref().to_owned());
        match self {
            Self::Model(name) => Resource::Model(own(name)),
            Self::Tool(name) => Resource::Tool(own(name)),
            Self::Route(name) => Resource::Route(own(name)),
            Self::Plugin(name) => Resource::Plugin(own(name)),
            Self::Server => Resource::Server,
            Self::Agent => Resource::Agent,
            Self::Discovery => Resource::Discovery,
        }
    }
}

/// The tokens that a call used. Input includes cached tokens, and output includes reasoning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The upstream reported none, so these come from the size of the request and reply.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
}

impl Usage {
    /// A rule of thumb for English, which estimates go by.
    pub const BYTES_PER_TOKEN: u64 = 4;

    /// A guess for a call that got no reply.
    pub fn estimate(request_bytes: usize) -> Self {
        Self {
            input_tokens: (request_bytes as u64).div_ceil(Self::BYTES_PER_TOKEN),
            output_tokens: 0,
            estimated: true,
        }
    }
}
