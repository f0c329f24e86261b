//! Signing in through an OpenID Connect provider.

mod groups;
mod provider;
mod transport;

use std::sync::Arc;

use askama::Template;
use axum::{
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Redirect},
    routing::get,
};
use axum_extra::extract::cookie::{Cookie, CookieJar};
use remit_control::{
    Denial, Error,
    principals::single_sign_on::{self, Admission},
};
use serde::{Deserialize, Serialize};
use url::Url;

pub use self::provider::Provider;
use self::{groups::Mapping, provider::Proof};
use super::{Action, Form, Routes, render, show, sign_in};
use crate::{App, problem::Problem};

const CALLBACK: &str = "/console/oidc/callback";
/// How long someone may spend at the provider.
const PATIENCE_SECONDS: u32 = 600;

#[derive(Clone, clap::Args)]
#[group(id = "oidc")]
#[command(next_help_heading = "Single sign-on")]
pub struct Args {
    /// Where browsers reach admin, such as https://remit.example.com.
    #[arg(long, env = "REMIT_PUBLIC_URL")]
    public_url: Option<Url>,
    /// The OpenID Connect provider's issuer URL.
    #[arg(long, env = "REMIT_OIDC_ISSUER", requires_all = ["public_url", "oidc_client_id", "oidc_groups"])]
    oidc_issuer: Option<String>,
    /// Remit's client id at the provider.
    #[arg(long, env = "REMIT_OIDC_CLIENT_ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// The client's secret, unless it is a public client.
    #[arg(long, env = "REMIT_OIDC_CLIENT_SECRET", hide_env_values = true)]
    oidc_client_secret: Option<String>,
    /// Gives a group roles. Repeat it, or join several with `;`.
    #[arg(long = "oidc-group", env = "REMIT_OIDC_GROUPS", value_delimiter = ';')]
    #[arg(value_name = "GROUP=[PROJECT:]ROLE,…", requires = "oidc_issuer")]
    oidc_groups: Vec<Mapping>,
    /// The claim that lists a person's groups, or a dotted path to it.
    #[arg(long, env = "REMIT_OIDC_GROUPS_CLAIM", default_value = "groups")]
    oidc_groups_claim: String,
    /// More scopes to ask for.
    #[arg(long = "oidc-scope", env = "REMIT_OIDC_SCOPES", value_delimiter = ',')]
    oidc_scopes: Vec<String>,
}

pub fn routes() -> Routes {
    Routes::new().route("/console/oidc/start", get(start)).route(CALLBACK, get(callback))
}

/// Where someone is going.
#[derive(Serialize, Deserialize)]
struct Destination {
    next: Option<String>,
    project: Option<String>,
}

/// A sign-in under way. Only the browser holds it, so any replica can finish it, for nobody else.
#[derive(Serialize, Deserialize)]
struct Attempt {
    proof: Proof,
    destination: Destination,
}

fn provider(app: &App) -> Result<&Arc<Provider>, Denial> {
    let message = "Single sign-on is not set up here. Sign in with a token.";
    app.oidc.as_ref().ok_or_else(|| Denial::not_found("oidc_not_configured", message))
}

/// Each attempt has its own cookie, so that two tabs can sign in at once. The prefix keeps a
/// neighbouring host from planting one.
fn cookie_name(provider: &Provider, state: &str) -> String {
    format!("{}remit_oidc_{state}", if provider.is_secure() { "__Host-" } else { "" })
}

fn cookie(provider: &Provider, state: &str, value: &str, seconds: u32) -> Result<CookieJar, Error> {
    let attributes = format!("_=; Path=/; HttpOnly; SameSite=Lax; Max-Age={seconds}");
    let mut cookie =
        Cookie::parse(attributes).map_err(|error| Error::Internal(error.to_string()))?;
    cookie.set_name(cookie_name(provider, state));
    cookie.set_value(value.to_owned());
    cookie.set_secure(provider.is_secure());
    Ok(CookieJar::new().add(cookie))
}

/// The cause may describe the provider's network, so it goes only to the log.
fn unusable(cause: anyhow::Error) -> Problem {
    tracing::warn!(error = ?format!("{cause:#}"), "a single sign-on failed");
    let message = "The identity provider's answer could not be used. Try again; if that fails \
                   too, admin's log has the cause.";
    Problem::new(StatusCode::BAD_GATEWAY, "oidc_failed", message)
}

async fn start(State(app): State<App>, Form(mut destination): Form<Destination>) -> Action {
    let provider = provider(&app)?;
    let (url, state, proof) = provider.begin().await.map_err(unusable)?;
    // A browser drops a cookie that is over 4 KB.
    destination.next.take_if(|next| next.len() > 1000);
    let attempt = serde_json::to_string(&Attempt { proof, destination }).map_err(Error::from)?;
    let cookie = cookie(provider, &state, &attempt, PATIENCE_SECONDS)?;
    Ok((cookie, Redirect::to(url.as_str())).into_response())
}

#[derive(Deserialize)]
struct Answer {
    #[serde(default)]
    state: String,
    code: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

#[derive(Template)]
#[template(path = "console/oidc/projects.html")]
struct Projects {
    projects: Vec<String>,
    next: String,
}

async fn callback(
    State(app): State<App>,
    cookies: CookieJar,
    Form(answer): Form<Answer>,
) -> Action {
    let provider = provider(&app)?;
    let kept = cookies.get(&cookie_name(provider, &answer.state));
    let attempt = kept.and_then(|cookie| serde_json::from_str(cookie.value()).ok());
    let message = "This sign-in did not start in this browser, or it took too long. Sign in again.";
    let attempt = attempt.ok_or_else(|| Denial::invalid(message))?;
    let spent = cookie(provider, &answer.state, "", 0)?;
    Ok((spent, finish(&app, provider, attempt, answer).await).into_response())
}

async fn finish(app: &App, provider: &Provider, attempt: Attempt, answer: Answer) -> Action {
    let Attempt { proof, destination: Destination { next, project } } = attempt;
    let Some(code) = answer.code else {
        let cause = Vec::from_iter(answer.error.into_iter().chain(answer.error_description));
        let message = format!("The identity provider did not sign you in: {}", cause.join(": "));
        return Err(Denial::forbidden("oidc_refused", message).into());
    };
    let person = provider.finish(code, proof, app.control.now()).await.map_err(unusable)?;
    match single_sign_on::admit(&app.control, &person, project.as_deref()).await? {
        Admission::Token(token) => {
            sign_in::enter(&app.control, &token, provider.is_secure(), next.as_deref()).await
        }
        Admission::Choose(projects) => {
            Ok(render(Projects { projects, next: next.unwrap_or_default() })?.into_response())
        }
    }
}
