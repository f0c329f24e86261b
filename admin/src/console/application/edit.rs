//! Registering an application, editing it, and the history of its edits.

use askama::Template;
use axum::{extract::State, routing::get};
use remit_control::{
    Control, Denial, Role,
    applications::{self, ApplicationBody, Fields, Revision},
    input,
};
use remit_policy::{
    governance::record::{ApplicationKind, EuRiskTier, Liveness},
    tier::Tier,
};
use serde_json::json;

use super::{
    Subject,
    fields::{self, Texts},
};
use crate::console::{Action, After, Form, Page, Routes, Viewer, done_at, render, show};

/// The field that carries what the form held when it was opened.
const OPENED_WITH: &str = "opened_with";

pub fn registration() -> Routes {
    Routes::new().route("/console/register", get(blank).post(register))
}

pub fn routes() -> Routes {
    Routes::new().route("/edit", get(filled).post(save)).route("/revisions", get(revisions))
}

#[derive(Template)]
#[template(path = "console/application/edit.html")]
struct Editor {
    viewer: Viewer,
    /// Absent for a new one.
    app: Option<Subject>,
    texts: Texts,
}

impl Editor {
    fn value(&self, field: &str) -> &str {
        self.texts.get(field).map_or("", String::as_str)
    }

    fn opened_with(&self) -> String {
        json!(self.texts).to_string()
    }

    fn action(&self) -> String {
        self.app.as_ref().map_or("/console/register".into(), |app| app.at("edit"))
    }
}

async fn blank(viewer: Viewer) -> Page {
    viewer.actor.require(Role::AUTHORS)?;
    render(Editor { viewer, app: None, texts: fields::texts(&ApplicationBody::default()) })
}

async fn filled(viewer: Viewer, app: Subject) -> Page {
    app.body.record.may_edit(&viewer.actor)?;
    render(Editor { viewer, texts: fields::texts(&app.body), app: Some(app) })
}

fn changes(mut typed: Texts) -> Result<Fields, Denial> {
    let before = input::parse(typed.remove(OPENED_WITH).unwrap_or_default().as_bytes())?;
    fields::changed(&before, &typed)
}

async fn register(
    State(control): State<Control>,
    viewer: Viewer,
    Form(typed): Form<Texts>,
) -> Action {
    let name = applications::create(&control, &viewer.actor, changes(typed)?).await?.body.name;
    done_at(super::url(&name), format!("{name} is registered."))
}

async fn save(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    Form(typed): Form<Texts>,
) -> Action {
    let saved = applications::update(&control, &viewer.actor, &app.name, changes(typed)?).await?;
    match saved.approval_id {
        Some(id) => {
            done_at(format!("/console/changes/{id}"), "Saved. What loosens control awaits review.")
        }
        None => done_at(app.url, "Saved. What runs changes only when you deploy."),
    }
}

#[derive(Template)]
#[template(path = "console/application/revisions.html")]
struct Revisions {
    viewer: Viewer,
    app: Subject,
    page: remit_control::Page<Revision>,
}

impl Revisions {
    fn fields(&self, revision: &Revision) -> String {
        let mut fields: Vec<_> = revision.diff.changes.iter().map(|one| &one.field).collect();
        fields.dedup();
        if revision.number == 1 { "Registered".into() } else { show::words(fields) }
    }
}

async fn revisions(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    After(mut paging): After,
) -> Page {
    paging.limit = Some(20);
    let page = applications::revisions(&control, &viewer.actor, &app.name, &paging).await?;
    render(Revisions { viewer, app, page })
}
