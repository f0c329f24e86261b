//! A change request as its approver sees it: the evidence, and what is still missing.

use jiff::Timestamp;
use remit_policy::{
    evaluation::GateStatus,
    evidence::replay::{DEFAULT_SAMPLE, Report},
    governance::{
        ChangeRequestId,
        attestation::{self, SubjectType},
        denial::Checklist,
        lifecycle::Stage,
        review::{self, Approval, Quorum},
    },
    ids::ApplicationId,
    pins::Pins,
    tier::Tier,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{ChangeKind, ChangeRequest, Proposal, State, Target, approvals, load, proposal};
use crate::{
    Actor, Control, Denial, Page, Paging, Result, Role, Tx, applications, attestations,
    deployments,
    evidence::replay::against,
    gates::{self, Gate},
    lifecycle, pins, tier_policy,
};

#[derive(Debug, Serialize, ToSchema)]
pub struct ChangeRequestView {
    #[serde(flatten)]
    pub request: ChangeRequest,
    /// The same as `id`.
    pub approval_id: ChangeRequestId,
    /// As `state`, except that a published request is `approved`.
    pub status: State,
    /// The application's name.
    pub application: Option<String>,
    #[serde(flatten)]
    pub target: Option<Target>,
    pub approvals: Vec<Approval>,
    /// Approved at a tier that needs nobody else.
    pub self_approved: bool,
    pub stale: bool,
    /// What it needs to take effect. Empty once nothing is left to do.
    pub checklist: Checklist,
    pub gate: Gate,
}

impl ChangeRequest {
    /// Approved, and not yet activated.
    pub fn awaits_activation(&self) -> bool {
        self.state == State::Approved && self.kind == ChangeKind::ApplicationDeployment
    }

    /// The pins that approving it would put in force.
    pub(super) async fn pins(&self, tx: &Tx) -> Result<Pins> {
        Ok(match &self.proposal {
            Proposal::Deployment(target) => {
                deployments::by_id(tx, target.deployment_id).await?.pins
            }
            Proposal::Recertification { pins: Some(pins), .. } => pins.clone(),
            _ => Pins::new(),
        })
    }

    pub(super) async fn gate(&self, tx: &Tx) -> Result<Gate> {
        match self.gate_id {
            Some(id) => gates::state(tx, id).await,
            None => Ok(Gate::not_run()),
        }
    }
}

/// What has changed under a request since it was written.
pub(crate) async fn staleness(tx: &Tx, request: &ChangeRequest) -> Result<Vec<String>> {
    let moved = proposal::basis(tx, request)
        .await?
        .into_iter()
        .filter(|(what, now)| request.basis.get(what) != Some(now));
    let mut causes: Vec<_> = moved.map(|(what, _)| format!("{what} changed")).collect();
    if let Some(environment) = &request.environment {
        causes.extend(pins::drift(tx, environment, &request.pins(tx).await?).await?);
    }
    if let Some(gate) = request.gate_id
        && gates::suites_changed(tx, gate).await?
    {
        causes.push("the suites changed".into());
    }
    Ok(causes)
}

/// How far the next step would take a request.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Step {
    Approval,
    FinalApproval,
    Activation,
}

pub(super) async fn checklist(
    tx: &Tx,
    request: &ChangeRequest,
    gate: &Gate,
    step: Step,
    actor: Option<&Actor>,
) -> Result<Checklist> {
    let (mut list, causes) = (Checklist::default(), staleness(tx, request).await?);
    let fix =
        format!("Since it was submitted, {}. Withdraw it and submit again.", causes.join("; "));
    list.require(
        "current",
        "change_request_stale",
        causes.is_empty(),
        "Nothing has changed under it",
        fix,
    );
    let Some(target) = request.proposal.target() else { return Ok(list) };

    review::require_gate(
        &mut list,
        gate.status,
        request.tier,
        request.gate_override.is_some() || gate.only_tightens(),
    );
    let (app, environment) = (
        proposal::application(tx, request).await?,
        request.environment.as_deref().unwrap_or_default(),
    );
    let current = deployments::active(tx, app.id, environment).await?.map(|one| one.release_id);
    let releases: Vec<_> =
        current.into_iter().chain([target.release_id]).map(|id| id.to_string()).collect();
    let mut evidence = attestations::of_application(tx, app.id).await?;
    evidence
        .retain(|one| one.subject_type == SubjectType::Agent || releases.contains(&one.subject_id));
    for &kind in &tier_policy::load(tx).await?.rule(request.tier).attestations {
        attestation::require(&mut list, "attestation_missing", kind, &evidence, tx.now);
    }
    if step > Step::Approval {
        // A recertification renews what is live, and so does an approval that activates.
        let goes_live = step == Step::Activation
            || request.kind == ChangeKind::Recertification
            || deployments::by_id(tx, target.deployment_id).await?.auto_activate;
        let human = actor.is_none_or(|actor| actor.human)
            || approvals(tx, request.id).await?.iter().any(|one| one.human);
        let to = if goes_live { Stage::Active } else { Stage::Approved };
        lifecycle::require_for_release(tx, &mut list, &app, request.tier, to, human, &evidence);
    }
    Ok(list)
}

/// Refuses a step, naming all that it lacks.
pub(super) async fn check_step(
    tx: &crate::Write,
    request: &ChangeRequest,
    step: Step,
) -> Result<()> {
    let gate = request.gate(tx).await?;
    let Err(mut denial) = checklist(tx, request, &gate, step, Some(&tx.actor)).await?.check()
    else {
        return Ok(());
    };
    let unmet = |code: &str| {
        Vec::from_iter(
            denial.missing.iter().filter(|one| one.code == code).map(|one| one.id.clone()),
        )
    };
    let (kinds, gated) = (unmet("attestation_missing"), !unmet("release_gate_failed").is_empty());
    if !kinds.is_empty() {
        denial = denial.with("missing_kinds", kinds);
    }
    Err(if gated { denial.with("failures", &gate.outcome.failures) } else { denial }.into())
}

/// Judges an approved deployment again, as it is activated.
pub(crate) async fn check(tx: &crate::Write, request: &ChangeRequest) -> Result<()> {
    check_step(tx, request, Step::Activation).await
}

/// Such as `2 approvals, 1 from governance`.
fn in_words(Quorum { approvals, governance_approvals: governance }: Quorum) -> String {
    let count = format!("{approvals} approval{}", if approvals == 1 { "" } else { "s" });
    match governance {
        0 => count,
        _ if governance >= approvals => format!("{count} from governance"),
        _ => format!("{count}, {governance} from governance"),
    }
}

pub async fn view(tx: &Tx, request: ChangeRequest) -> Result<ChangeRequestView> {
    let (gate, approvals) = (request.gate(tx).await?, approvals(tx, request.id).await?);
    let mut list = Checklist::default();
    if request.state == State::Pending || request.awaits_activation() {
        list = checklist(tx, &request, &gate, Step::Activation, None).await?;
        let (all, left) = (request.quorum, request.quorum.remaining(&approvals));
        list.require(
            "approvals",
            "approval_required",
            request.quorum.is_met(&approvals),
            in_words(all),
            format!("It still needs {}.", in_words(left)),
        );
    }
    let status = if request.state == State::Published { State::Approved } else { request.state };
    Ok(ChangeRequestView {
        approval_id: request.id,
        status,
        application: match request.application_id {
            Some(id) => Some(applications::by_id(tx, id).await?.name),
            None => None,
        },
        target: request.proposal.target().cloned(),
        self_approved: status == State::Approved && approvals.is_empty(),
        approvals,
        stale: list.0.iter().any(|one| one.code == "change_request_stale" && !one.satisfied),
        checklist: list,
        gate,
        request,
    })
}

pub async fn get(
    control: &Control,
    actor: &Actor,
    id: ChangeRequestId,
) -> Result<ChangeRequestView> {
    let tx = control.read(actor.project).await?;
    view(&tx, load(&tx, id).await?).await
}

/// Decides a sample of recorded runs again under the candidate. Unlike a suite, it binds nobody.
pub async fn replay(control: &Control, actor: &Actor, id: ChangeRequestId) -> Result<Report> {
    actor.require(&[Role::AUTHORS, Role::APPROVERS].concat())?;
    let tx = control.read(actor.project).await?;
    let request = load(&tx, id).await?;
    let no_release = || Denial::invalid("Only a request for a release can be replayed.");
    let target = request.proposal.target().ok_or_else(no_release)?;
    let app = proposal::application(&tx, &request).await?;
    let mut deployment = deployments::by_id(&tx, target.deployment_id).await?;
    if let Proposal::Recertification { pins: Some(pins), .. } = request.proposal {
        deployment.pins = pins;
    }
    let candidate = deployment.for_sidecars(&tx, &tier_policy::load(&tx).await?, &app).await?;
    against(&tx, app.id, &deployment.environment, &candidate, DEFAULT_SAMPLE).await
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ChangeFilter {
    /// Id or name.
    pub application: Option<String>,
    #[serde(alias = "status")]
    pub state: Option<State>,
    pub kind: Option<ChangeKind>,
}

/// A line in a list of change requests.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ChangeSummary {
    pub id: ChangeRequestId,
    pub kind: ChangeKind,
    pub state: State,
    pub application_id: Option<ApplicationId>,
    pub application: Option<String>,
    pub environment: Option<String>,
    pub version: Option<String>,
    pub subject: String,
    pub tier: Tier,
    pub author: String,
    pub reason: String,
    #[serde(flatten)]
    pub quorum: Quorum,
    pub approved_by: Vec<String>,
    pub self_approved: bool,
    /// Whether it could allow more than before.
    pub widens: bool,
    /// Null where it has no gate.
    pub gate_status: Option<GateStatus>,
    pub created_at: Timestamp,
}

/// Selects a [`ChangeSummary`] from each request `c`.
pub(super) const SUMMARY: &str = "SELECT c.id, c.kind, state, c.application_id, c.environment, subject, c.tier,
        author, reason, required_approvals, required_governance_approvals, c.created_at,
        (SELECT name FROM applications WHERE id = c.application_id) AS application,
        (SELECT version FROM deployments WHERE approval_id = c.id) AS version,
        ARRAY(SELECT approver FROM approvals WHERE change_request_id = c.id ORDER BY at) AS approved_by,
        required_approvals = 0 AS self_approved, diff -> 'widens' AS widens,
        (SELECT status FROM gates WHERE id = c.gate_id) AS gate_status
    FROM change_requests c";

/// Newest first.
pub async fn list(
    control: &Control,
    actor: &Actor,
    filter: &ChangeFilter,
    paging: &Paging,
) -> Result<Page<ChangeSummary>> {
    let tx = control.read(actor.project).await?;
    let application = applications::filter(&tx, filter.application.as_deref()).await?;
    let sql = format!(
        "{SUMMARY} WHERE c.id < $1 AND ($2::uuid IS NULL OR c.application_id = $2)
             AND ($3::text IS NULL OR state = $3) AND ($4::text IS NULL OR c.kind = $4)
         ORDER BY c.id DESC LIMIT $5"
    );
    let (state, kind) =
        (filter.state.map(|state| state.to_string()), filter.kind.map(|kind| kind.to_string()));
    let rows = tx
        .all(&sql, &[&paging.before_id()?, &application, &state, &kind, &paging.fetch()?])
        .await?;
    Ok(paging.page(rows, |summary: &ChangeSummary| summary.id))
}
