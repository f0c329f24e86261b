//! The assurance report: its gist here, and all of it to print or to keep.

use askama::Template;
use axum::{
    extract::State,
    http::header,
    response::{IntoResponse, Response},
    routing::get,
};
use remit_control::evidence::assurance::{self, Report};

use super::Subject;
use crate::{
    App,
    console::{Page, Routes, Viewer, render, show},
    evidence::printable,
    extract::Json,
    problem::Problem,
};

pub fn routes() -> Routes {
    Routes::new()
        .route("/assurance", get(page))
        .route("/assurance.html", get(print))
        .route("/assurance.json", get(download))
}

#[derive(Template)]
#[template(path = "console/application/assurance.html")]
struct Assurance {
    viewer: Viewer,
    app: Subject,
    report: Report,
}

async fn report(state: &App, viewer: &Viewer, app: &Subject) -> remit_control::Result<Report> {
    assurance::report(&state.control, &viewer.actor, &app.name, &state.evidence.keys).await
}

async fn page(State(state): State<App>, viewer: Viewer, app: Subject) -> Page {
    render(Assurance { report: report(&state, &viewer, &app).await?, viewer, app })
}

async fn print(
    State(state): State<App>,
    viewer: Viewer,
    app: Subject,
) -> Result<Response, Problem> {
    printable(report(&state, &viewer, &app).await?)
}

async fn download(
    State(state): State<App>,
    viewer: Viewer,
    app: Subject,
) -> Result<Response, Problem> {
    let file = format!("attachment; filename=\"{}-assurance.json\"", app.name);
    let report = report(&state, &viewer, &app).await?;
    Ok(([(header::CONTENT_DISPOSITION, file)], Json(report)).into_response())
}
