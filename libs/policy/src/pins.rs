//! What a deployment depends on, fixed as it stood when it was reviewed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    call::Resource, catalog::Catalog, digest::Digest, function::Signature, manifest::Manifest,
    upstream::Upstream,
};

/// By upstream name.
pub type Pins = BTreeMap<String, UpstreamPin>;

/// Each list holds what was reviewed, then any successors that a planned change accepted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UpstreamPin {
    pub config: Vec<Digest>,
    /// Empty for a protocol that has no catalog.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub profile: Vec<Digest>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tools: BTreeMap<String, Vec<ToolPin>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ToolPin {
    pub definition: Digest,
    /// The same tool, offered to a model as a function.
    pub function: Option<Digest>,
}

impl UpstreamPin {
    /// Pins an upstream, with the tools in its catalog that the manifest grants.
    pub fn resolve(manifest: &Manifest, upstream: &Upstream, catalog: Option<&Catalog>) -> Self {
        let tools = catalog
            .into_iter()
            .flat_map(|catalog| &catalog.tools)
            .filter(|(name, _)| manifest.grants(upstream, &Resource::Tool(name.as_str().into())))
            .filter_map(|(name, tool)| {
                let pin = ToolPin { definition: tool.digest?, function: tool.as_function() };
                Some((name.clone(), vec![pin]))
            });
        Self {
            config: vec![upstream.digest()],
            profile: catalog.and_then(Catalog::profile_digest).into_iter().collect(),
            tools: tools.collect(),
        }
    }

    pub fn accepts_tool(&self, name: &str, digest: Option<Digest>) -> bool {
        let pins = self.tools.get(name).map(Vec::as_slice).unwrap_or_default();
        pins.iter().any(|pin| Some(pin.definition) == digest)
    }

    pub fn accepts_profile(&self, catalog: &Catalog) -> bool {
        catalog.profile_digest().is_some_and(|digest| self.profile.contains(&digest))
    }

    /// Whether a function offers one of the pinned tools. Frameworks put the server's name before
    /// the tool's, and replace characters that model APIs refuse in a name.
    pub fn is_mirrored_by(&self, function: &Signature) -> bool {
        let plain = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        self.tools.iter().any(|(name, pins)| {
            pins.iter().any(|pin| pin.function == Some(function.digest))
                && plain(&function.name)
                    .strip_suffix(&plain(name))
                    .is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('_'))
        })
    }
}
