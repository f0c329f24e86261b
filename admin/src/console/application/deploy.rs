//! Submitting a release, and activating it once it is approved.

use askama::Template;
use axum::{
    extract::State,
    routing::{get, post},
};
use remit_control::{
    Control, Paging, Role,
    deployments::{self, DeploymentStatus, NewDeployment, Preview},
    releases,
};
use serde::Deserialize;

use super::{Item, Subject};
use crate::{
    console::{Action, Form, Page, Routes, Viewer, done, done_at, render, show},
    extract::Path,
};

pub fn routes() -> Routes {
    Routes::new()
        .route("/deploy", get(form).post(submit))
        .route("/deploy/preview", post(preview))
        .route("/deployments/{id}/activate", post(activate))
}

#[derive(Template)]
#[template(path = "console/application/deploy.html")]
struct Deploy {
    viewer: Viewer,
    app: Subject,
    version: String,
    /// The version of the newest release.
    latest: Option<String>,
}

#[derive(Deserialize)]
struct Promoted {
    version: Option<String>,
}

async fn form(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    Form(Promoted { version }): Form<Promoted>,
) -> Page {
    viewer.actor.require(Role::AUTHORS)?;
    let newest = Paging { limit: Some(1), after: None };
    let latest = releases::list(&control, &viewer.actor, &app.name, &newest).await?.items.pop();
    let latest = latest.map(|release| release.version);
    let version = version.or_else(|| following(latest.as_deref().unwrap_or("0")));
    render(Deploy { viewer, app, version: version.unwrap_or_default(), latest })
}

/// `1.4.10` after `1.4.9`.
fn following(version: &str) -> Option<String> {
    let stem = version.trim_end_matches(|c: char| c.is_ascii_digit());
    let number: u32 = version[stem.len()..].parse().ok()?;
    Some(format!("{stem}{}", u64::from(number) + 1))
}

#[derive(Template)]
#[template(path = "console/application/preview.html")]
struct Previewed {
    preview: Preview,
}

async fn preview(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    Form(new): Form<NewDeployment>,
) -> Page {
    render(Previewed {
        preview: deployments::preview(&control, &viewer.actor, &app.name, new).await?,
    })
}

async fn submit(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    Form(new): Form<NewDeployment>,
) -> Action {
    let made = deployments::submit(&control, &viewer.actor, &app.name, new).await?.deployment;
    let outcome = match made.status {
        DeploymentStatus::Pending => "is submitted for review",
        DeploymentStatus::Approved => "is approved, and ready to activate",
        _ => "is active",
    };
    done_at(app.url, format!("Release {} {outcome}.", made.version))
}

async fn activate(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    Path(Item { id }): Path<Item<String>>,
) -> Action {
    let live = deployments::activate(&control, &viewer.actor, &app.name, &id).await?.deployment;
    done(format!("Release {} is active in {}.", live.version, live.environment))
}
