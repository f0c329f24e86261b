//! Pins against what exists now, and the successors that a planned change accepts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    catalog::Catalog,
    digest::Digest,
    manifest::qualified,
    pins::{ToolPin, UpstreamPin},
    upstream::Upstream,
};

/// A part of an upstream that differs from its pin.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    /// All of it is gone.
    Upstream,
    Configuration,
    Profile,
    Tool(String),
    RemovedTool(String),
}

impl Part {
    pub fn describe(&self, upstream: &str) -> String {
        match self {
            Self::Upstream => format!("the upstream {upstream} was removed"),
            Self::Configuration => format!("the configuration of {upstream} changed"),
            Self::Profile => format!("the instructions or agent card of {upstream} changed"),
            Self::Tool(tool) => format!("the tool {} changed", qualified(upstream, tool)),
            Self::RemovedTool(tool) => {
                format!("the tool {} was removed", qualified(upstream, tool))
            }
        }
    }
}

/// How an upstream differs from its pin. A tool that is merely new is no difference.
pub fn parts(
    pin: &UpstreamPin,
    upstream: Option<&Upstream>,
    catalog: Option<&Catalog>,
) -> Vec<Part> {
    let Some(upstream) = upstream else { return vec![Part::Upstream] };
    if !pin.config.contains(&upstream.digest()) {
        return vec![Part::Configuration];
    }
    let Some(catalog) = catalog else { return Vec::new() };
    let profile = (!pin.accepts_profile(catalog)).then_some(Part::Profile);
    let tools = pin.tools.keys().filter_map(|tool| match catalog.tools.get(tool) {
        Some(now) if pin.accepts_tool(tool, now.digest) => None,
        Some(_) => Some(Part::Tool(tool.clone())),
        None => Some(Part::RemovedTool(tool.clone())),
    });
    profile.into_iter().chain(tools).collect()
}

/// The [`parts`] that differ, in words.
pub fn drift(
    name: &str,
    pin: &UpstreamPin,
    upstream: Option<&Upstream>,
    catalog: Option<&Catalog>,
) -> Vec<String> {
    parts(pin, upstream, catalog).iter().map(|part| part.describe(name)).collect()
}

/// Keeps, on a fresh pin, the successors that were accepted for it and have yet to arrive.
pub fn inherit(pin: &mut UpstreamPin, previous: &UpstreamPin) {
    fn from_current<T: PartialEq + Clone>(fresh: &mut Vec<T>, accepted: &[T]) {
        if let Some(at) = accepted.iter().position(|one| Some(one) == fresh.first()) {
            *fresh = accepted[at..].to_vec();
        }
    }
    from_current(&mut pin.config, &previous.config);
    from_current(&mut pin.profile, &previous.profile);
    for (name, pins) in &mut pin.tools {
        from_current(pins, previous.tools.get(name).map_or(&[], Vec::as_slice));
    }
}

/// What an upstream is about to become.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Successors {
    pub config: Option<Digest>,
    pub profile: Option<Digest>,
    pub tools: BTreeMap<String, ToolPin>,
}

impl Successors {
    /// Only what is already pinned gains a successor, so nobody is granted a new tool this way.
    pub fn accept(&self, pin: &mut UpstreamPin) {
        fn add<T: PartialEq + Copy>(accepted: &mut Vec<T>, successor: Option<&T>) {
            let new = successor.filter(|new| !accepted.is_empty() && !accepted.contains(new));
            accepted.extend(new);
        }
        add(&mut pin.config, self.config.as_ref());
        add(&mut pin.profile, self.profile.as_ref());
        pin.tools.iter_mut().for_each(|(name, pins)| add(pins, self.tools.get(name)));
    }
}
