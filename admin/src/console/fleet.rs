//! Every application.

use askama::Template;
use axum::{extract::State, routing::get};
use remit_control::{
    Control, Paging,
    applications::{self, ApplicationView},
};

use super::{Form, HOME, Page, Routes, Viewer, render, show};

pub fn routes() -> Routes {
    Routes::new().route(HOME, get(page))
}

#[derive(Template)]
#[template(path = "console/fleet.html")]
struct Fleet {
    viewer: Viewer,
    page: remit_control::Page<ApplicationView>,
}

async fn page(State(control): State<Control>, viewer: Viewer, Form(paging): Form<Paging>) -> Page {
    render(Fleet { page: applications::list(&control, &viewer.actor, &paging).await?, viewer })
}
