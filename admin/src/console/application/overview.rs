//! Where an application stands, what runs, and what it has been calling.

use askama::Template;
use axum::{
    extract::State,
    routing::{get, post},
};
use remit_control::{
    Control, certification,
    deployments::{DeploymentStatus, DeploymentView, InEnvironment},
    lifecycle::{self, Move},
};
use remit_policy::governance::{certification::Certification, lifecycle::Stage, record::Liveness};
use serde::Deserialize;

use super::{
    Subject,
    rail::{Fix, Rail},
    traffic::{Period, Traffic},
};
use crate::console::{Action, Form, Page, Routes, Viewer, done, done_at, render, show};

pub fn routes() -> Routes {
    Routes::new()
        .route("/", get(page))
        .route("/lifecycle", post(change_stage))
        .route("/recertify", post(recertify))
        .route("/mark-due", post(mark_due))
}

#[derive(Template)]
#[template(path = "console/application/overview.html")]
struct Overview {
    viewer: Viewer,
    app: Subject,
    rail: Rail,
    traffic: Traffic,
}

impl Overview {
    /// Those that run, and those on their way.
    fn deployments(&self) -> Vec<&DeploymentView> {
        let coming = self.app.with_status(&[DeploymentStatus::Pending, DeploymentStatus::Approved]);
        self.app.live().chain(coming).collect()
    }
}

async fn page(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    Form(period): Form<Period>,
) -> Page {
    let (rail, traffic) = tokio::try_join!(
        Rail::of(&control, &viewer, &app),
        Traffic::of(&control, &viewer, &app, period)
    )?;
    render(Overview { viewer, app, rail, traffic })
}

/// Unlike in JSON, a blank successor here says nothing.
#[derive(Deserialize)]
struct Step {
    to: Stage,
    approver: Option<String>,
    successor: Option<String>,
    reason: Option<String>,
}

async fn change_stage(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    Form(Step { to, approver, successor, reason }): Form<Step>,
) -> Action {
    let step = Move { to, approver, successor, reason };
    lifecycle::transition(&control, &viewer.actor, &app.name, step).await?;
    done(format!("{} is now {to}.", app.name))
}

async fn recertify(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    Form(body): Form<InEnvironment>,
) -> Action {
    let opened =
        certification::request_recertification(&control, &viewer.actor, &app.name, body).await?;
    done_at(format!("/console/changes/{}", opened.approval_id), "Recertification is requested.")
}

async fn mark_due(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    Form(body): Form<InEnvironment>,
) -> Action {
    certification::mark_due(&control, &viewer.actor, &app.name, body).await?;
    done("It is due for recertification.")
}
