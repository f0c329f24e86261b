//! Replaying a draft, and learning one.

use axum::extract::State;
use remit_control::{
    Control, Page, Paging,
    evidence::drafts::{self, NewReplay, Period, Replay},
};
use remit_policy::evidence::learn::Learned;
use utoipa_axum::routes;
use uuid::Uuid;

use crate::{
    Routes,
    extract::{Caller, Json, Path, Query},
    problem::{Reply, StatusReply, created},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_replays, replay))
        .routes(routes!(get_replay))
        .routes(routes!(learn))
}

/// Decide a sample of recorded runs again, under the draft.
#[utoipa::path(post, path = "/v1/applications/{app}/replays", responses((status = 201, body = Replay)))]
async fn replay(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Json(new): Json<NewReplay>,
) -> StatusReply<Replay> {
    created(drafts::replay(&control, &actor, &app, new).await?)
}

/// List an application's replays, newest first.
#[utoipa::path(
    get, path = "/v1/applications/{app}/replays", params(Paging),
    responses((status = 200, body = Page<Replay>))
)]
async fn list_replays(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Replay>> {
    Ok(Json(drafts::list_replays(&control, &actor, &app, &paging).await?))
}

/// Read a replay.
#[utoipa::path(get, path = "/v1/applications/{app}/replays/{id}", responses((status = 200, body = Replay)))]
async fn get_replay(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path((app, id)): Path<(String, Uuid)>,
) -> Reply<Replay> {
    Ok(Json(drafts::get_replay(&control, &actor, &app, id).await?))
}

/// Work out the narrowest manifest that covers the recorded calls.
#[utoipa::path(
    get, path = "/v1/applications/{app}/learn", params(Period),
    responses((status = 200, body = Learned))
)]
async fn learn(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(app): Path<String>,
    Query(period): Query<Period>,
) -> Reply<Learned> {
    Ok(Json(drafts::learn(&control, &actor, &app, &period).await?))
}
