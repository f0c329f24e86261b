//! The project's settings. Anyone may read them, and sees buttons only for what they may change.

mod audit;
mod principals;
mod sidecars;
mod tier_policy;
mod upstream_form;
mod upstreams;
mod webhooks;

use askama::Template;
use axum::{response::Redirect, routing::get};
use remit_control::secret::Secret;
use remit_policy::governance::ChangeRequestId;

use super::{Action, Page, Routes, done_at, render};

pub fn routes() -> Routes {
    Routes::new()
        .route("/console/administration", get(async || Redirect::to(upstreams::PATH)))
        .merge(upstreams::routes())
        .merge(sidecars::routes())
        .merge(principals::routes())
        .merge(tier_policy::routes())
        .merge(webhooks::routes())
        .merge(audit::routes())
}

#[derive(Template)]
#[template(path = "console/administration/issued.html")]
struct Issued<'a> {
    secret: &'a str,
    purpose: &'a str,
}

/// Shows a new secret in the form that asked for it. It is in no address, cookie or later page.
fn issued(secret: &Secret, purpose: &str) -> Page {
    render(Issued { secret: secret.expose(), purpose })
}

/// Goes to the change request that an edit opened, or else to `url`.
fn saved(request: Option<ChangeRequestId>, url: impl Into<String>, message: &str) -> Action {
    match request {
        Some(id) => done_at(
            format!("/console/changes/{id}"),
            "This loosens control, so it waits for approval.",
        ),
        None => done_at(url, message),
    }
}

/// The names in a field that takes several.
fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ' ']).filter(|name| !name.is_empty())
}
