//! What an MCP server or an A2A agent says about itself, as a sidecar last saw it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    digest::{Digest, canonical},
    function::Signature,
};

/// Presentation and bookkeeping that servers churn, and that reach no model.
const UNPINNED_FIELDS: &[&str] = &["icons", "_meta"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub tools: BTreeMap<String, Definition>,
    /// An MCP server's `instructions`, or an agent's card.
    pub profile: Option<Definition>,
}

impl Catalog {
    pub fn add_tool(&mut self, name: &str, json: &str) {
        let mut definition = Definition::new(json);
        // Which of two definitions a client would use is anyone's guess, so neither can be pinned.
        if self.tools.contains_key(name) {
            definition.digest = None;
        }
        self.tools.insert(name.to_owned(), definition);
    }

    /// What a pin must hold for the profile to pass. Having no profile is pinned too.
    pub fn profile_digest(&self) -> Option<Digest> {
        self.profile.as_ref().map_or(Some(Digest::default()), |profile| profile.digest)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// The JSON as the upstream wrote it, for people to review.
    pub json: String,
    /// Absent when it can be read in more than one way; then no pin matches it.
    pub digest: Option<Digest>,
}

impl Definition {
    pub fn new(json: &str) -> Self {
        let digest = canonical(json).ok().and_then(|text| match fields(&text) {
            Some(mut fields) => {
                fields.retain(|name, _| !UNPINNED_FIELDS.contains(&name.as_str()));
                Digest::of_json(&fields).ok()
            }
            None => Some(Digest::of(&text)),
        });
        Self { json: json.to_owned(), digest }
    }

    /// The signature digest of a function that offers this tool to a model.
    pub fn as_function(&self) -> Option<Digest> {
        let mut fields = fields(&self.json)?;
        fields.retain(|name, _| matches!(name.as_str(), "name" | "description" | "inputSchema"));
        Some(Signature::read(&serde_json::to_string(&fields).ok()?).ok()?.digest)
    }
}

fn fields(json: &str) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(json).ok()
}
