//! Who is looking at a page, and in which project.

use axum::{
    extract::{FromRequestParts, Request, State},
    http::{StatusCode, Uri, request::Parts},
    middleware::Next,
    response::{IntoResponse, Redirect},
    routing::post,
};
use axum_extra::extract::cookie::CookieJar;
use jiff::Timestamp;
use remit_control::{
    Actor, Control, Denial, Error, Role,
    projects::{self, Project},
    secret::{self, Secret},
    sessions,
};
use remit_policy::digest::Digest;
use serde::Deserialize;
use url::form_urlencoded;

use super::{
    Action, Form, HOME, Routes,
    reply::{NOTICE, cookie, from_htmx},
    show::{self, Markup},
    sign_in,
};
use crate::problem::Problem;

pub(super) const SESSION: &str = "remit_session";
const PROJECT: &str = "remit_project";
const CSRF_HEADER: &str = "x-csrf-token";
const SIGN_OUT: &str = "/console/sign-out";
const PICK_PROJECT: &str = "/console/project";

pub fn routes() -> Routes {
    Routes::new().route(SIGN_OUT, post(sign_out)).route(PICK_PROJECT, post(pick_project))
}

#[derive(Clone)]
pub struct Viewer {
    pub actor: Actor,
    pub now: Timestamp,
    /// Those that they may read.
    pub projects: Vec<Project>,
    /// Whether a platform administrator is reading a project that is not their own.
    pub visiting: bool,
    /// What the step before this page did.
    pub notice: Option<String>,
    uri: Uri,
    session: Secret,
}

impl Viewer {
    pub fn has(&self, role: Role) -> bool {
        self.actor.has(role)
    }

    pub fn may(&self, any_of: &[Role]) -> bool {
        self.actor.require(any_of).is_ok()
    }

    /// Such as `5 min ago` or `in 3 days`.
    pub fn ago(&self, time: &Timestamp) -> Markup {
        show::relative(*time, self.now)
    }

    /// Such as `ends in 3 days`.
    pub fn deadline(&self, time: &Timestamp) -> Markup {
        show::deadline(*time, self.now)
    }

    /// Whether the page is at this path, or under it.
    pub fn is_in(&self, path: &str) -> bool {
        self.uri
            .path()
            .strip_prefix(path)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    pub fn is_at(&self, path: &str) -> bool {
        self.uri.path() == path
    }

    /// The page's address, with one parameter replaced or, by no text, removed. Its list starts over.
    pub fn url_with(&self, name: &str, value: &str) -> String {
        let pairs = form_urlencoded::parse(self.query().as_bytes());
        let kept = pairs.filter(|pair| pair.0 != name && pair.0 != "after");
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(kept.chain([(name.into(), value.into())]).filter(|it| !it.1.is_empty()));
        format!("{}?{}", self.uri.path(), query.finish())
    }

    pub fn query(&self) -> &str {
        self.uri.query().unwrap_or_default()
    }

    /// What each post must carry. Only a page that was served to this session knows it.
    pub fn csrf_proof(&self) -> String {
        Digest::of(format!("csrf {}", self.session.expose())).to_string()
    }

    async fn of(control: &Control, cookies: &CookieJar, uri: Uri) -> Result<Self, Error> {
        let value = |name| cookies.get(name).map(|cookie| cookie.value().to_owned());
        let session = value(SESSION).ok_or_else(secret::unauthenticated)?.into();
        let mut actor = sessions::authenticate(control, &session).await?;
        let (projects, home) = (projects::visible(control, &actor).await?, actor.project);
        let picked = value(PROJECT).filter(|name| projects.iter().any(|one| one.name == *name));
        if let Some(project) = picked {
            actor = projects::enter(control, actor, &project).await?;
        }
        let (now, visiting, notice) = (control.now(), actor.project != home, value(NOTICE));
        Ok(Self { actor, now, projects, visiting, notice, uri, session })
    }

    fn may_post(&self, request: &Request) -> Result<(), Denial> {
        // Digests are compared, so that the time taken says nothing of the proof.
        let sent = request.headers().get(CSRF_HEADER).map(Digest::of);
        if sent != Some(Digest::of(self.csrf_proof())) {
            let message = "This page is from another sign-in. Reload it, then try again.";
            return Err(Denial::forbidden("csrf_proof_missing", message));
        }
        if self.visiting && !self.is_at(SIGN_OUT) && !self.is_at(PICK_PROJECT) {
            let message = "Only a project's own principals can change it.";
            return Err(Denial::forbidden("forbidden", message));
        }
        Ok(())
    }
}

/// Lets through only those who are signed in, and only posts from their own pages.
pub(super) async fn admit(
    State(control): State<Control>,
    cookies: CookieJar,
    mut request: Request,
    next: Next,
) -> Action {
    let reads = request.method().is_safe();
    let whole_page = reads && !from_htmx(request.headers());
    let viewer = match Viewer::of(&control, &cookies, request.uri().clone()).await {
        Ok(viewer) => viewer,
        Err(Error::Denied(_)) if whole_page => {
            let here = request.uri().path_and_query().map_or(HOME, |target| target.as_str());
            let url = format!("{}?next={}", sign_in::PATH, show::encoded(here));
            return Ok(Redirect::to(&url).into_response());
        }
        Err(Error::Denied(_)) => {
            let message = "Your session has ended. Copy what you typed, then reload to sign in.";
            return Err(Problem::new(StatusCode::UNAUTHORIZED, "unauthenticated", message));
        }
        Err(error) => return Err(error.into()),
    };
    if !reads {
        viewer.may_post(&request)?;
    }
    request.extensions_mut().insert(viewer.clone());
    let mut response = next.run(request).await;
    let shown = (whole_page && viewer.notice.is_some()).then(|| cookies.remove(cookie(NOTICE, "")));
    response.extensions_mut().insert(viewer);
    Ok((shown, response).into_response())
}

impl<S: Sync> FromRequestParts<S> for Viewer {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Ok(parts.extensions.get().cloned().ok_or_else(secret::unauthenticated)?)
    }
}

async fn sign_out(State(control): State<Control>, viewer: Viewer, cookies: CookieJar) -> Action {
    sessions::end(&control, &viewer.session).await?;
    let cookies = cookies.remove(cookie(SESSION, "")).remove(cookie(PROJECT, ""));
    Ok((cookies, [("hx-redirect", sign_in::PATH)]).into_response())
}

#[derive(Deserialize)]
struct Picked {
    project: String,
}

async fn pick_project(viewer: Viewer, Form(Picked { project }): Form<Picked>) -> Action {
    if !viewer.projects.iter().any(|one| one.name == project) {
        let message = format!("No project is called {project}.");
        return Err(Denial::not_found("project_not_found", message).into());
    }
    Ok((CookieJar::new().add(cookie(PROJECT, project)), [("hx-redirect", HOME)]).into_response())
}
