//! Moving a change request: approve, reject, withdraw, override.

use remit_policy::governance::ChangeRequestId;
use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;

use super::{
    ChangeKind, ChangeRequest, ChangeRequestView, Proposal, State, approvals, load, open_on,
    proposal, release_subject,
    review::{Step, check_step},
    view,
};
use crate::{
    Actor, Control, Denial, Event, Result, Role, Tx, Write, certification,
    deployments::{self, Deployment, DeploymentStatus},
    gates,
    input::{self, Reason},
    pins,
};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = DecisionVerdict)]
pub enum Verdict {
    #[serde(alias = "approved")]
    Approve,
    #[serde(alias = "rejected")]
    Reject,
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Decision {
    pub decision: Verdict,
    /// A rejection needs one.
    #[serde(alias = "comment")]
    pub reason: Option<String>,
}

pub async fn decide(
    control: &Control,
    actor: &Actor,
    id: ChangeRequestId,
    decision: Decision,
) -> Result<ChangeRequestView> {
    let approves = decision.decision == Verdict::Approve;
    if approves && actor.require(Role::APPROVERS).is_ok() {
        // Nobody may be calling the candidate's servers, so nothing else would notice a change.
        let tx = control.read(actor.project).await?;
        let request = load(&tx, id).await?;
        let pinned = if request.state == State::Pending {
            request.pins(&tx).await?
        } else {
            Default::default()
        };
        let upstreams =
            pins::upstreams_of(&tx, request.environment.as_deref().unwrap_or_default(), &pinned)
                .await?;
        drop(tx);
        pins::try_list(control, actor.project, &upstreams).await;
    }
    let mut tx = control.write(actor).await?;
    let result = async {
        let mut request = concerned(&mut tx, id).await?;
        let reason = input::note("reason", decision.reason)?;
        if approves {
            approve(&mut tx, &mut request, reason).await?;
        } else {
            request.may_reject(actor)?;
            let reason = reason.ok_or_else(|| Denial::invalid("reason: say why it is rejected"))?;
            close(&mut tx, &mut request, State::Rejected, Some(reason)).await?;
        }
        view(&tx, request).await
    }
    .await;
    let action = if approves { "agent.change.approved" } else { "agent.change.rejected" };
    let view = tx.conclude(Event::new(action, id), result).await?;
    if view.request.kind == ChangeKind::TierPolicyChange {
        certification::sweep(control, actor.project).await?;
    }
    Ok(view)
}

async fn concerned(tx: &mut Write, id: ChangeRequestId) -> Result<ChangeRequest> {
    let request = load(tx, id).await?;
    tx.concerns = request.application_id;
    Ok(request)
}

async fn approve(
    tx: &mut Write,
    request: &mut ChangeRequest,
    reason: Option<String>,
) -> Result<()> {
    let actor = tx.actor.clone();
    let given = approvals(tx, request.id).await?;
    request.may_approve(&actor, &given)?;
    let step = request.approval_step(&actor, given, tx.now);
    check_step(tx, request, step).await?;
    let (governance, human) = (actor.has(Role::Governance), actor.human);
    let is_final = step == Step::FinalApproval;

    let sql = "INSERT INTO approvals (change_request_id, approver, governance, human, reason, at, issuers)
               VALUES ($1, $2, $3, $4, $5, $6, $7)";
    tx.execute(
        sql,
        &[&request.id, &actor.name, &governance, &human, &reason, &tx.now, &actor.issuers],
    )
    .await?;
    let detail = json!({"kind": request.kind, "governance": governance, "final": is_final});
    tx.audit(request.event("agent.change.approved").reason(reason.clone()).detail(detail)).await?;
    if is_final { take_effect(tx, request, reason).await } else { Ok(()) }
}

/// At a tier that needs no approval, the author's request is its own record.
pub(crate) async fn approve_if_unreviewed(
    tx: &mut Write,
    request: &mut ChangeRequest,
) -> Result<()> {
    if !request.quorum.is_met(&[]) {
        return Ok(());
    }
    check_step(tx, request, Step::FinalApproval).await?;
    let detail = json!({"kind": request.kind, "self_approved": true, "final": true});
    tx.audit(request.event("agent.change.approved").detail(detail)).await?;
    take_effect(tx, request, None).await
}

async fn take_effect(
    tx: &mut Write,
    request: &mut ChangeRequest,
    reason: Option<String>,
) -> Result<()> {
    (request.state, request.closed) = (State::Approved, Some(tx.stamp(reason)));
    save(tx, request).await?;
    proposal::apply(tx, request).await
}

async fn save(tx: &Tx, request: &ChangeRequest) -> Result<()> {
    let ChangeRequest { id, state, gate_override, closed, .. } = request;
    tx.update(
        "change_requests",
        &json!({"id": id, "state": state, "gate_override": gate_override, "closed": closed}),
    )
    .await
}

pub(crate) async fn mark_published(tx: &mut Write, request: &mut ChangeRequest) -> Result<()> {
    request.state = State::Published;
    save(tx, request).await?;
    tx.audit(request.event("agent.change.published").detail(request.proposal.target())).await
}

/// Ends a request without its change: `state` is rejected or withdrawn.
pub(crate) async fn close(
    tx: &mut Write,
    request: &mut ChangeRequest,
    state: State,
    reason: Option<String>,
) -> Result<()> {
    (request.state, request.closed) = (state, Some(tx.stamp(reason.clone())));
    save(tx, request).await?;
    let (action, status) = match state {
        State::Rejected => ("agent.change.rejected", DeploymentStatus::Rejected),
        _ => ("agent.change.withdrawn", DeploymentStatus::Withdrawn),
    };
    if let Proposal::Deployment(target) = &request.proposal {
        deployments::set_status(tx, target.deployment_id, status).await?;
    }
    if let Some(gate) = request.gate_id {
        gates::cancel(tx, gate).await?;
    }
    tx.audit(request.event(action).reason(reason).detail(json!({"kind": request.kind}))).await
}

/// Withdraws whatever request would still bring this deployment live, or renew it.
pub(crate) async fn withdraw_for(
    tx: &mut Write,
    deployment: &Deployment,
    reason: Option<String>,
) -> Result<()> {
    let request = match deployment.status {
        DeploymentStatus::Approved => Some(load(tx, deployment.approval_id).await?),
        _ => {
            open_on(tx, &release_subject(deployment.application_id, &deployment.environment))
                .await?
        }
    };
    let own = |request: &ChangeRequest| {
        request.proposal.target().is_some_and(|target| target.deployment_id == deployment.id)
    };
    match request.filter(own) {
        Some(mut request) => close(tx, &mut request, State::Withdrawn, reason).await,
        None => Ok(()),
    }
}

pub async fn withdraw(
    control: &Control,
    actor: &Actor,
    id: ChangeRequestId,
    body: Reason,
) -> Result<ChangeRequestView> {
    let mut tx = control.write(actor).await?;
    let result = async {
        let mut request = concerned(&mut tx, id).await?;
        request.may_withdraw(actor)?;
        close(&mut tx, &mut request, State::Withdrawn, body.optional()?).await?;
        view(&tx, request).await
    }
    .await;
    tx.conclude(Event::new("agent.change.withdrawn", id), result).await
}

/// Accepts a gate that failed or did not run. The gate keeps its outcome.
pub async fn override_gate(
    control: &Control,
    actor: &Actor,
    id: ChangeRequestId,
    body: Reason,
) -> Result<ChangeRequestView> {
    let action = "agent.change.gate_overridden";
    let mut tx = control.write(actor).await?;
    let result = async {
        let mut request = concerned(&mut tx, id).await?;
        let gate = request.gate(&tx).await?;
        request.may_override(actor, &gate)?;
        let reason = body.required()?;
        request.gate_override = Some(tx.stamp(reason.clone()));
        save(&tx, &request).await?;
        let detail = json!({"gate_id": request.gate_id, "status": gate.status});
        tx.audit(request.event(action).reason(reason).detail(detail)).await?;
        view(&tx, request).await
    }
    .await;
    tx.conclude(Event::new(action, id), result).await
}
