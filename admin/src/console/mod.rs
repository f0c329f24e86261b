//! The console: pages for people, over the same operations as the API.

mod administration;
mod application;
mod assets;
mod chart;
mod fleet;
mod form;
mod holds;
mod inbox;
pub mod oidc;
mod reply;
pub mod show;
pub mod sign_in;
mod viewer;

use axum::{
    Router,
    http::{HeaderValue, header},
    middleware::{from_fn, from_fn_with_state, map_response},
    response::{Redirect, Response},
    routing::{any, get},
};
use remit_control::Denial;

pub use self::{
    form::{After, Form},
    reply::{Action, Page, done, done_at, render},
    viewer::Viewer,
};
use crate::{App, problem::Problem};

pub type Routes = Router<App>;

pub const HOME: &str = "/console";

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    font-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn routes(app: &App) -> Routes {
    let no_page = async || Problem::from(Denial::not_found("not_found", "There is no such page."));
    let signed_in = Routes::new()
        .merge(application::routes())
        .merge(fleet::routes())
        .merge(holds::routes())
        .merge(viewer::routes())
        .merge(inbox::routes())
        .merge(administration::routes())
        .route("/console/{*rest}", any(no_page))
        .route_layer(from_fn_with_state(app.control.clone(), viewer::admit));
    let public = Routes::new()
        .merge(assets::routes())
        .merge(sign_in::routes())
        .merge(oidc::routes())
        .route("/", get(async || Redirect::to(HOME)))
        .route("/console/", get(async || Redirect::to(HOME)));
    signed_in.merge(public).route_layer(from_fn(reply::explain)).route_layer(map_response(protect))
}

/// Adds the headers that a page has not chosen for itself.
async fn protect(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        // Browsers heed this one only over HTTPS.
        (header::STRICT_TRANSPORT_SECURITY, "max-age=31536000"),
        (header::HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    for (name, value) in headers {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
