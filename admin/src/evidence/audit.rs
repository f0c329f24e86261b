//! The audit log.

use axum::{
    body::Body,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::TryStreamExt;
use remit_control::{
    Actor, Control, Paging,
    evidence::{audit, signing::PublicKeys},
};
use remit_policy::evidence::checkpoint::Checkpoint;
use utoipa_axum::routes;

use crate::{
    Routes,
    extract::{Caller, Json, Query},
    problem::{Problem, Reply},
};

const JSON_LINES: &str = "application/x-ndjson";

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_entries))
        .routes(routes!(checkpoint))
        .routes(routes!(public_key))
        .routes(routes!(export))
}

/// List audit entries, oldest first.
#[utoipa::path(get, path = "/v1/audit", params(audit::Filter, Paging), responses((status = 200, body = audit::Page)))]
async fn list_entries(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(filter): Query<audit::Filter>,
    Query(paging): Query<Paging>,
) -> Reply<audit::Page> {
    Ok(Json(audit::list(&control, &actor, &filter, &paging).await?))
}

/// Sign the audit log as it stands.
#[utoipa::path(get, path = "/v1/audit/checkpoint", responses((status = 200, body = Checkpoint)))]
async fn checkpoint(
    State(control): State<Control>,
    State(state): State<super::State>,
    Caller(actor): Caller,
) -> Reply<Checkpoint> {
    Ok(Json(audit::checkpoint(&control, &actor, &state.keys).await?))
}

/// Read the public keys that checkpoints are signed with.
#[utoipa::path(get, path = "/v1/audit/public-key", responses((status = 200, body = PublicKeys)))]
async fn public_key(State(state): State<super::State>, _: Caller) -> Reply<PublicKeys> {
    Ok(Json(state.public_keys()?))
}

/// Stream the whole audit log as JSON Lines, ending in a signed checkpoint.
#[utoipa::path(get, path = "/v1/audit/export", responses((status = 200, body = String, content_type = JSON_LINES)))]
async fn export(
    State(control): State<Control>,
    State(state): State<super::State>,
    Caller(actor): Caller,
) -> Result<impl IntoResponse, Problem> {
    state.export(control, &actor).await
}

impl super::State {
    pub fn public_keys(&self) -> Result<PublicKeys, Problem> {
        Ok(self.keys.public_keys()?)
    }

    pub async fn export(&self, control: Control, actor: &Actor) -> Result<Response, Problem> {
        let pieces = audit::export(control, actor, &self.keys).await?;
        let pieces =
            pieces.inspect_err(|error| tracing::error!(%error, "an audit export broke off"));
        Ok(([(header::CONTENT_TYPE, JSON_LINES)], Body::from_stream(pieces)).into_response())
    }
}
