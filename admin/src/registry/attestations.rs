//! Attestations and external evidence.

use axum::extract::State;
use remit_control::{
    Control, Page, Paging,
    attestations::{self, AttestationFilter, NewAttestation},
    input::Reason,
};
use remit_policy::governance::{AttestationId, attestation::Attestation};
use utoipa_axum::routes;

use crate::{
    Routes,
    extract::{Caller, Json, Path, Query},
    problem::{Reply, StatusReply, created},
};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list, record)).routes(routes!(get)).routes(routes!(revoke))
}

/// List attestations.
#[utoipa::path(
    get, path = "/v1/attestations", params(AttestationFilter, Paging),
    responses((status = 200, body = Page<Attestation>))
)]
async fn list(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(filter): Query<AttestationFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Attestation>> {
    Ok(Json(attestations::list(&control, &actor, &filter, &paging).await?))
}

/// Record a review or a document from elsewhere.
#[utoipa::path(post, path = "/v1/attestations", responses((status = 201, body = Attestation)))]
async fn record(
    State(control): State<Control>,
    Caller(actor): Caller,
    Json(body): Json<NewAttestation>,
) -> StatusReply<Attestation> {
    created(attestations::record(&control, &actor, body).await?)
}

/// Read an attestation.
#[utoipa::path(get, path = "/v1/attestations/{id}", responses((status = 200, body = Attestation)))]
async fn get(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(id): Path<AttestationId>,
) -> Reply<Attestation> {
    Ok(Json(attestations::get(&control, &actor, id).await?))
}

/// Revoke an attestation.
#[utoipa::path(
    post, path = "/v1/attestations/{id}/revoke",
    responses((status = 200, body = Attestation))
)]
async fn revoke(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(id): Path<AttestationId>,
    Json(body): Json<Reason>,
) -> Reply<Attestation> {
    Ok(Json(attestations::revoke(&control, &actor, id, body).await?))
}
