//! Applications, their stages and their keys.

use axum::extract::State;
use remit_control::{
    Control, Page, Paging,
    applications::{self, ApplicationBody, ApplicationView, Fields, Revision},
    changes::Reviewed,
    keys::{self, IssuedKey, Key, NewKey},
    lifecycle::{self, Lifecycle, Move},
};
use remit_policy::ids::KeyId;
use utoipa_axum::routes;

use super::reviewed;
use crate::{
    Routes,
    extract::{Caller, Json, Path, Query},
    problem::{Reply, StatusReply, created},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list, create))
        .routes(routes!(get, update))
        .routes(routes!(revisions))
        .routes(routes!(checklists, transition))
        .routes(routes!(list_keys, issue_key))
        .routes(routes!(revoke_key))
        .routes(routes!(register_external_agent))
}

/// List applications by name.
#[utoipa::path(
    get, path = "/v1/applications", params(Paging),
    responses((status = 200, body = Page<ApplicationView>))
)]
async fn list(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(paging): Query<Paging>,
) -> Reply<Page<ApplicationView>> {
    Ok(Json(applications::list(&control, &actor, &paging).await?))
}

/// Register an application.
#[utoipa::path(
    post, path = "/v1/applications", request_body = ApplicationBody,
    responses((status = 201, body = ApplicationView))
)]
async fn create(
    State(control): State<Control>,
    Caller(actor): Caller,
    Json(body): Json<Fields>,
) -> StatusReply<ApplicationView> {
    created(applications::create(&control, &actor, body).await?)
}

/// Read an application, by id or name, with its deployments.
#[utoipa::path(
    get, path = "/v1/applications/{app}",
    responses((status = 200, body = ApplicationView))
)]
async fn get(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
) -> Reply<ApplicationView> {
    Ok(Json(applications::get(&control, &actor, &app).await?))
}

/// Edit the record or the draft. What runs does not change.
#[utoipa::path(
    patch, path = "/v1/applications/{app}", request_body = ApplicationBody,
    responses((status = 200, body = Reviewed<ApplicationView>), (status = 202, description = "A loosening waits for approval", body = Reviewed<ApplicationView>))
)]
async fn update(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Json(body): Json<Fields>,
) -> StatusReply<Reviewed<ApplicationView>> {
    reviewed(applications::update(&control, &actor, &app, body).await?)
}

/// List the saves of an application, with their diffs.
#[utoipa::path(
    get, path = "/v1/applications/{app}/revisions", params(Paging),
    responses((status = 200, body = Page<Revision>))
)]
async fn revisions(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Revision>> {
    Ok(Json(applications::revisions(&control, &actor, &app, &paging).await?))
}

/// Read the stage, the checklist of each possible move, and the moves so far.
#[utoipa::path(
    get, path = "/v1/applications/{app}/lifecycle",
    responses((status = 200, body = Lifecycle))
)]
async fn checklists(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
) -> Reply<Lifecycle> {
    Ok(Json(lifecycle::get(&control, &actor, &app).await?))
}

/// Move to another stage.
#[utoipa::path(
    post, path = "/v1/applications/{app}/lifecycle",
    responses((status = 200, body = Lifecycle))
)]
async fn transition(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Json(body): Json<Move>,
) -> Reply<Lifecycle> {
    Ok(Json(lifecycle::transition(&control, &actor, &app, body).await?))
}

/// List an application's keys.
#[utoipa::path(
    get, path = "/v1/applications/{app}/keys", params(Paging),
    responses((status = 200, body = Page<Key>))
)]
async fn list_keys(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Key>> {
    Ok(Json(keys::list(&control, &actor, &app, &paging).await?))
}

/// Issue a key.
#[utoipa::path(
    post, path = "/v1/applications/{app}/keys",
    responses((status = 201, body = IssuedKey))
)]
async fn issue_key(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Json(body): Json<NewKey>,
) -> StatusReply<IssuedKey> {
    created(keys::issue(&control, &actor, &app, body).await?)
}

/// Revoke a key.
#[utoipa::path(
    delete, path = "/v1/applications/{app}/keys/{id}",
    responses((status = 200, body = Key))
)]
async fn revoke_key(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path((app, id)): Path<(String, KeyId)>,
) -> Reply<Key> {
    Ok(Json(keys::revoke(&control, &actor, &app, id).await?))
}

/// Give a third party's agent a key.
#[utoipa::path(
    post, path = "/v1/applications/{app}/external-agents",
    responses((status = 201, body = IssuedKey))
)]
async fn register_external_agent(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Json(body): Json<NewKey>,
) -> StatusReply<IssuedKey> {
    created(keys::register_external_agent(&control, &actor, &app, body).await?)
}
