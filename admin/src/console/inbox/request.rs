//! One change request, or one held call, with all that its decision rests on.

use std::collections::BTreeMap;

use askama::Template;
use axum::{extract::State, routing::get};
use remit_control::{
    Control, Paging, Role,
    calls::{
        approvals::{self, CallApproval},
        inbox::{self, ApprovalView},
    },
    changes::{self, ChangeRequestView, Proposal, Steps},
    gates::{
        Gate,
        results::{self, CaseFilter, CaseResult},
    },
};
use remit_policy::{
    evaluation::{FailureCode, GateStatus},
    evidence::replay::{Case, Report, Verdict},
    governance::ChangeRequestId,
    ids::GateId,
};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{
    differences::{Difference, arrange},
    scores::{Score, attempts, scores},
};
use crate::{
    console::{Form, Page, Routes, Viewer, render, show},
    extract::Path,
};

/// The rest are a click away.
const CASES_SHOWN: usize = 5;

pub fn routes() -> Routes {
    Routes::new()
        .route("/console/changes/{id}", get(page))
        .route("/console/changes/{id}/cases", get(cases))
        .route("/console/changes/{id}/replay", get(replay))
        .route("/console/inbox/gates/{id}", get(progress))
}

fn title(view: &ChangeRequestView) -> String {
    let (request, version) = (&view.request, view.target.as_ref().map(|target| &target.version));
    let parts = [view.application.as_ref(), version, request.environment.as_ref()];
    super::title(request.kind, &request.subject, parts)
}

#[derive(Template)]
#[template(path = "console/inbox/change.html")]
struct Change {
    viewer: Viewer,
    view: ChangeRequestView,
    url: String,
    steps: Steps,
    widenings: Vec<Difference>,
    others: Vec<Difference>,
    scores: Vec<Score>,
    cases: Vec<CaseResult>,
}

impl Change {
    fn is_pending(&self) -> bool {
        self.view.request.pending().is_some()
    }

    fn may_replay(&self) -> bool {
        self.is_pending() && (self.viewer.may(Role::AUTHORS) || self.viewer.may(Role::APPROVERS))
    }

    fn gate_blocks(&self) -> bool {
        self.view.checklist.0.iter().any(|one| one.id == "gate" && !one.satisfied)
    }

    fn accepts_drift(&self) -> bool {
        matches!(self.view.request.proposal, Proposal::Upstream { accept_drift: true, .. })
    }

    /// How many cases passed before and fail now.
    fn broken(&self) -> usize {
        let failures = self.view.gate.outcome.failures.iter();
        failures
            .filter(|one| one.code == FailureCode::GateRegression)
            .map(|one| one.cases.len())
            .sum()
    }

    /// Why someone who came to approve cannot, unless the checklist says so already.
    fn hindrance(&self) -> Option<&str> {
        let denial = self.steps.approve.as_ref().err().filter(|_| self.is_pending())?;
        Some(if denial.missing.is_empty() {
            &denial.message
        } else {
            "It cannot be approved until the checklist allows."
        })
    }
}

#[derive(Template)]
#[template(path = "console/inbox/call.html")]
struct Call {
    viewer: Viewer,
    held: CallApproval,
    url: String,
}

impl Call {
    fn is_pending(&self) -> bool {
        self.held.state == approvals::State::Pending
    }

    fn verdict(&self) -> &'static str {
        if self.held.state == approvals::State::Rejected { "Rejected" } else { "Approved" }
    }

    /// Each as it was written, since reading a number could round it.
    fn arguments(&self) -> Vec<(String, &str)> {
        let whole = self.held.arguments.get();
        match serde_json::from_str::<BTreeMap<String, &RawValue>>(whole) {
            Ok(fields) => fields.into_iter().map(|(name, value)| (name, value.get())).collect(),
            Err(_) => vec![(String::new(), whole)],
        }
    }
}

async fn page(State(control): State<Control>, viewer: Viewer, Path(id): Path<Uuid>) -> Page {
    let url = format!("/console/changes/{id}");
    let view = match inbox::get(&control, &viewer.actor, id).await? {
        ApprovalView::Call(call) => return render(Call { viewer, held: *call, url }),
        ApprovalView::Change(view) => *view,
    };
    let steps = changes::steps(&control, &viewer.actor, &view).await?;
    let cases = results::at_fault(&control, &viewer.actor, &view.gate, CASES_SHOWN).await?;
    let ((widenings, others), scores) = (arrange(&view.request.diff), scores(&view.gate));
    render(Change { viewer, view, url, steps, widenings, others, scores, cases })
}

#[derive(Template)]
#[template(path = "console/inbox/failed_cases.html")]
struct FailedCases {
    viewer: Viewer,
    view: ChangeRequestView,
    cases: Vec<CaseResult>,
    next: Option<String>,
}

async fn cases(
    State(control): State<Control>,
    viewer: Viewer,
    Path(id): Path<ChangeRequestId>,
    Form(paging): Form<Paging>,
) -> Page {
    let view = changes::get(&control, &viewer.actor, id).await?;
    let (mut cases, mut next) = (Vec::new(), None);
    if let Some(gate) = view.gate.id {
        let failed = CaseFilter { suite: None, passed: Some(false) };
        let paging = Paging { limit: Some(25), ..paging };
        let page = results::cases(&control, &viewer.actor, gate, &failed, &paging).await?;
        (cases, next) = (page.items, page.next);
    }
    render(FailedCases { viewer, view, cases, next })
}

#[derive(Template)]
#[template(path = "console/inbox/replay.html")]
struct Replayed<'a> {
    report: &'a Report,
}

fn unevaluated(report: &Report) -> usize {
    report.cases.iter().filter(|case| case.verdict == Verdict::Failed).count()
}

/// The runs that the candidate would govern differently, or might.
fn differing(report: &Report) -> Vec<&Case> {
    report.cases.iter().filter(|case| case.verdict > Verdict::Matched).collect()
}

async fn replay(
    State(control): State<Control>,
    viewer: Viewer,
    Path(id): Path<ChangeRequestId>,
) -> Page {
    render(Replayed { report: &changes::replay(&control, &viewer.actor, id).await? })
}

#[derive(Template)]
#[template(path = "console/inbox/progress.html")]
struct Progress<'a> {
    gate: &'a Gate,
}

async fn progress(State(control): State<Control>, viewer: Viewer, Path(id): Path<GateId>) -> Page {
    render(Progress { gate: &results::get(&control, &viewer.actor, id).await? })
}
