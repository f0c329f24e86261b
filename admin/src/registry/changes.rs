//! Change requests.

use axum::extract::State;
use remit_control::{
    Control, Page, Paging,
    changes::{self, ChangeFilter, ChangeRequestView, ChangeSummary},
    input::Reason,
};
use remit_policy::governance::ChangeRequestId;
use utoipa_axum::routes;

use crate::{
    Routes,
    extract::{Caller, Json, Path, Query},
    problem::Reply,
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list))
        .routes(routes!(get))
        .routes(routes!(withdraw))
        .routes(routes!(override_gate))
}

/// List change requests.
#[utoipa::path(
    get, path = "/v1/change-requests", params(ChangeFilter, Paging),
    responses((status = 200, body = Page<ChangeSummary>))
)]
async fn list(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(filter): Query<ChangeFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<ChangeSummary>> {
    Ok(Json(changes::list(&control, &actor, &filter, &paging).await?))
}

/// Read a change request: its diff, checklist, approvals and gate.
#[utoipa::path(
    get, path = "/v1/change-requests/{id}",
    responses((status = 200, body = ChangeRequestView))
)]
async fn get(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(id): Path<ChangeRequestId>,
) -> Reply<ChangeRequestView> {
    Ok(Json(changes::get(&control, &actor, id).await?))
}

/// Withdraw a change request.
#[utoipa::path(
    post, path = "/v1/change-requests/{id}/withdraw",
    responses((status = 200, body = ChangeRequestView))
)]
async fn withdraw(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(id): Path<ChangeRequestId>,
    Json(body): Json<Reason>,
) -> Reply<ChangeRequestView> {
    Ok(Json(changes::withdraw(&control, &actor, id, body).await?))
}

/// Accept a gate that failed or did not run.
#[utoipa::path(
    post, path = "/v1/change-requests/{id}/gate-override",
    responses((status = 200, body = ChangeRequestView))
)]
async fn override_gate(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(id): Path<ChangeRequestId>,
    Json(body): Json<Reason>,
) -> Reply<ChangeRequestView> {
    Ok(Json(changes::override_gate(&control, &actor, id, body).await?))
}
