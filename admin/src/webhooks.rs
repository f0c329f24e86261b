//! Webhooks and their deliveries.

use axum::extract::State;
use remit_control::{
    Control, Page, Paging,
    webhooks::{
        self, NewWebhook, Webhook, WebhookEdit, WebhookWithSecret,
        deliveries::{self, Delivery, DeliveryFilter},
    },
};
use utoipa_axum::routes;

use crate::{
    Routes,
    extract::{Caller, Json, Path, Query},
    problem::{Reply, StatusReply, created},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list, create))
        .routes(routes!(get, update, delete))
        .routes(routes!(rotate))
        .routes(routes!(test))
        .routes(routes!(list_deliveries))
}

/// List webhooks.
#[utoipa::path(
    get, path = "/v1/webhooks", params(Paging), responses((status = 200, body = Page<Webhook>))
)]
async fn list(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(paging): Query<Paging>,
) -> Reply<Page<Webhook>> {
    Ok(Json(webhooks::list(&control, &actor, &paging).await?))
}

/// Send the project's events to a URL. The signing secret is shown once.
#[utoipa::path(post, path = "/v1/webhooks", responses((status = 201, body = WebhookWithSecret)))]
async fn create(
    State(control): State<Control>,
    Caller(actor): Caller,
    Json(body): Json<NewWebhook>,
) -> StatusReply<WebhookWithSecret> {
    created(webhooks::create(&control, &actor, body).await?)
}

/// Show a webhook.
#[utoipa::path(get, path = "/v1/webhooks/{webhook}", responses((status = 200, body = Webhook)))]
async fn get(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(webhook): Path<String>,
) -> Reply<Webhook> {
    Ok(Json(webhooks::get(&control, &actor, &webhook).await?))
}

/// Change a webhook's URL, format or events.
#[utoipa::path(patch, path = "/v1/webhooks/{webhook}", responses((status = 200, body = Webhook)))]
async fn update(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(webhook): Path<String>,
    Json(body): Json<WebhookEdit>,
) -> Reply<Webhook> {
    Ok(Json(webhooks::update(&control, &actor, &webhook, body).await?))
}

/// Delete a webhook and its deliveries.
#[utoipa::path(delete, path = "/v1/webhooks/{webhook}", responses((status = 200, body = Webhook)))]
async fn delete(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(webhook): Path<String>,
) -> Reply<Webhook> {
    Ok(Json(webhooks::delete(&control, &actor, &webhook).await?))
}

/// Give a webhook a new secret. The old one signs too for a day.
#[utoipa::path(
    post, path = "/v1/webhooks/{webhook}/rotate",
    responses((status = 200, body = WebhookWithSecret))
)]
async fn rotate(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(webhook): Path<String>,
) -> Reply<WebhookWithSecret> {
    Ok(Json(webhooks::rotate(&control, &actor, &webhook).await?))
}

/// Send a test event, and show how it went.
#[utoipa::path(
    post, path = "/v1/webhooks/{webhook}/test", responses((status = 200, body = Delivery))
)]
async fn test(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(webhook): Path<String>,
) -> Reply<Delivery> {
    Ok(Json(deliveries::test(&control, &actor, &webhook).await?))
}

/// List a webhook's deliveries, newest first.
#[utoipa::path(
    get, path = "/v1/webhooks/{webhook}/deliveries", params(DeliveryFilter, Paging),
    responses((status = 200, body = Page<Delivery>))
)]
async fn list_deliveries(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(webhook): Path<String>,
    Query(filter): Query<DeliveryFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Delivery>> {
    Ok(Json(deliveries::list(&control, &actor, &webhook, &filter, &paging).await?))
}
