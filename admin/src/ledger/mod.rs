//! Routes that read the ledger.

use axum::extract::State;
use remit_control::{
    Control, Page, Paging,
    ledger::{
        calls::{self, Call},
        runs::{self, Run},
        summary::{self, Summary},
        verify::{self, Verification},
    },
};
use utoipa_axum::routes;

use crate::{
    Routes,
    extract::{Caller, Json, Path, Query},
    problem::Reply,
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_calls))
        .routes(routes!(summarise_calls))
        .routes(routes!(get_call))
        .routes(routes!(list_runs))
        .routes(routes!(verify_ledger))
}

/// List finished calls, newest first.
#[utoipa::path(get, path = "/v1/calls", params(calls::Filter, Paging), responses((status = 200, body = Page<Call>)))]
async fn list_calls(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(filter): Query<calls::Filter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Call>> {
    Ok(Json(calls::list(&control, &actor, &filter, &paging).await?))
}

/// Count calls, refusals and tokens.
#[utoipa::path(get, path = "/v1/calls/summary", params(summary::Filter), responses((status = 200, body = Summary)))]
async fn summarise_calls(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(filter): Query<summary::Filter>,
) -> Reply<Summary> {
    Ok(Json(summary::get(&control, &actor, &filter).await?))
}

/// Read a call, with its prompt if that was recorded.
#[utoipa::path(get, path = "/v1/calls/{id}", responses((status = 200, body = Call)))]
async fn get_call(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(id): Path<String>,
) -> Reply<Call> {
    Ok(Json(calls::get(&control, &actor, &id).await?))
}

/// List runs, newest first.
#[utoipa::path(get, path = "/v1/runs", params(runs::Filter, Paging), responses((status = 200, body = Page<Run>)))]
async fn list_runs(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(filter): Query<runs::Filter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Run>> {
    Ok(Json(runs::list(&control, &actor, &filter, &paging).await?))
}

/// Check a stretch of the ledger against its seals.
#[utoipa::path(get, path = "/v1/ledger/verification", params(Paging), responses((status = 200, body = Verification)))]
async fn verify_ledger(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(paging): Query<Paging>,
) -> Reply<Verification> {
    Ok(Json(verify::verify(&control, &actor, &paging).await?))
}
