//! What a handler answers: a page, news that a step is done, or a refusal.

use askama::Template;
use axum::{
    extract::Request,
    http::{HeaderMap, header},
    middleware::Next,
    response::{Html, IntoResponse, Response},
};
use axum_extra::extract::cookie::{Cookie, CookieJar, SameSite};
use remit_control::Error;

use super::{HOME, Viewer, show};
use crate::problem::Problem;

/// Carries a [`done`] message to the next page.
pub(super) const NOTICE: &str = "remit_notice";

/// A whole page, or a fragment for the element that asked.
pub type Page = Result<Html<String>, Problem>;
/// What a form's post answers.
pub type Action = Result<Response, Problem>;

pub fn render(template: impl Template) -> Page {
    Ok(Html(template.render().map_err(|error| Error::Internal(error.to_string()))?))
}

/// Reloads the page, which then shows the message.
pub fn done(message: impl Into<String>) -> Action {
    Ok((notice(message), [("hx-refresh", "true")]).into_response())
}

/// Goes to another page, which then shows the message.
pub fn done_at(url: impl Into<String>, message: impl Into<String>) -> Action {
    Ok((notice(message), [("hx-redirect", url.into())]).into_response())
}

fn notice(message: impl Into<String>) -> CookieJar {
    CookieJar::new().add(cookie(NOTICE, message))
}

pub fn cookie(name: &'static str, value: impl Into<String>) -> Cookie<'static> {
    Cookie::build((name, value.into())).path(HOME).http_only(true).same_site(SameSite::Lax).build()
}

/// Whether a script on one of our pages sent the request. Another site's cannot set the header.
pub fn from_htmx(headers: &HeaderMap) -> bool {
    headers.contains_key("hx-request")
}

#[derive(Template)]
#[template(path = "console/refusal.html")]
struct Refusal<'a> {
    problem: &'a Problem,
}

#[derive(Template)]
#[template(path = "console/refused.html")]
struct Refused<'a> {
    viewer: &'a Viewer,
    problem: &'a Problem,
}

#[derive(Template)]
#[template(path = "console/turned_away.html")]
struct TurnedAway<'a> {
    problem: &'a Problem,
}

/// Shows a [`Problem`] to a person: inside the form that met it, or else as a page.
pub(super) async fn explain(request: Request, next: Next) -> Response {
    let fragment = from_htmx(request.headers());
    let (mut head, body) = next.run(request).await.into_parts();
    let Some(problem) = head.extensions.get::<Problem>() else {
        return Response::from_parts(head, body);
    };
    let page = match head.extensions.get::<Viewer>() {
        _ if fragment => render(Refusal { problem }),
        Some(viewer) => render(Refused { viewer, problem }),
        None => render(TurnedAway { problem }),
    };
    head.headers.remove(header::CONTENT_TYPE);
    head.headers.remove(header::CONTENT_LENGTH);
    (head, page).into_response()
}
