//! Stopping an agent, watching sidecars confirm it, and letting it go on.

use askama::Template;
use axum::{
    extract::State,
    routing::{get, post},
};
use remit_control::{
    Control, Paging, Role,
    applications::{self, ApplicationView},
    holds::{self, Hold, NewHold},
    input::Reason,
    stops::{self, Candidate, Confirmation, Stop},
    upstreams::{self, UpstreamView},
};
use remit_policy::{ids::HoldId, snapshot::HoldTarget};
use serde::Deserialize;

use super::{Action, After, Form, Page, Routes, Viewer, done, done_at, render, show};
use crate::extract::Path;

/// An emergency does not wait for typing.
const NO_REASON: &str = "Stopped from the console";

pub fn routes() -> Routes {
    Routes::new()
        .route("/console/stop", get(choose))
        .route("/console/holds", get(list).post(place))
        .route("/console/holds/{id}", get(one))
        .route("/console/holds/{id}/lift", post(lift))
}

impl Viewer {
    pub fn may_stop(&self) -> bool {
        self.may(Role::SUSPENDERS)
    }

    fn may_lift(&self, hold: &Hold) -> bool {
        let own = hold.placed_by == self.actor.name;
        hold.lifted.is_none() && (self.has(Role::Governance) || own && self.may_stop())
    }
}

fn target(Stop { hold, application }: &Stop) -> String {
    match &hold.target {
        HoldTarget::Project => "The whole project".into(),
        HoldTarget::Application(_) => show::plain(application),
        HoldTarget::Upstream(name) => format!("The upstream {name}"),
        HoldTarget::Tool(glob) => format!("The tool {glob}"),
    }
}

#[derive(Template)]
#[template(path = "console/stop.html")]
struct Choose {
    viewer: Viewer,
    /// The application whose page is open.
    app: Option<ApplicationView>,
    candidates: Vec<Candidate>,
}

#[derive(Deserialize)]
struct Context {
    application: Option<String>,
    #[serde(default)]
    search: String,
}

async fn choose(State(control): State<Control>, viewer: Viewer, Form(at): Form<Context>) -> Page {
    let (app, candidates) = match &at.application {
        Some(name) => (Some(applications::get(&control, &viewer.actor, name).await?), Vec::new()),
        None => (None, stops::candidates(&control, &viewer.actor, &at.search).await?),
    };
    render(Choose { viewer, app, candidates })
}

async fn place(State(control): State<Control>, viewer: Viewer, Form(new): Form<NewHold>) -> Action {
    let reason = if new.reason.trim().is_empty() { NO_REASON.into() } else { new.reason };
    // A form left blank must not mean the whole project.
    let new = NewHold { reason, project: new.project.or(Some(false)), ..new };
    let placed = holds::place(&control, &viewer.actor, new).await?;
    done_at(format!("/console/holds/{}", placed.hold_id), "The hold is placed.")
}

#[derive(Template)]
#[template(path = "console/holds.html")]
struct Holds {
    viewer: Viewer,
    lifted: bool,
    page: remit_control::Page<Stop>,
    upstreams: Vec<UpstreamView>,
}

#[derive(Deserialize)]
struct Which {
    #[serde(default)]
    lifted: bool,
}

async fn list(
    State(control): State<Control>,
    viewer: Viewer,
    After(paging): After,
    Form(Which { lifted }): Form<Which>,
) -> Page {
    let page = stops::list(&control, &viewer.actor, !lifted, &paging).await?;
    let all = Paging { limit: Some(1000), after: None };
    let upstreams = upstreams::list(&control, &viewer.actor, &all).await?.items;
    render(Holds { viewer, lifted, page, upstreams })
}

#[derive(Template)]
#[template(path = "console/hold.html")]
struct HoldPage {
    viewer: Viewer,
    stop: Stop,
    sidecars: Vec<Confirmation>,
    pending: usize,
}

async fn one(State(control): State<Control>, viewer: Viewer, Path(id): Path<HoldId>) -> Page {
    let (stop, sidecars) = stops::get(&control, &viewer.actor, id).await?;
    let pending = sidecars.iter().filter(|sidecar| !sidecar.confirmed).count();
    render(HoldPage { viewer, stop, sidecars, pending })
}

async fn lift(
    State(control): State<Control>,
    viewer: Viewer,
    Path(id): Path<HoldId>,
    Form(reason): Form<Reason>,
) -> Action {
    holds::lift(&control, &viewer.actor, id, reason).await?;
    done("The hold is lifted.")
}
