//! Holds a call until a person approves it.

use std::time::Duration;

use remit_policy::{
    approval::{APPROVALS_PATH, ApprovalAnswer, ApprovalRequest, MAX_ARGUMENT_BYTES},
    call::{Call, Resource},
    digest::canonical,
    manifest::qualified,
    refusal::{Code, Refusal},
    snapshot::Deployment,
};
use uuid::Uuid;

use crate::caller::Caller;

/// For admin to answer after the wait is over.
const SLACK: Duration = Duration::from_secs(3);

/// The approval that lets this call pass, now used up. `rule` is the index of the rule that asks.
pub async fn obtain(
    caller: &Caller,
    deployment: &Deployment,
    rule: usize,
    call: &Call<'_>,
) -> Result<Uuid, Refusal> {
    let (label, wait_seconds) = {
        let asking = &deployment.manifest.rules[rule];
        (asking.label(rule), asking.wait_seconds())
    };
    let reviewable = call.arguments.as_deref().filter(|json| json.len() <= MAX_ARGUMENT_BYTES);
    let arguments = reviewable.and_then(|json| canonical(json).ok()).ok_or_else(|| {
        Code::RuleDenied.because(format!(
            "Rule {label} needs a person to approve this call's arguments, so they must be unambiguous JSON of at most {MAX_ARGUMENT_BYTES} bytes."
        ))
    })?;
    let tool = call.uses.iter().find_map(Resource::tool).unwrap_or_default();
    let request = ApprovalRequest {
        agent: caller.key.agent.clone(),
        release: deployment.release,
        tool: qualified(&caller.upstream.config.name, tool),
        arguments,
        rule: label,
        run: caller.run.as_deref().map(Into::into),
        wait_seconds,
    };
    let patience = Duration::from_secs(wait_seconds.into()) + SLACK;
    match caller.sidecar.admin.ask::<ApprovalAnswer>(APPROVALS_PATH, &request, patience).await {
        Ok(answer) => answer.verdict(&request.rule),
        Err(error) => {
            tracing::warn!("cannot ask for an approval: {error:#}");
            Err(Code::PolicyUnavailable.because(format!(
                "Rule {} needs a person to approve this call, and admin cannot be reached to ask. Try again later.",
                request.rule
            )))
        }
    }
}
