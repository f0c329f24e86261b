//! Change requests: the one path by which anything widens or loosens.

mod decide;
mod proposal;
mod review;
mod steps;
mod triage;

use jiff::Timestamp;
use remit_policy::{
    governance::{
        ChangeRequestId,
        denial::Stamp,
        diff::{Change, Diff},
        review::{Approval, Quorum},
    },
    ids::{ApplicationId, GateId},
    tier::Tier,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use uuid::Uuid;

pub use self::{
    decide::{Decision, Verdict, decide, override_gate, withdraw},
    proposal::{ChangeKind, Proposal, Target},
    review::{ChangeFilter, ChangeRequestView, ChangeSummary, get, list, replay, view},
    steps::{Steps, steps},
    triage::{Pile, Turn, triage},
};
pub(crate) use self::{
    decide::{approve_if_unreviewed, close, mark_published, withdraw_for},
    review::{check, staleness},
};
use crate::{
    Denial, Event, Result, Role, Tx, Write,
    applications::Application,
    deployments::Deployment,
    gates::{self, SuiteChange},
    tier_policy,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schema(as = ChangeState)]
pub enum State {
    #[serde(alias = "open", alias = "submitted")]
    Pending,
    Approved,
    /// Approved, and its deployment activated.
    Published,
    Rejected,
    Withdrawn,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ChangeRequest {
    pub id: ChangeRequestId,
    pub kind: ChangeKind,
    /// What it would change. Only one request is open on a subject.
    pub subject: String,
    pub application_id: Option<ApplicationId>,
    pub environment: Option<String>,
    pub state: State,
    /// The tier that it is reviewed at.
    pub tier: Tier,
    pub author: String,
    /// Who wrote the candidate. Like the author, they cannot approve it.
    pub editors: Vec<String>,
    pub reason: String,
    #[schema(value_type = Object)]
    pub proposal: Proposal,
    /// Digests of what it was written against. It is stale once one of them differs.
    #[schema(value_type = Object)]
    pub basis: proposal::Basis,
    pub diff: Diff,
    #[serde(flatten)]
    pub quorum: Quorum,
    pub gate_id: Option<GateId>,
    pub gate_override: Option<Stamp>,
    pub created_at: Timestamp,
    /// The final approval, the rejection or the withdrawal.
    pub closed: Option<Stamp>,
}

/// A resource after an edit, of which a part may be waiting for approval.
#[derive(Debug, Serialize, ToSchema)]
pub struct Reviewed<T> {
    #[serde(flatten)]
    pub resource: T,
    /// The change request that holds what is not yet applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_id: Option<ChangeRequestId>,
}

impl<T> Reviewed<T> {
    pub fn new(resource: T, approval_id: Option<ChangeRequestId>) -> Self {
        Self { resource, approval_id }
    }
}

pub(crate) struct Draft {
    pub proposal: Proposal,
    pub subject: String,
    pub tier: Tier,
    pub diff: Diff,
    pub application: Option<ApplicationId>,
    pub environment: Option<String>,
    pub editors: Vec<String>,
    pub reason: Option<String>,
}

impl Draft {
    pub fn new(proposal: Proposal, subject: String, tier: Tier, diff: Diff) -> Self {
        Self {
            proposal,
            subject,
            tier,
            diff,
            application: None,
            environment: None,
            editors: Vec::new(),
            reason: None,
        }
    }
}

impl ChangeRequest {
    /// Its id, while it waits for a decision.
    pub fn pending(&self) -> Option<ChangeRequestId> {
        (self.state == State::Pending).then_some(self.id)
    }

    fn event(&self, action: &'static str) -> Event {
        Event::new(action, self.id).application(self.application_id)
    }
}

/// Deployments and recertifications share a subject, so they cannot cross.
pub(crate) fn release_subject(application: ApplicationId, environment: &str) -> String {
    format!("{application}/environment/{environment}")
}

pub async fn find(tx: &Tx, id: ChangeRequestId) -> Result<Option<ChangeRequest>> {
    tx.first("SELECT * FROM change_requests WHERE id = $1", &[&id]).await
}

pub async fn load(tx: &Tx, id: ChangeRequestId) -> Result<ChangeRequest> {
    let missing = || {
        Denial::not_found("change_request_not_found", format!("No change request has the id {id}."))
    };
    Ok(find(tx, id).await?.ok_or_else(missing)?)
}

pub(crate) async fn open_on(tx: &Tx, subject: &str) -> Result<Option<ChangeRequest>> {
    tx.first("SELECT * FROM change_requests WHERE subject = $1 AND state = 'pending'", &[&subject])
        .await
}

/// Oldest first.
pub async fn approvals(tx: &Tx, id: ChangeRequestId) -> Result<Vec<Approval>> {
    tx.all("SELECT * FROM approvals WHERE change_request_id = $1 ORDER BY at", &[&id]).await
}

pub(crate) async fn open(tx: &mut Write, draft: Draft) -> Result<ChangeRequest> {
    let Draft { proposal, subject, tier, diff, application, environment, editors, reason } = draft;
    if let Some(other) = open_on(tx, &subject).await? {
        let message = format!(
            "Change request {} is still open on this. Have it decided, or withdraw it.",
            other.id
        );
        return Err(Denial::conflict("change_request_open", message)
            .with("approval_id", other.id)
            .into());
    }
    let mut request = ChangeRequest {
        id: ChangeRequestId(Uuid::now_v7()),
        kind: proposal.kind(),
        subject,
        application_id: application,
        environment,
        state: State::Pending,
        tier,
        author: tx.actor.name.clone(),
        editors,
        reason: reason.clone().unwrap_or_default(),
        quorum: proposal.quorum(&tier_policy::load(tx).await?, tier),
        proposal,
        basis: proposal::Basis::new(),
        diff,
        gate_id: None,
        gate_override: None,
        created_at: tx.now,
        closed: None,
    };
    request.basis = proposal::basis(tx, &request).await?;
    tx.insert("change_requests", &request).await?;
    let ChangeRequest { kind, environment, quorum, diff, .. } = &request;
    let version = request.proposal.target().map(|target| &target.version);
    let detail = json!({
        "kind": kind, "environment": environment, "version": version, "tier": tier, "quorum": quorum,
        "widens": diff.widened_fields(), "diff_digest": remit_policy::digest::Digest::of_json(diff)?,
    });
    tx.audit(request.event("agent.change.submitted").reason(reason).detail(detail)).await?;
    Ok(request)
}

/// Opens a request, and applies it at once if its tier needs no approval.
pub(crate) async fn propose(tx: &mut Write, draft: Draft) -> Result<ChangeRequest> {
    let mut request = open(tx, draft).await?;
    approve_if_unreviewed(tx, &mut request).await?;
    Ok(request)
}

/// A tier that needs no approval runs no gate.
pub(crate) async fn start_gate(
    tx: &mut Write,
    request: &mut ChangeRequest,
    app: &Application,
    candidate: &Deployment,
    baseline: Option<&Deployment>,
) -> Result<()> {
    if request.quorum.approvals == 0 {
        return Ok(());
    }
    let policy = tier_policy::load(tx).await?;
    let subject = gates::Subject {
        application: app.id,
        name: app.name.clone(),
        environment: candidate.environment.clone(),
        candidate: candidate.for_sidecars(tx, &policy, app).await?,
        baseline: match baseline {
            Some(baseline) => Some(baseline.for_sidecars(tx, &policy, app).await?),
            None => None,
        },
    };
    request.gate_id = Some(gates::start(tx, subject).await?);
    tx.execute(
        "UPDATE change_requests SET gate_id = $2 WHERE id = $1",
        &[&request.id, &request.gate_id],
    )
    .await
    .map(drop)
}

/// Proposes a change that weakens an application's gate.
pub async fn open_suite_change(
    tx: &mut Write,
    app: &Application,
    change: SuiteChange,
    reason: String,
) -> Result<ChangeRequestView> {
    tx.actor.require_as("governance_role_required", &[Role::Governance])?;
    let diff = change.loosenings.iter().map(|line| Change::new("suite", (), line, true)).collect();
    let subject = format!("{}/suite/{}", app.id, change.name);
    let draft = Draft::new(Proposal::Suite(change), subject, app.record.tier, diff);
    let request =
        propose(tx, Draft { application: Some(app.id), reason: Some(reason), ..draft }).await?;
    view(tx, request).await
}
