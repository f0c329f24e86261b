//! Who may take which step on a change request. The operations and the console ask the same questions.

use jiff::Timestamp;
use remit_policy::{
    evaluation::GateStatus,
    governance::review::{self, Approval},
};

use super::{
    ChangeRequest, ChangeRequestView, State,
    review::{Step, checklist},
};
use crate::{Actor, Control, Denial, Result, Role, gates::Gate};

/// What one actor could do with a request as it stands.
#[derive(Debug)]
pub struct Steps {
    /// Or else why not.
    pub approve: Result<(), Denial>,
    pub reject: bool,
    pub override_gate: bool,
    pub withdraw: bool,
    pub activate: bool,
}

pub async fn steps(control: &Control, actor: &Actor, view: &ChangeRequestView) -> Result<Steps> {
    let ChangeRequestView { request, approvals, gate, .. } = view;
    let step = request.approval_step(actor, approvals.clone(), control.now());
    let mut approve = request.may_approve(actor, approvals);
    if approve.is_ok() {
        let tx = control.read(actor.project).await?;
        approve = checklist(&tx, request, gate, step, Some(actor)).await?.check();
    }
    Ok(Steps {
        approve,
        reject: request.may_reject(actor).is_ok(),
        override_gate: request.may_override(actor, gate).is_ok(),
        withdraw: request.may_withdraw(actor).is_ok(),
        activate: request.awaits_activation() && actor.require(Role::AUTHORS).is_ok(),
    })
}

impl ChangeRequest {
    fn still_pending(&self) -> Result<(), Denial> {
        if self.state == State::Pending {
            return Ok(());
        }
        let message = format!("The change request is already {}.", self.state);
        Err(Denial::conflict("change_request_closed", message))
    }

    pub(super) fn may_approve(&self, actor: &Actor, given: &[Approval]) -> Result<(), Denial> {
        review::independent(actor, &self.author, &self.editors)?;
        self.may_reject(actor)?;
        self.quorum.admits(actor, given)
    }

    /// How far this actor's approval, after those given, would take it.
    pub(super) fn approval_step(
        &self,
        actor: &Actor,
        mut given: Vec<Approval>,
        at: Timestamp,
    ) -> Step {
        given.push(Approval {
            approver: actor.name.clone(),
            issuers: actor.issuers.clone(),
            governance: actor.has(Role::Governance),
            human: actor.human,
            reason: None,
            at,
        });
        if self.quorum.is_met(&given) { Step::FinalApproval } else { Step::Approval }
    }

    pub(super) fn may_reject(&self, actor: &Actor) -> Result<(), Denial> {
        actor.require_as("approver_role_required", Role::APPROVERS)?;
        self.still_pending()
    }

    pub(super) fn may_withdraw(&self, actor: &Actor) -> Result<(), Denial> {
        if self.author != actor.name {
            actor.require_as("governance_role_required", &[Role::Governance])?;
        }
        if self.awaits_activation() { Ok(()) } else { self.still_pending() }
    }

    pub(super) fn may_override(&self, actor: &Actor, gate: &Gate) -> Result<(), Denial> {
        let roles = if gate.only_tightens() { Role::APPROVERS } else { &[Role::Governance] };
        actor.require_as("governance_role_required", roles)?;
        review::independent(actor, &self.author, &self.editors)?;
        self.still_pending()?;
        if gate.status == GateStatus::Pending {
            return Err(Denial::conflict("release_gate_pending", "Wait for the gate to finish."));
        }
        if gate.status == GateStatus::Passed
            || self.gate_id.is_none()
            || self.gate_override.is_some()
        {
            return Err(Denial::conflict("conflict", "No gate is blocking this change request."));
        }
        Ok(())
    }
}
