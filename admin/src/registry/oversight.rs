//! The tier policy, and the inventory across projects.

use axum::{
    body::Body,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::Stream;
use remit_control::{
    Control, Page, Paging,
    changes::Reviewed,
    registry::{self, Format, RegistryFilter, RegistryRow},
    tier_policy::{self, PolicyView, Scope},
};
use remit_policy::governance::tier_policy::Settings;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::reviewed;
use crate::{
    Routes,
    extract::{Caller, Json, Query},
    problem::{Problem, Reply, StatusReply},
};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_policy, update_policy)).routes(routes!(inventory))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WhosePolicy {
    /// For a write, `platform` by default for a platform administrator, and `project` for others.
    #[param(inline)]
    scope: Option<Scope>,
}

/// Read the tier policy in force.
#[utoipa::path(
    get, path = "/v1/tier-policy", params(WhosePolicy),
    responses((status = 200, body = PolicyView))
)]
async fn get_policy(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(filter): Query<WhosePolicy>,
) -> Reply<PolicyView> {
    Ok(Json(tier_policy::get(&control, &actor, filter.scope).await?))
}

/// Change some settings of the tier policy.
#[utoipa::path(
    put, path = "/v1/tier-policy", params(WhosePolicy), request_body = PolicyView,
    responses((status = 200, body = Reviewed<PolicyView>), (status = 202, description = "A loosening waits for approval", body = Reviewed<PolicyView>))
)]
async fn update_policy(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(filter): Query<WhosePolicy>,
    Json(body): Json<Settings>,
) -> StatusReply<Reviewed<PolicyView>> {
    reviewed(tier_policy::update(&control, &actor, filter.scope, body).await?)
}

/// List the applications of every project that the caller may read.
#[utoipa::path(
    get, path = "/v1/registry", params(RegistryFilter, Paging),
    responses((status = 200, content((Page<RegistryRow> = "application/json"), (String = "text/csv"))))
)]
async fn inventory(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(filter): Query<RegistryFilter>,
    Query(paging): Query<Paging>,
) -> Result<Response, Problem> {
    if filter.format == Format::Json {
        return Ok(Json(registry::list(&control, &actor, filter, &paging).await?).into_response());
    }
    Ok(csv_file(registry::export(&control, &actor, filter, &paging).await?))
}

pub fn csv_file(
    pieces: impl Stream<Item = remit_control::Result<Vec<u8>>> + Send + 'static,
) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"registry.csv\""),
    ];
    (headers, Body::from_stream(pieces)).into_response()
}
