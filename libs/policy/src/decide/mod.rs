//! The one decision about a call, which the sidecar, replay and `explain` all make.

use std::sync::Arc;

use foldhash::HashSet;
use jiff::Timestamp;
use parking_lot::RwLock;

use crate::{
    call::{Call, Resource},
    catalog::Catalog,
    function::{Function, Signature},
    instructions::Instruction,
    manifest::{Mode, qualified},
    refusal::{Code, Refusal},
    rules,
    snapshot::{Agent, Deployment, Hold, HoldTarget, Holds, KnownUpstream, Scopes},
};

/// Who is calling where, and when.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub agent: &'a Agent,
    pub scopes: Scopes,
    pub holds: &'a Holds,
    pub upstream: &'a KnownUpstream,
    /// What the upstream offers now. Without it, definitions are taken to be as they were pinned.
    pub catalog: Option<&'a Catalog>,
    pub now: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allowed {
    /// In observe mode, the refusal that enforcing would have given.
    pub observed: Option<Refusal>,
    /// The index of the rule that wants a person's approval first.
    pub needs_approval: Option<usize>,
}

pub fn decide(context: &Context, call: &Call) -> Result<Allowed, Refusal> {
    let observed = permit(context, call)?;
    let rules = context.agent.deployment.as_ref().map_or(&[][..], |active| &active.manifest.rules);
    let mut needs_approval = None;
    for tool in call.uses.iter().filter_map(Resource::tool).filter(|_| !rules.is_empty()) {
        let tool = qualified(&context.upstream.config.name, tool);
        needs_approval = needs_approval.or(rules::apply(rules, &tool, call.arguments.as_deref())?);
    }
    Ok(Allowed { observed, needs_approval })
}

/// Everything but the rules, which need arguments, so it also says what a list may show. In
/// observe mode, it gives the refusal that it waived.
pub fn permit(context: &Context, call: &Call) -> Result<Option<Refusal>, Refusal> {
    let deployment = standing(context.agent, context.holds, context.now)?;
    unheld(context, &call.uses)?;
    within_reach(context, deployment, call)?;
    let approved = granted(context, deployment, call)
        .and_then(|()| toolkit_unchanged(context, deployment, call))
        .and_then(|()| prompt_unchanged(context, deployment, call));
    match deployment.manifest.mode {
        Mode::Enforce => approved.map(|()| None),
        Mode::Observe => Ok(approved.err()),
    }
}

/// Whether an agent may call at all. It needs no request, so it is asked before a body is read.
pub fn standing<'a>(
    agent: &'a Agent,
    holds: &Holds,
    now: Timestamp,
) -> Result<&'a Deployment, Refusal> {
    let Agent { name, id, .. } = agent;
    let whole =
        |hold: &&Hold| matches!(hold.target, HoldTarget::Project | HoldTarget::Application(_));
    if let Some(hold) = holds.over(id).find(whole) {
        return Err(held(name, hold));
    }
    let Some(deployment) = &agent.deployment else {
        return Err(Code::ApplicationSuspended.because(format!(
            "{name} is not active in {}. Deploy a release there, have it approved, and activate it.",
            id.environment
        )));
    };
    match deployment.stops_at {
        Some(deadline) if deadline <= now => Err(Code::AgentCertificationLapsed.because(format!(
            "The certification of {name} lapsed at {deadline:.0}. Request a recertification."
        ))),
        _ => Ok(deployment),
    }
}

/// Whether the upstream, or one of these tools on it, is suspended.
pub fn unheld(context: &Context, uses: &[Resource]) -> Result<(), Refusal> {
    let upstream = &context.upstream.config.name;
    for hold in context.holds.over(&context.agent.id) {
        let suspended = match &hold.target {
            HoldTarget::Upstream(name) => {
                (name == upstream).then(|| format!("The upstream {name}"))
            }
            HoldTarget::Tool(glob) => (uses.iter().filter_map(Resource::tool))
                .map(|tool| qualified(upstream, tool))
                .find(|tool| glob.catches(tool))
                .map(|tool| format!("The tool {tool}")),
            HoldTarget::Project | HoldTarget::Application(_) => None,
        };
        if let Some(what) = suspended {
            return Err(held(&what, hold));
        }
    }
    Ok(())
}

fn held(what: &str, hold: &Hold) -> Refusal {
    let Hold { reason, id, .. } = hold;
    Code::ApplicationSuspended
        .because(format!("{what} is suspended: {reason} (ask an operator to lift hold {id})."))
}

/// The limits on reach that hold even in observe mode.
fn within_reach(context: &Context, deployment: &Deployment, call: &Call) -> Result<(), Refusal> {
    let (agent, upstream) = (context.agent, &context.upstream.config);
    let name = &upstream.name;
    let lacks_scope = |resource: &Resource| match resource {
        Resource::Discovery => None,
        Resource::Model(_) => (!context.scopes.models).then_some("models:invoke"),
        _ => (!context.scopes.tools).then_some("tools:invoke"),
    };
    let message = if deployment.tier < upstream.min_tier {
        format!(
            "{name} needs tier {}, but this release was approved at {}. Raise the tier and deploy again.",
            upstream.min_tier, deployment.tier
        )
    } else if agent.id.gate.is_some() && !upstream.sandbox && !agent.gate_upstreams.contains(name) {
        format!("A gate may not call {name}, which is not marked as a sandbox.")
    } else if agent.id.gate.is_some()
        && !upstream.sandbox
        && upstream.protocol.serves_models()
        && call.uses.iter().any(|used| used.tool().is_some())
    {
        format!("A gate may call the models of {name}, but not its other routes.")
    } else if let Some(scope) = call.uses.iter().find_map(lacks_scope) {
        format!("This key lacks the scope {scope}. Use a key that has it.")
    } else if call.uses.is_empty() {
        "The request names nothing that could be granted.".into()
    } else {
        return Ok(());
    };
    Err(Code::ApplicationToolNotGranted.because(message))
}

fn granted(context: &Context, deployment: &Deployment, call: &Call) -> Result<(), Refusal> {
    let (manifest, upstream) = (&deployment.manifest, &context.upstream.config);
    let Some(resource) = call.uses.iter().find(|used| !manifest.grants(upstream, used)) else {
        return Ok(());
    };
    let name = &upstream.name;
    let (what, fix) = match resource {
        _ if !manifest.applies_to(name) => (name.clone(), "Add it to `upstreams`"),
        Resource::Model(model) => (format!("the model {model}"), "Add it to `models`"),
        Resource::Tool(tool) | Resource::Route(tool) => {
            (format!("the tool {}", qualified(name, tool)), "Add it to `tools`")
        }
        Resource::Plugin(plugin) => (format!("the hosted tool {plugin}"), "Add it to `plugins`"),
        Resource::Server => {
            (format!("the prompts, resources or sampling of {name}"), "Add it to `mcp_servers`")
        }
        Resource::Agent => (format!("the agent {name}"), "Add it to `agents`"),
        Resource::Discovery => (format!("anything on {name}"), "Add a grant"),
    };
    Err(Code::ApplicationToolNotGranted.because(format!(
        "Release {} of {} is not granted {what}. {fix} and deploy a new release.",
        deployment.version, context.agent.name
    )))
}

fn toolkit_unchanged(
    context: &Context,
    deployment: &Deployment,
    call: &Call,
) -> Result<(), Refusal> {
    let name = &context.upstream.config.name;
    let drifted = |what: String| {
        Err(Code::ReleaseToolkitDrifted.because(format!(
            "{what} since release {} was approved. Undo that, or deploy again to have it reviewed.",
            deployment.version
        )))
    };
    let Some(pin) = deployment.pins.get(name) else {
        return drifted(format!("The upstream {name} is new"));
    };
    if !pin.config.contains(&context.upstream.digest) {
        return drifted(format!("The configuration of the upstream {name} has changed"));
    }
    if context.catalog.is_some_and(|catalog| !pin.accepts_profile(catalog)) {
        return drifted(format!("The instructions or agent card of {name} changed"));
    }
    for resource in &call.uses {
        let Resource::Tool(tool) = resource else { continue };
        let offered = context.catalog.map(|catalog| catalog.tools.get(tool.as_ref()));
        let change = match offered {
            _ if !pin.tools.contains_key(tool.as_ref()) => "is not one that has been offered",
            Some(None) => "has been removed",
            Some(Some(now)) if !pin.accepts_tool(tool, now.digest) => "has changed",
            _ => continue,
        };
        return drifted(format!("The tool {} {change}", qualified(name, tool)));
    }
    Ok(())
}

fn prompt_unchanged(
    context: &Context,
    deployment: &Deployment,
    call: &Call,
) -> Result<(), Refusal> {
    let manifest = &deployment.manifest;
    // A previous release that declared nothing allowed anything, and still does while it overlaps.
    let previous = deployment.overlap.as_ref().filter(|overlap| context.now < overlap.until);
    let drifted = |what: String| {
        Err(Code::ReleaseInstructionsDrifted.because(format!(
            "{what} release {} declares. Send what it declares, or deploy a new release.",
            deployment.version
        )))
    };
    if let Some(templates) = &manifest.instructions {
        for instruction in call.instructions.iter().filter(|sent| !sent.matches(templates)) {
            let was = previous.map(|overlap| overlap.instructions.as_ref());
            if !was.is_some_and(|was| was.is_none_or(|templates| instruction.matches(templates))) {
                return drifted(match instruction {
                    Instruction::Text(_) => {
                        "A system message is not among the `instructions` that".into()
                    }
                    Instruction::Hidden(field) => format!("`{field}` cannot be compared with what"),
                });
            }
        }
    }
    let Some(functions) = &manifest.functions else { return Ok(()) };
    for &definition in &call.functions {
        if deployment.verified.contains(definition) {
            continue;
        }
        let signature = match Signature::read(definition) {
            Ok(signature) => signature,
            Err(error) => {
                return drifted(format!("A function is unreadable ({error}), unlike those that"));
            }
        };
        let among =
            |declared: &Vec<Function>| declared.iter().any(|one| one.signature == signature);
        if among(functions) || deployment.pins.values().any(|pin| pin.is_mirrored_by(&signature)) {
            deployment.verified.insert(definition);
        } else if !previous.is_some_and(|overlap| overlap.functions.as_ref().is_none_or(among)) {
            return drifted(format!(
                "The function {} is not among the `functions` that",
                signature.name
            ));
        }
    }
    Ok(())
}

/// Function definitions that passed, byte for byte, so that only new spellings are canonicalised.
#[derive(Clone, Debug, Default)]
pub struct VerifiedFunctions(Arc<RwLock<(HashSet<Box<str>>, usize)>>);

impl VerifiedFunctions {
    /// A client can spell one function in endless ways.
    const MAX_BYTES: usize = 1 << 20;

    fn contains(&self, definition: &str) -> bool {
        self.0.read().0.contains(definition)
    }

    fn insert(&self, definition: &str) {
        let (definitions, bytes) = &mut *self.0.write();
        if *bytes + definition.len() > Self::MAX_BYTES {
            (*definitions, *bytes) = Default::default();
        }
        if definition.len() <= Self::MAX_BYTES {
            *bytes += definition.len();
            definitions.insert(definition.into());
        }
    }
}

#[cfg(test)]
mod tests;
