//! Upstreams and their planned changes.

use axum::extract::State;
use remit_control::{
    Control, Page, Paging,
    changes::{ChangeRequestView, Reviewed},
    upstreams::{self, PlannedChange, UpstreamBody, UpstreamView},
};
use utoipa_axum::routes;

use super::reviewed;
use crate::{
    Routes,
    extract::{Caller, Json, Path, Query},
    problem::{Reply, StatusReply, created},
};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list)).routes(routes!(get, put, delete)).routes(routes!(plan))
}

/// List upstreams by name.
#[utoipa::path(
    get, path = "/v1/upstreams", params(Paging),
    responses((status = 200, body = Page<UpstreamView>))
)]
async fn list(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(paging): Query<Paging>,
) -> Reply<Page<UpstreamView>> {
    Ok(Json(upstreams::list(&control, &actor, &paging).await?))
}

/// Read an upstream.
#[utoipa::path(get, path = "/v1/upstreams/{name}", responses((status = 200, body = UpstreamView)))]
async fn get(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(name): Path<String>,
) -> Reply<UpstreamView> {
    Ok(Json(upstreams::get(&control, &actor, &name).await?))
}

/// Create or replace an upstream.
#[utoipa::path(
    put, path = "/v1/upstreams/{name}",
    responses((status = 200, body = Reviewed<UpstreamView>), (status = 202, description = "A loosening waits for approval", body = Reviewed<UpstreamView>))
)]
async fn put(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(name): Path<String>,
    Json(body): Json<UpstreamBody>,
) -> StatusReply<Reviewed<UpstreamView>> {
    reviewed(upstreams::put(&control, &actor, &name, body).await?)
}

/// Remove an upstream that no active deployment can call.
#[utoipa::path(
    delete, path = "/v1/upstreams/{name}",
    responses((status = 200, body = Reviewed<UpstreamView>), (status = 202, description = "A loosening waits for approval", body = Reviewed<UpstreamView>))
)]
async fn delete(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(name): Path<String>,
) -> StatusReply<Reviewed<UpstreamView>> {
    reviewed(upstreams::delete(&control, &actor, &name).await?)
}

/// Have a change reviewed ahead of time, once for all that depend on the upstream.
#[utoipa::path(
    post, path = "/v1/upstreams/{name}/changes",
    responses((status = 201, body = ChangeRequestView))
)]
async fn plan(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(name): Path<String>,
    Json(body): Json<PlannedChange>,
) -> StatusReply<ChangeRequestView> {
    created(upstreams::plan(&control, &actor, &name, body).await?)
}
