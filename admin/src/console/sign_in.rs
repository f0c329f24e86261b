//! Signing in.

use askama::Template;
use axum::{
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect},
    routing::get,
};
use axum_extra::extract::cookie::CookieJar;
use remit_control::{Control, Denial, Error, secret::Secret, sessions};
use serde::Deserialize;

use super::{
    Action, Form, HOME, Page, Routes, render,
    reply::{cookie, from_htmx},
    show,
    viewer::SESSION,
};
use crate::{App, problem::Problem};

pub const PATH: &str = "/console/sign-in";

pub fn routes() -> Routes {
    Routes::new().route(PATH, get(page).post(submit))
}

#[derive(Template, Deserialize)]
#[template(path = "console/sign_in.html")]
struct SignIn {
    /// The page that was asked for.
    #[serde(default)]
    next: String,
    #[serde(skip)]
    single_sign_on: bool,
}

async fn page(State(app): State<App>, Form(page): Form<SignIn>) -> Page {
    render(SignIn { single_sign_on: app.oidc.is_some(), ..page })
}

#[derive(Deserialize)]
struct Credential {
    token: String,
    next: Option<String>,
}

async fn submit(
    State(control): State<Control>,
    headers: HeaderMap,
    Form(Credential { token, next }): Form<Credential>,
) -> Action {
    if !from_htmx(&headers) {
        let message = "Sign in from the console's own page, with JavaScript on.";
        return Err(Denial::forbidden("csrf_proof_missing", message).into());
    }
    // The browser knows whether it speaks HTTPS, even when a load balancer ends that before us.
    let secure = headers.get(header::ORIGIN).is_some_and(|at| at.as_bytes().starts_with(b"https:"));
    let mut response =
        enter(&control, &token.trim().to_owned().into(), secure, next.as_deref()).await?;
    // A script would follow a redirect by itself, and leave the browser where it is.
    if let Some(location) = response.headers_mut().remove(header::LOCATION) {
        response.headers_mut().insert("hx-redirect", location);
        *response.status_mut() = StatusCode::OK;
    }
    Ok(response)
}

/// Starts a session with a token, and sends the browser to `next` if that is one of our pages.
pub async fn enter(control: &Control, token: &Secret, secure: bool, next: Option<&str>) -> Action {
    let session = sessions::start(control, token).await.map_err(|error| match error {
        Error::Denied(_) => Problem::new(
            StatusCode::UNAUTHORIZED,
            "unauthenticated",
            "That token or link is unknown, has expired or was revoked.",
        ),
        other => other.into(),
    })?;
    let mut session = cookie(SESSION, session.expose());
    session.set_secure(secure);
    let ours = |next: &&str| next.starts_with(HOME) && next.bytes().all(|c| c.is_ascii_graphic());
    let next = Redirect::to(next.filter(ours).unwrap_or(HOME));
    Ok((CookieJar::new().add(session), next).into_response())
}
