//! The routes that sidecars use, and those about sidecars.

mod socket;

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    extract::{FromRequestParts, State},
    http::{HeaderMap, StatusCode, request::Parts},
    routing::{get, post},
};
use remit_control::{
    Control, Denial, Page, Paging, ledger,
    link::{self, sidecars},
    sidecar_tokens::SidecarToken,
};
use remit_policy::{
    ids::{SidecarId, SidecarSecret},
    link::{LEDGER_PATH, SIDECAR_HEADER, SOCKET_PATH},
    snapshot::Version,
};
use tokio::{sync::Semaphore, time::timeout};
use utoipa_axum::routes;

use crate::{
    App, Routes,
    extract::{self, Caller, Json, Path, Query},
    problem::{Problem, Reply, StatusReply, created},
};

/// Shipments are far smaller, even with recorded prompts of the largest size.
const MAX_SHIPMENT_BYTES: u64 = 16 << 20;
const SHIPMENT_TIMEOUT: Duration = Duration::from_secs(120);

/// The bytes of shipments that may be in memory at once.
static SHIPMENT_ROOM: Semaphore = Semaphore::const_new(512 << 20);

pub fn routes() -> Routes {
    Routes::new()
        .route(SOCKET_PATH, get(socket::accept))
        .route(LEDGER_PATH, post(ship))
        .routes(routes!(list_sidecars))
        .routes(routes!(forget_sidecar))
        .routes(routes!(start_epoch))
}

/// Runs beside the listener until `app.shutdown` is cancelled.
pub async fn run(app: App) {
    app.shutdown.run_until_cancelled(link::listen(&app.control)).await;
}

/// A sidecar's token, looked up in its turn so that a crowd of sidecars cannot starve the API.
pub struct Admitted(pub SidecarToken);

impl FromRequestParts<App> for Admitted {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        let _turn = app.control.hub().admitting.acquire().await;
        Ok(Self(extract::Sidecar::from_request_parts(parts, app).await?.0))
    }
}

fn sender(headers: &HeaderMap) -> Result<SidecarId, Denial> {
    let secret = headers.get(SIDECAR_HEADER).and_then(|secret| secret.to_str().ok()?.parse().ok());
    let missing = || Denial::invalid(format!("{SIDECAR_HEADER}: the sidecar's secret is required"));
    secret.map(SidecarSecret::id).ok_or_else(missing)
}

async fn ship(
    State(control): State<Control>,
    Admitted(token): Admitted,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, Problem> {
    let sidecar = sender(&headers)?;
    let size = body.size_hint().exact().unwrap_or(u64::MAX).min(MAX_SHIPMENT_BYTES) as u32;
    let _room = SHIPMENT_ROOM.acquire_many(size).await;
    let body = match timeout(SHIPMENT_TIMEOUT, axum::body::to_bytes(body, size as usize)).await {
        Ok(Ok(body)) => body,
        Ok(Err(error)) => {
            return Err(Denial::invalid(format!("The body is unreadable: {error}")).into());
        }
        Err(_) => return Err(Denial::invalid("The body took too long to arrive.").into()),
    };
    ledger::ingest(&control, &token, sidecar, body).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List sidecars by name, with whether each has the newest snapshot.
#[utoipa::path(get, path = "/v1/sidecars", params(Paging), responses((status = 200, body = Page<sidecars::Sidecar>)))]
async fn list_sidecars(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(paging): Query<Paging>,
) -> Reply<Page<sidecars::Sidecar>> {
    Ok(Json(sidecars::list(&control, &actor, &paging).await?))
}

/// Stop counting a sidecar that is gone for good.
#[utoipa::path(delete, path = "/v1/sidecars/{id}", responses((status = 200, body = sidecars::Sidecar)))]
async fn forget_sidecar(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(id): Path<SidecarId>,
) -> Reply<sidecars::Sidecar> {
    Ok(Json(sidecars::forget(&control, &actor, id).await?))
}

/// Confirm that the database was restored, when the audit key was lost with it.
#[utoipa::path(post, path = "/v1/epochs", responses((status = 201, body = Version)))]
async fn start_epoch(
    State(control): State<Control>,
    Caller(actor): Caller,
) -> StatusReply<Version> {
    created(link::start_epoch(&control, &actor).await?)
}
