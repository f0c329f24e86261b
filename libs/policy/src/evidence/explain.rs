//! Which check decides a call, and what would change its answer.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{replay::Answer, runs::label};
use crate::{
    call::{Call, Resource},
    decide::{Context, decide},
    limits::{self, Budget},
    manifest::{Manifest, qualified},
    refusal::{Code, Refusal},
};

/// The sidecar's checks, in its order.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Check {
    Key,
    Freshness,
    Standing,
    Certification,
    Request,
    Grants,
    Pins,
    Rules,
    Limits,
    Ledger,
    Upstream,
}

impl From<Code> for Check {
    fn from(code: Code) -> Self {
        match code {
            Code::InvalidKey => Self::Key,
            Code::PolicyUnavailable => Self::Freshness,
            Code::ApplicationSuspended => Self::Standing,
            Code::AgentCertificationLapsed => Self::Certification,
            Code::SessionNotFound
            | Code::OriginNotAllowed
            | Code::InvalidRequest
            | Code::UnsupportedMediaType
            | Code::RequestTooLarge
            | Code::RouteNotSupported
            | Code::Overloaded => Self::Request,
            Code::ApplicationToolNotGranted => Self::Grants,
            Code::ReleaseToolkitDrifted | Code::ReleaseInstructionsDrifted => Self::Pins,
            Code::RuleDenied | Code::ApprovalRequired => Self::Rules,
            Code::LimitExceeded => Self::Limits,
            Code::LedgerUnavailable => Self::Ledger,
            Code::UpstreamNotFound | Code::SecretMissing | Code::UpstreamFailed => Self::Upstream,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    pub verdict: Answer,
    /// The check that decided.
    pub check: Check,
    pub code: Option<Code>,
    /// The version of the release that was asked.
    pub release: Option<String>,
    /// Why, and what would change it.
    pub detail: String,
}

impl Explanation {
    pub fn refused(Refusal { code, message, .. }: Refusal, release: Option<String>) -> Self {
        let verdict =
            if code == Code::ApprovalRequired { Answer::NeedsApproval } else { Answer::Denied };
        Self { verdict, check: code.into(), code: Some(code), release, detail: message }
    }

    pub fn allowed(
        manifest: &Manifest,
        upstream: &str,
        uses: &[Resource],
        release: Option<String>,
    ) -> Self {
        let detail = why_allowed(manifest, upstream, uses);
        Self { verdict: Answer::Allowed, check: Check::Grants, code: None, release, detail }
    }

    pub fn observed(refusal: Refusal, release: Option<String>) -> Self {
        let detail = format!("Only observe mode lets it pass. {refusal}");
        Self { verdict: Answer::Allowed, detail, ..Self::refused(refusal, release) }
    }
}

/// `call.arguments` is `None` when they are not known.
pub fn explain(context: &Context, call: &Call) -> Explanation {
    let deployment = context.agent.deployment.as_ref();
    let release = deployment.map(|deployment| deployment.version.clone());
    let (blank, upstream) = (Manifest::default(), &context.upstream.config.name);
    let manifest = deployment.map_or(&blank, |deployment| &deployment.manifest);
    let arguments = call.arguments.clone().or(Some("{}".into()));
    let decided = decide(context, &Call { arguments, ..call.clone() });
    match decided.and_then(|allowed| unpriced(context, manifest, call).map_or(Ok(allowed), Err)) {
        Err(refusal) if refusal.code != Code::RuleDenied => Explanation::refused(refusal, release),
        _ if call.arguments.is_none() && needs_arguments(manifest, upstream, &call.uses) => {
            let detail = format!(
                "A rule needs the arguments of {}, which were not kept. To keep them, deploy with `record: {{arguments: true}}`.",
                labels(upstream, &call.uses)
            );
            Explanation {
                verdict: Answer::Unknown,
                check: Check::Rules,
                code: None,
                release,
                detail,
            }
        }
        Err(refusal) => Explanation::refused(refusal, release),
        Ok(allowed) => match (allowed.needs_approval, allowed.observed) {
            (Some(index), _) => {
                let rule = manifest.rules[index].label(index);
                let message = format!(
                    "Rule {rule} holds it for a person's approval. Change the arguments, or deploy a release with another rule."
                );
                Explanation::refused(Code::ApprovalRequired.because(message), release)
            }
            (None, Some(refusal)) => Explanation::observed(refusal, release),
            (None, None) => Explanation::allowed(manifest, upstream, &call.uses, release),
        },
    }
}

/// The one refusal by a limit that does not depend on usage.
fn unpriced(context: &Context, manifest: &Manifest, call: &Call) -> Option<Refusal> {
    manifest.limits.usd_per_month?;
    limits::price(&context.upstream.config, &call.uses).err()
}

fn needs_arguments(manifest: &Manifest, upstream: &str, uses: &[Resource]) -> bool {
    let mut tools = uses.iter().filter_map(Resource::tool).map(|tool| qualified(upstream, tool));
    let reading = || manifest.rules.iter().filter(|rule| !rule.when.is_constant());
    tools.any(|tool| reading().any(|rule| rule.tool.catches(&tool)))
}

/// What a call asks for, as grants spell it.
pub fn labels(upstream: &str, uses: &[Resource]) -> String {
    let labels: Vec<_> = uses.iter().filter_map(|used| label(upstream, used)).collect();
    if labels.is_empty() { upstream.to_owned() } else { labels.join(", ") }
}

fn why_allowed(manifest: &Manifest, upstream: &str, uses: &[Resource]) -> String {
    let grant = |used: &Resource| {
        let (field, globs) = match used {
            Resource::Model(_) => ("models", &manifest.models),
            Resource::Tool(_) | Resource::Route(_) => ("tools", &manifest.tools),
            Resource::Plugin(_) => ("plugins", &manifest.plugins),
            Resource::Server => ("mcp_servers", &manifest.mcp_servers),
            Resource::Agent => ("agents", &manifest.agents),
            Resource::Discovery => return Some(format!("The release reaches {upstream}.")),
        };
        let name = label(upstream, used)?;
        let glob = globs.iter().find(|glob| glob.matches(&name))?;
        Some(format!("`{glob}` in `{field}` grants {name}."))
    };
    let mut sentences: Vec<_> = uses.iter().filter_map(grant).collect();
    sentences.push("A hold, or a release without that grant, would stop it.".into());
    let limits = &manifest.limits;
    if limits.calls_per_run.is_some()
        || Budget::ALL.iter().any(|budget| budget.limit(limits).is_some())
    {
        sentences.push("It must also be within the release's `limits`.".into());
    }
    sentences.join(" ")
}
