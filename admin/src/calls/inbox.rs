//! The inbox: change requests, and single calls that wait for a person.

use axum::extract::State;
use remit_control::{
    Control, Page, Paging,
    calls::inbox::{self, ApprovalView, InboxFilter, InboxItem},
    changes::Decision,
};
use utoipa_axum::routes;
use uuid::Uuid;

use crate::{
    Routes,
    extract::{Caller, Json, Path, Query},
    problem::Reply,
};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list)).routes(routes!(get)).routes(routes!(decide))
}

/// List what is waiting for a decision.
#[utoipa::path(
    get, path = "/v1/approvals", params(InboxFilter, Paging),
    responses((status = 200, body = Page<InboxItem>))
)]
async fn list(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(filter): Query<InboxFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<InboxItem>> {
    Ok(Json(inbox::list(&control, &actor, filter, &paging).await?))
}

/// Read an approval.
#[utoipa::path(get, path = "/v1/approvals/{id}", responses((status = 200, body = ApprovalView)))]
async fn get(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(id): Path<Uuid>,
) -> Reply<ApprovalView> {
    Ok(Json(inbox::get(&control, &actor, id).await?))
}

/// Approve or reject.
#[utoipa::path(post, path = "/v1/approvals/{id}/decide", responses((status = 200, body = ApprovalView)))]
async fn decide(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(id): Path<Uuid>,
    Json(body): Json<Decision>,
) -> Reply<ApprovalView> {
    Ok(Json(inbox::decide(&control, &actor, id, body).await?))
}
