//! Webhooks, and what was sent to each.

use askama::Template;
use axum::{
    extract::State,
    routing::{get, post},
};
use remit_control::{
    Control, Paging, Role,
    secret::Secret,
    webhooks::{
        self, Format, NewWebhook, Webhook, WebhookEdit,
        deliveries::{self, Delivery, DeliveryFilter},
        events::EventType,
    },
};
use serde::Deserialize;

use super::issued;
use crate::{
    console::{Action, After, Form, Page, Routes, Viewer, done, done_at, render, show},
    extract::Path,
};

const PATH: &str = "/console/administration/webhooks";

pub fn routes() -> Routes {
    let at = |rest| format!("{PATH}/{{webhook}}{rest}");
    Routes::new()
        .route(PATH, get(list).post(add))
        .route(&at(""), get(page).post(save))
        .route(&at("/test"), post(test))
        .route(&at("/rotate"), post(rotate))
        .route(&at("/remove"), post(remove))
}

#[derive(Template)]
#[template(path = "console/administration/webhooks.html")]
struct List {
    viewer: Viewer,
    webhooks: Vec<Webhook>,
}

async fn list(State(control): State<Control>, viewer: Viewer) -> Page {
    // A project has fewer than fit on a page.
    let webhooks = webhooks::list(&control, &viewer.actor, &Paging::default()).await?.items;
    render(List { viewer, webhooks })
}

#[derive(Template)]
#[template(path = "console/administration/webhook.html")]
struct Detail {
    viewer: Viewer,
    webhook: Webhook,
    deliveries: remit_control::Page<Delivery>,
    url: String,
}

async fn page(
    State(control): State<Control>,
    viewer: Viewer,
    Path(name): Path<String>,
    After(paging): After,
) -> Page {
    let (actor, all) = (&viewer.actor, DeliveryFilter::default());
    let webhook = webhooks::get(&control, actor, &name).await?;
    let deliveries = deliveries::list(&control, actor, &name, &all, &paging).await?;
    render(Detail { viewer, url: format!("{PATH}/{}", webhook.id), webhook, deliveries })
}

#[derive(Deserialize)]
struct Fields {
    #[serde(default)]
    name: String,
    url: Option<String>,
    format: Option<Format>,
    /// With no box ticked this is empty, and must not read as all of them.
    #[serde(default)]
    events: Vec<EventType>,
}

async fn add(State(control): State<Control>, viewer: Viewer, Form(fields): Form<Fields>) -> Page {
    let Fields { name, url, format, events } = fields;
    let new =
        NewWebhook { name, url: url.unwrap_or_default().into(), format, events: Some(events) };
    let secret = webhooks::create(&control, &viewer.actor, new).await?.secret;
    issued(&secret, "The receiver checks signatures with it. Slack needs none.")
}

async fn save(
    State(control): State<Control>,
    viewer: Viewer,
    Path(name): Path<String>,
    Form(Fields { url, format, events, .. }): Form<Fields>,
) -> Action {
    let edit = WebhookEdit { url: url.map(Secret::from), format, events: Some(events) };
    webhooks::update(&control, &viewer.actor, &name, edit).await?;
    done("Saved.")
}

async fn test(State(control): State<Control>, viewer: Viewer, Path(name): Path<String>) -> Action {
    done(match deliveries::test(&control, &viewer.actor, &name).await?.state {
        deliveries::State::Delivered => "The test was delivered.",
        deliveries::State::Failed => "The test failed. Its delivery says why.",
        deliveries::State::Pending => "The test is waiting for a worker.",
    })
}

async fn rotate(State(control): State<Control>, viewer: Viewer, Path(name): Path<String>) -> Page {
    let secret = webhooks::rotate(&control, &viewer.actor, &name).await?.secret;
    issued(&secret, "Give it to the receiver within a day.")
}

async fn remove(
    State(control): State<Control>,
    viewer: Viewer,
    Path(name): Path<String>,
) -> Action {
    webhooks::delete(&control, &viewer.actor, &name).await?;
    done_at(PATH, "The webhook is removed.")
}
