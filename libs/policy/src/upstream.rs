//! A named endpoint that agents reach through the sidecar.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use crate::{digest::Digest, tier::Tier};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[derive(Serialize, Deserialize, ToSchema, strum::Display, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    OpenAi,
    Anthropic,
    Gemini,
    Azure,
    Bedrock,
    Ollama,
    Mcp,
    A2a,
    Http,
}

impl Protocol {
    pub fn serves_models(self) -> bool {
        !matches!(self, Self::Mcp | Self::A2a | Self::Http)
    }

    /// Whether the upstream describes itself (its tools, or its agent card) in a way that is pinned.
    pub fn has_catalog(self) -> bool {
        matches!(self, Self::Mcp | Self::A2a)
    }
}

/// An upstream as it is configured in one environment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Upstream {
    /// Holds no dot, so `upstream.tool` splits in one way only.
    pub name: String,
    pub environment: String,
    pub protocol: Protocol,
    /// `stdio:` is an MCP server that the sidecar starts, from a command that only it knows.
    pub url: Url,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential: Option<Credential>,
    pub min_tier: Tier,
    /// Safe for a gate to call with a candidate that nobody has approved yet.
    pub sandbox: bool,
    /// By model name or glob.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub prices: BTreeMap<String, Price>,
}

impl Upstream {
    /// Covers where calls go and as whom. `min_tier`, `sandbox` and prices apply at once instead.
    pub fn digest(&self) -> Digest {
        let credential = self.credential.as_ref().map(|credential| {
            let Credential { secret, header, query, aws_region } = credential;
            (secret, header, query, aws_region)
        });
        Digest::of(serde_json::json!([self.protocol, self.url, credential]).to_string())
    }

    pub fn is_stdio(&self) -> bool {
        self.url.scheme() == "stdio"
    }
}

/// Names a secret that only sidecars hold. Unless told how, they send it as the protocol expects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    pub secret: String,
    /// The header that carries the secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    /// The query parameter that carries the secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// Sign with AWS SigV4 for this region. The secret is `KEY_ID:SECRET_KEY[:SESSION_TOKEN]`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aws_region: Option<String>,
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
}
