//! Suspensions.

use axum::extract::State;
use remit_control::{
    Control, Page, Paging,
    holds::{self, Hold, HoldFilter, NewHold, NewStatus, PlacedHold, Stopped},
    input::Reason,
};
use remit_policy::ids::HoldId;
use utoipa_axum::routes;

use crate::{
    Routes,
    extract::{Caller, Json, Path, Query},
    problem::{Reply, StatusReply, created},
};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list, place)).routes(routes!(lift)).routes(routes!(set_status))
}

/// List holds.
#[utoipa::path(
    get, path = "/v1/holds", params(HoldFilter, Paging),
    responses((status = 200, body = Page<Hold>))
)]
async fn list(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(filter): Query<HoldFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Hold>> {
    Ok(Json(holds::list(&control, &actor, &filter, &paging).await?))
}

/// Suspend an application, an upstream, a tool or the project.
#[utoipa::path(post, path = "/v1/holds", responses((status = 201, body = PlacedHold)))]
async fn place(
    State(control): State<Control>,
    Caller(actor): Caller,
    Json(body): Json<NewHold>,
) -> StatusReply<PlacedHold> {
    created(holds::place(&control, &actor, body).await?)
}

/// Lift a hold.
#[utoipa::path(post, path = "/v1/holds/{id}/lift", responses((status = 200, body = Hold)))]
async fn lift(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(id): Path<HoldId>,
    Json(body): Json<Reason>,
) -> Reply<Hold> {
    Ok(Json(holds::lift(&control, &actor, id, body).await?))
}

/// Suspend or retire an application.
#[utoipa::path(
    post, path = "/v1/applications/{app}/status",
    responses((status = 200, body = Stopped))
)]
async fn set_status(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Json(body): Json<NewStatus>,
) -> Reply<Stopped> {
    Ok(Json(holds::set_status(&control, &actor, &app, body).await?))
}
