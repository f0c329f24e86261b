//! Releases, deployments and their certification.

use axum::{
    extract::State,
    response::{IntoResponse, Response},
};
use remit_control::{
    Control, Page, Paging,
    applications::ApplicationView,
    certification,
    changes::ChangeRequestView,
    deployments::{self, DeploymentView, InEnvironment, NewDeployment, Preview, Rollback},
    releases::{self, Release, ReleaseView},
};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::{
    Routes,
    extract::{Caller, Json, Path, Query},
    problem::{Problem, Reply, StatusReply, created},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list, submit))
        .routes(routes!(get))
        .routes(routes!(activate))
        .routes(routes!(list_releases))
        .routes(routes!(get_release))
        .routes(routes!(roll_back))
        .routes(routes!(withdraw))
        .routes(routes!(recertify))
        .routes(routes!(mark_due))
}

/// List an application's deployments.
#[utoipa::path(
    get, path = "/v1/applications/{app}/deployments", params(Paging),
    responses((status = 200, body = Page<DeploymentView>))
)]
async fn list(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Page<DeploymentView>> {
    Ok(Json(deployments::list(&control, &actor, &app, &paging).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Submission {
    /// Show the diff and the checklist, and change nothing.
    #[serde(default)]
    dry_run: bool,
}

/// Request a deployment, which opens its change request and starts its gate.
#[utoipa::path(
    post, path = "/v1/applications/{app}/deployments", params(Submission),
    responses((status = 201, body = DeploymentView), (status = 200, description = "A dry run", body = Preview))
)]
async fn submit(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Query(submission): Query<Submission>,
    Json(body): Json<NewDeployment>,
) -> Result<Response, Problem> {
    Ok(if submission.dry_run {
        Json(deployments::preview(&control, &actor, &app, body).await?).into_response()
    } else {
        created(deployments::submit(&control, &actor, &app, body).await?).into_response()
    })
}

/// Read a deployment.
#[utoipa::path(
    get, path = "/v1/applications/{app}/deployments/{id}",
    responses((status = 200, body = DeploymentView))
)]
async fn get(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path((app, id)): Path<(String, String)>,
) -> Reply<DeploymentView> {
    Ok(Json(deployments::get(&control, &actor, &app, &id).await?))
}

/// Activate an approved deployment.
#[utoipa::path(
    post, path = "/v1/applications/{app}/deployments/{id}/activate",
    responses((status = 200, body = DeploymentView))
)]
async fn activate(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path((app, id)): Path<(String, String)>,
) -> Reply<DeploymentView> {
    Ok(Json(deployments::activate(&control, &actor, &app, &id).await?))
}

/// List an application's releases.
#[utoipa::path(
    get, path = "/v1/applications/{app}/releases", params(Paging),
    responses((status = 200, body = Page<Release>))
)]
async fn list_releases(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Release>> {
    Ok(Json(releases::list(&control, &actor, &app, &paging).await?))
}

/// Read a release, with its diff and its deployments.
#[utoipa::path(
    get, path = "/v1/applications/{app}/releases/{version}",
    responses((status = 200, body = ReleaseView))
)]
async fn get_release(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path((app, version)): Path<(String, String)>,
) -> Reply<ReleaseView> {
    Ok(Json(releases::get(&control, &actor, &app, &version).await?))
}

/// Make an earlier release active again.
#[utoipa::path(
    post, path = "/v1/applications/{app}/releases/{version}/rollback",
    responses((status = 200, body = Rollback))
)]
async fn roll_back(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path((app, version)): Path<(String, String)>,
    Json(body): Json<InEnvironment>,
) -> Reply<Rollback> {
    Ok(Json(deployments::roll_back(&control, &actor, &app, &version, body).await?))
}

/// Take a release out of service.
#[utoipa::path(
    post, path = "/v1/applications/{app}/releases/{version}/withdraw",
    responses((status = 200, body = ReleaseView))
)]
async fn withdraw(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path((app, version)): Path<(String, String)>,
    Json(body): Json<InEnvironment>,
) -> Reply<ReleaseView> {
    Ok(Json(releases::withdraw(&control, &actor, &app, &version, body).await?))
}

/// Request a new review of the active release.
#[utoipa::path(
    post, path = "/v1/applications/{app}/recertifications",
    responses((status = 201, body = ChangeRequestView))
)]
async fn recertify(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Json(body): Json<InEnvironment>,
) -> StatusReply<ChangeRequestView> {
    created(certification::request_recertification(&control, &actor, &app, body).await?)
}

/// Mark a certified application due.
#[utoipa::path(
    post, path = "/v1/applications/{app}/mark-due",
    responses((status = 200, body = ApplicationView))
)]
async fn mark_due(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Json(body): Json<InEnvironment>,
) -> Reply<ApplicationView> {
    Ok(Json(certification::mark_due(&control, &actor, &app, body).await?))
}
