//! The assurance report, as JSON or as a page to print.

use askama::Template;
use axum::{
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use remit_control::{
    Control,
    evidence::assurance::{self, Report},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::{
    Routes,
    console::{render, show},
    extract::{Caller, Json, Path, Query},
    problem::Problem,
};

const NO_SCRIPTS: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub fn routes() -> Routes {
    Routes::new().routes(routes!(report))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    Json,
    Html,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Wanted {
    /// `json` by default.
    #[param(inline)]
    format: Option<Format>,
}

/// Report what runs, who approved it on what evidence, what it called, and what is not covered.
#[utoipa::path(
    get, path = "/v1/applications/{app}/assurance", params(Wanted),
    responses((status = 200, content((Report = "application/json"), (String = "text/html"))))
)]
async fn report(
    State(control): State<Control>,
    State(state): State<super::State>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Query(wanted): Query<Wanted>,
) -> Result<Response, Problem> {
    let report = assurance::report(&control, &actor, &app, &state.keys).await?;
    let Some(Format::Html) = wanted.format else { return Ok(Json(report).into_response()) };
    printable(report)
}

pub fn printable(report: Report) -> Result<Response, Problem> {
    Ok(([(header::CONTENT_SECURITY_POLICY, NO_SCRIPTS)], render(Page { report })?).into_response())
}

#[derive(Template)]
#[template(path = "assurance.html")]
struct Page {
    report: Report,
}

impl Page {
    /// A value as the API spells it, for people: no quotes or brackets, and a dash for nothing.
    fn show(&self, value: &impl Serialize) -> String {
        Some(show::plain(value)).filter(|text| !text.is_empty()).unwrap_or("–".into())
    }

    fn time(&self, time: &Timestamp) -> String {
        time.strftime("%F %R UTC").to_string()
    }
}
