//! Routes for suites and gates.

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use remit_control::{
    Control, Page, Paging,
    changes::ChangeRequestView,
    gates::{
        Gate, SuiteSummary,
        results::{self, CaseFilter, CaseResult},
        suites::{self, Change, SavedSuite, SuiteInput, SuiteRecord},
    },
    input::Reason,
};
use remit_policy::{evaluation::Suite, ids::GateId};
use serde::Serialize;
use utoipa_axum::routes;

use crate::{
    Routes,
    extract::{Caller, Json, Path, Query},
    problem::{Problem, Reply},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_suites))
        .routes(routes!(get_suite, put_suite, remove_suite))
        .routes(routes!(get_suite_version))
        .routes(routes!(list_gates))
        .routes(routes!(get_gate))
        .routes(routes!(list_gate_cases))
        .routes(routes!(export_gate_junit))
}

fn changed(change: Change<impl Serialize>) -> Response {
    match change {
        Change::Applied(suite) => Json(suite).into_response(),
        Change::Proposed(request) => (StatusCode::ACCEPTED, Json(request)).into_response(),
    }
}

/// List an application's suites, without their cases.
#[utoipa::path(get, path = "/v1/applications/{app}/suites", responses((status = 200, body = Page<SuiteSummary>)))]
async fn list_suites(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
) -> Reply<Page<SuiteSummary>> {
    Ok(Json(suites::list(&control, &actor, &app).await?))
}

/// Read a suite.
#[utoipa::path(get, path = "/v1/applications/{app}/suites/{name}", responses((status = 200, body = SavedSuite)))]
async fn get_suite(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path((app, name)): Path<(String, String)>,
) -> Reply<SavedSuite> {
    Ok(Json(suites::get(&control, &actor, &app, &name).await?))
}

/// Save a suite. Loosening one, at a tier that needs approval, opens a change request instead.
#[utoipa::path(put, path = "/v1/applications/{app}/suites/{name}",
    responses((status = 200, body = SavedSuite), (status = 202, body = ChangeRequestView)))]
async fn put_suite(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path((app, name)): Path<(String, String)>,
    Json(input): Json<SuiteInput>,
) -> Result<Response, Problem> {
    Ok(changed(suites::put(&control, &actor, &app, &name, input).await?))
}

/// Remove a suite. At a tier that needs approval, this opens a change request instead.
#[utoipa::path(delete, path = "/v1/applications/{app}/suites/{name}",
    responses((status = 200, body = SuiteRecord), (status = 202, body = ChangeRequestView)))]
async fn remove_suite(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path((app, name)): Path<(String, String)>,
    Json(reason): Json<Reason>,
) -> Result<Response, Problem> {
    Ok(changed(suites::remove(&control, &actor, &app, &name, reason).await?))
}

/// Read a suite as a gate ran it, or as a change request proposes it.
#[utoipa::path(get, path = "/v1/suite-versions/{digest}", responses((status = 200, body = Suite)))]
async fn get_suite_version(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(digest): Path<String>,
) -> Reply<Suite> {
    Ok(Json(suites::version(&control, &actor, &digest).await?))
}

/// List an application's gates, newest first.
#[utoipa::path(get, path = "/v1/applications/{app}/gates", params(Paging), responses((status = 200, body = Page<Gate>)))]
async fn list_gates(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Gate>> {
    Ok(Json(results::list(&control, &actor, &app, &paging).await?))
}

/// Read a gate's progress, cost, scores and failures.
#[utoipa::path(get, path = "/v1/gates/{id}", responses((status = 200, body = Gate)))]
async fn get_gate(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(id): Path<GateId>,
) -> Reply<Gate> {
    Ok(Json(results::get(&control, &actor, id).await?))
}

/// List a gate's cases, with both releases' replies.
#[utoipa::path(get, path = "/v1/gates/{id}/cases", params(CaseFilter, Paging), responses((status = 200, body = Page<CaseResult>)))]
async fn list_gate_cases(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(id): Path<GateId>,
    Query(filter): Query<CaseFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<CaseResult>> {
    Ok(Json(results::cases(&control, &actor, id, &filter, &paging).await?))
}

/// Export a gate as JUnit XML.
#[utoipa::path(get, path = "/v1/gates/{id}/junit", responses((status = 200, body = String, content_type = "application/xml")))]
async fn export_gate_junit(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(id): Path<GateId>,
) -> Result<Response, Problem> {
    let xml = results::junit(&control, &actor, id).await?;
    Ok(([(header::CONTENT_TYPE, "application/xml")], xml).into_response())
}
