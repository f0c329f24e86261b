//! The audit log.

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use axum::{extract::State, http::header, response::IntoResponse, routing::get};
use jiff::{Timestamp, civil::Date};
use remit_control::{
    Control, Denial, Paging, applications,
    evidence::{
        audit::{self, Entry, Filter, Order},
        signing::PublicKeys,
    },
    input,
};
use remit_policy::{governance::audit::Outcome, ids::ApplicationId};
use serde::Deserialize;
use serde_json::json;

use crate::{
    console::{Action, Form, Page, Routes, Viewer, render, show},
    evidence,
};

pub fn routes() -> Routes {
    Routes::new()
        .route("/console/administration/audit", get(page))
        .route("/console/administration/audit/export", get(export))
}

#[derive(Deserialize)]
struct Search {
    application: Option<String>,
    action: Option<String>,
    actor: Option<String>,
    outcome: Option<Outcome>,
    /// The first and last days, in UTC.
    from: Option<Date>,
    to: Option<Date>,
    after: Option<String>,
}

impl Search {
    fn filter(&self) -> Result<Filter, Denial> {
        let text = |field: &Option<String>| field.as_deref().map(|text| text.trim().to_owned());
        let start = |day| format!("{day}T00:00:00Z").parse::<Timestamp>();
        let since = self.from.map(start).transpose();
        Ok(Filter {
            application: text(&self.application),
            action: text(&self.action),
            actor: text(&self.actor),
            outcome: self.outcome,
            since: since.map_err(|error| Denial::invalid(format!("from: {error}")))?,
            until: self.to.map(|day| input::end("to", &day.to_string())).transpose()?,
            order: Some(Order::Desc),
        })
    }
}

#[derive(Template)]
#[template(path = "console/administration/audit.html")]
struct Log {
    viewer: Viewer,
    search: Search,
    page: audit::Page,
    names: BTreeMap<ApplicationId, String>,
    keys: PublicKeys,
}

impl Log {
    fn application(&self, one: &Entry) -> Option<&String> {
        self.names.get(&one.entry.application_id?)
    }

    /// What the entry is about, by a name if it has one.
    fn about<'a>(&'a self, one: &'a Entry) -> &'a str {
        let named = ["principal", "name"].iter().find_map(|field| one.entry.detail[field].as_str());
        self.application(one).map(String::as_str).or(named).unwrap_or(&one.entry.subject)
    }

    fn has_request(one: &Entry) -> bool {
        let action = &one.entry.action;
        (action.starts_with("agent.change.") || action.starts_with("agent.call."))
            && one.entry.outcome == Outcome::Allow
    }

    /// The actions on this page, as hints for the filter.
    fn actions(&self) -> BTreeSet<&str> {
        self.page.items.iter().map(|one| one.entry.action.as_str()).collect()
    }

    fn whole(one: &Entry) -> String {
        format!("{:#}", json!(one))
    }
}

async fn page(
    State(control): State<Control>,
    State(evidence): State<evidence::State>,
    viewer: Viewer,
    Form(search): Form<Search>,
) -> Page {
    let paging = Paging { limit: Some(50), after: search.after.clone() };
    let page = audit::list(&control, &viewer.actor, &search.filter()?, &paging).await?;
    let ids = Vec::from_iter(page.items.iter().filter_map(|one| one.entry.application_id));
    let names = applications::names(&control, &viewer.actor, &ids).await?;
    render(Log { viewer, search, page, names, keys: evidence.public_keys()? })
}

async fn export(
    State(control): State<Control>,
    State(evidence): State<evidence::State>,
    viewer: Viewer,
) -> Action {
    let file = format!(r#"attachment; filename="remit-audit-{}.jsonl""#, viewer.now.strftime("%F"));
    Ok(([(header::CONTENT_DISPOSITION, file)], evidence.export(control, &viewer.actor).await?)
        .into_response())
}
