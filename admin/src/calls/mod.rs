//! Routes for single calls: what sidecars ask while one waits, the inbox, and explanations.

mod inbox;

use axum::{extract::State, http::StatusCode, routing::post};
use remit_control::{
    Control,
    calls::{
        approvals,
        explain::{self, ExplainedCall, Imagined},
        leases,
    },
};
use remit_policy::{
    approval::{APPROVALS_PATH, ApprovalAnswer, ApprovalRequest},
    evidence::explain::Explanation,
    limits::{LEASES_PATH, Lease, LeaseRequest},
};
use utoipa_axum::routes;

use crate::{
    App, Routes,
    extract::{Caller, Json, Path, Query},
    link::Admitted,
    problem::{Problem, Reply},
};

pub fn routes() -> Routes {
    inbox::routes()
        .route(LEASES_PATH, post(lease))
        .route(APPROVALS_PATH, post(approval))
        .routes(routes!(explain_recorded))
        .routes(routes!(explain_imagined))
}

async fn lease(
    State(control): State<Control>,
    Admitted(token): Admitted,
    Json(request): Json<LeaseRequest>,
) -> Reply<Lease> {
    Ok(Json(leases::set(&control, &token, &request).await?))
}

async fn approval(
    State(app): State<App>,
    Admitted(token): Admitted,
    Json(request): Json<ApprovalRequest>,
) -> Reply<ApprovalAnswer> {
    let answer = approvals::request(&app.control, &token, &request);
    let stopping = || {
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, "stopping", "Admin is stopping. Ask again.")
    };
    Ok(Json(app.shutdown.run_until_cancelled(answer).await.ok_or_else(stopping)??))
}

/// Say which check decided a recorded call, and how it would be decided now.
#[utoipa::path(get, path = "/v1/calls/{id}/explain", responses((status = 200, body = ExplainedCall)))]
async fn explain_recorded(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(id): Path<String>,
) -> Reply<ExplainedCall> {
    Ok(Json(explain::recorded(&control, &actor, &id).await?))
}

/// Say how a call would be decided, without making it.
#[utoipa::path(
    get, path = "/v1/applications/{app}/explain", params(Imagined),
    responses((status = 200, body = Explanation))
)]
async fn explain_imagined(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Query(call): Query<Imagined>,
) -> Reply<Explanation> {
    Ok(Json(explain::imagined(&control, &actor, &app, &call).await?))
}
