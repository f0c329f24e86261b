//! What the buttons on a request do.

use axum::{extract::State, routing::post};
use remit_control::{
    Control, Denial,
    calls::inbox::{self, ApprovalView},
    changes::{self, Decision, Verdict},
    deployments,
    input::Reason,
};
use remit_policy::governance::ChangeRequestId;
use uuid::Uuid;

use crate::{
    console::{Action, Form, Routes, Viewer, done},
    extract::Path,
};

pub fn routes() -> Routes {
    Routes::new()
        .route("/console/changes/{id}/decide", post(decide))
        .route("/console/changes/{id}/override", post(override_gate))
        .route("/console/changes/{id}/withdraw", post(withdraw))
        .route("/console/changes/{id}/activate", post(activate))
}

async fn decide(
    State(control): State<Control>,
    viewer: Viewer,
    Path(id): Path<Uuid>,
    Form(decision): Form<Decision>,
) -> Action {
    let verdict = decision.decision;
    done(match inbox::decide(&control, &viewer.actor, id, decision).await? {
        _ if verdict == Verdict::Reject => "Rejected.",
        ApprovalView::Call(_) => "Approved. This exact call may pass once.",
        ApprovalView::Change(view) => match view.request.state {
            changes::State::Pending => "Your approval is recorded. It still needs another.",
            changes::State::Published => "Approved, and now live.",
            _ => "Approved.",
        },
    })
}

async fn override_gate(
    State(control): State<Control>,
    viewer: Viewer,
    Path(id): Path<ChangeRequestId>,
    Form(reason): Form<Reason>,
) -> Action {
    changes::override_gate(&control, &viewer.actor, id, reason).await?;
    done("The gate is overridden. The request still needs its approvals.")
}

async fn withdraw(
    State(control): State<Control>,
    viewer: Viewer,
    Path(id): Path<ChangeRequestId>,
    Form(reason): Form<Reason>,
) -> Action {
    changes::withdraw(&control, &viewer.actor, id, reason).await?;
    done("Withdrawn.")
}

async fn activate(
    State(control): State<Control>,
    viewer: Viewer,
    Path(id): Path<ChangeRequestId>,
) -> Action {
    let view = changes::get(&control, &viewer.actor, id).await?;
    let (application, target) = (view.application.zip(view.target))
        .ok_or_else(|| Denial::invalid("Only a release can be activated."))?;
    let deployment = target.deployment_id.to_string();
    deployments::activate(&control, &viewer.actor, &application, &deployment).await?;
    done("The release is live.")
}
