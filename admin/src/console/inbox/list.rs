//! The lists: what waits, with the viewer's own turn first, and what was decided.

use askama::Template;
use axum::{extract::State, routing::get};
use remit_control::{
    Control, Paging, Role,
    calls::{
        approvals::CallApproval,
        inbox::{self, InboxFilter, InboxItem},
    },
    changes::{self, ChangeSummary, Pile, Turn},
};
use remit_policy::evaluation::GateStatus;
use serde::Deserialize;

use crate::{
    console::{Form, Page, Routes, Viewer, render, show},
    problem::Problem,
};

/// In each part of the page that shows them all.
const GLIMPSE: u32 = 15;
const CLOSED: [&str; 6] = ["published", "approved", "rejected", "withdrawn", "used", "expired"];

pub fn routes() -> Routes {
    Routes::new()
        .route("/console/inbox", get(waiting))
        .route("/console/inbox/decided", get(decided))
        .route("/console/inbox/count", get(count))
}

fn title(change: &ChangeSummary) -> String {
    let ChangeSummary { kind, subject, application, version, environment, .. } = change;
    super::title(*kind, subject, [application, version, environment].map(Option::as_ref))
}

#[derive(Deserialize)]
struct Filter {
    application: Option<String>,
    /// Shows one part of what waits, at full length: `calls`, or a [`Turn`].
    only: Option<String>,
    state: Option<String>,
    after: Option<String>,
}

/// Change requests and calls, which have different columns.
#[derive(Default)]
struct Items {
    changes: Vec<ChangeSummary>,
    calls: Vec<CallApproval>,
    next: Option<String>,
}

async fn items(
    control: &Control,
    viewer: &Viewer,
    filter: InboxFilter,
    paging: &Paging,
) -> Result<Items, Problem> {
    let page = inbox::list(control, &viewer.actor, filter, paging).await?;
    let mut items = Items { next: page.next, ..Items::default() };
    for item in page.items {
        match item {
            InboxItem::Change(change) => items.changes.push(change),
            InboxItem::Call(call) => items.calls.push(call),
        }
    }
    Ok(items)
}

fn held_calls(application: Option<String>) -> InboxFilter {
    InboxFilter { application, state: None, kind: Some("call".into()) }
}

#[derive(Template)]
#[template(path = "console/inbox/waiting.html")]
struct Waiting {
    viewer: Viewer,
    filter: Filter,
    held: Items,
    piles: Vec<Pile>,
}

impl Waiting {
    fn heading(pile: &Pile) -> &'static str {
        match pile.turn {
            Turn::Yours => "Yours to decide",
            Turn::Submitted => "Written by you",
            Turn::Others => "Waiting for others",
        }
    }

    fn more(&self, part: impl ToString, after: &str) -> String {
        let application = show::encoded(self.filter.application.as_deref().unwrap_or_default());
        format!("/console/inbox?only={}&after={after}&application={application}", part.to_string())
    }
}

async fn waiting(
    State(control): State<Control>,
    viewer: Viewer,
    Form(filter): Form<Filter>,
) -> Page {
    let shows = |part: &str| filter.only.as_ref().is_none_or(|only| only == part);
    let paging =
        Paging { limit: filter.only.is_none().then_some(GLIMPSE), after: filter.after.clone() };
    let mut held = Items::default();
    if shows("calls") {
        held = items(&control, &viewer, held_calls(filter.application.clone()), &paging).await?;
    }
    let mut piles =
        changes::triage(&control, &viewer.actor, filter.application.as_deref(), &paging).await?;
    piles.retain(|pile| shows(&pile.turn.to_string()));
    render(Waiting { viewer, filter, held, piles })
}

#[derive(Template)]
#[template(path = "console/inbox/decided.html")]
struct Decided {
    viewer: Viewer,
    application: Option<String>,
    state: String,
    items: Items,
}

async fn decided(
    State(control): State<Control>,
    viewer: Viewer,
    Form(filter): Form<Filter>,
) -> Page {
    let Filter { application, state, after, .. } = filter;
    let state = state.unwrap_or_else(|| CLOSED[0].into());
    let filter =
        InboxFilter { application: application.clone(), state: Some(state.clone()), kind: None };
    let items = items(&control, &viewer, filter, &Paging { limit: Some(50), after }).await?;
    render(Decided { viewer, application, state, items })
}

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"{% if count > 0 %}<span class="count">{% if count > 99 %}99+{% else %}{{ count }}{% endif %}</span>{% endif %}"#
)]
struct Count {
    count: usize,
}

/// How many decisions are the viewer's to make.
async fn count(State(control): State<Control>, viewer: Viewer) -> Page {
    if !viewer.may(Role::APPROVERS) {
        return render(Count { count: 0 });
    }
    let calls = items(&control, &viewer, held_calls(None), &Paging::default()).await?.calls;
    let first = Paging { limit: Some(1), after: None };
    let piles = changes::triage(&control, &viewer.actor, None, &first).await?;
    let yours = piles.iter().find(|pile| pile.turn == Turn::Yours).map_or(0, |pile| pile.total);
    render(Count { count: calls.len() + yours })
}
