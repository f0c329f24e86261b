//! Upstreams, and the changes that are planned to them.

use askama::Template;
use axum::{
    extract::State,
    routing::{get, post},
};
use remit_control::{
    Control, Denial, Error, Role, input,
    upstreams::{self, PlannedChange, UpstreamBody, UpstreamView, Usage},
};
use remit_policy::{
    catalog::Definition, governance::upstream::UpstreamSettings, tier::Tier, upstream::Protocol,
};
use serde::Deserialize;
use serde_json::{Value, json};
use strum::VariantArray;

use super::{
    saved,
    upstream_form::{CARRIERS, Fields, WithFields},
};
use crate::{
    console::{Action, After, Form, Page, Routes, Viewer, done_at, render, show},
    extract::Path,
};

pub const PATH: &str = "/console/administration/upstreams";

pub fn routes() -> Routes {
    let at = |rest| format!("{PATH}/{{name}}{rest}");
    Routes::new()
        .route(PATH, get(list).post(add))
        .route(&at(""), get(page).post(save))
        .route(&at("/remove"), post(remove))
        .route(&at("/reset"), post(reset))
        .route(&at("/plan"), get(planning).post(plan))
}

#[derive(Template)]
#[template(path = "console/administration/upstreams.html")]
struct List {
    viewer: Viewer,
    page: remit_control::Page<UpstreamView>,
}

/// The shared settings, with no environment, and then each environment's own.
fn scopes(upstream: &UpstreamView) -> Vec<(&str, &UpstreamSettings)> {
    let own = upstream.environments.iter().map(|(name, settings)| (name.as_str(), settings));
    upstream.settings.iter().map(|shared| ("", shared)).chain(own).collect()
}

async fn list(State(control): State<Control>, viewer: Viewer, After(paging): After) -> Page {
    render(List { page: upstreams::list(&control, &viewer.actor, &paging).await?, viewer })
}

#[derive(Template)]
#[template(path = "console/administration/upstream.html")]
struct Detail {
    viewer: Viewer,
    usage: Usage,
    url: String,
}

impl Detail {
    fn may_edit(&self) -> bool {
        self.viewer.may(&[Role::Admin, Role::Governance])
    }

    fn may_plan(&self) -> bool {
        self.may_edit() || self.viewer.has(Role::Developer)
    }

    /// What an environment's own settings start from.
    fn template(&self) -> Fields {
        scopes(&self.usage.upstream).first().map_or_else(Fields::blank, |scope| Fields::of(scope.1))
    }
}

/// With cents, and any finer digits that it has.
fn dollars(price: &f64) -> String {
    let cents = format!("{price:.2}");
    if cents.parse() == Ok(*price) { format!("${cents}") } else { format!("${price}") }
}

fn description(tool: &Definition) -> Value {
    tool.json
        .parse::<Value>()
        .ok()
        .and_then(|tool| tool.get("description").cloned())
        .unwrap_or_default()
}

async fn page(State(control): State<Control>, viewer: Viewer, Path(name): Path<String>) -> Page {
    let usage = upstreams::usage(&control, &viewer.actor, &name).await?;
    render(Detail { viewer, usage, url: format!("{PATH}/{name}") })
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

async fn add(
    State(control): State<Control>,
    viewer: Viewer,
    WithFields(Named { name }, fields): WithFields<Named>,
) -> Action {
    // Saving replaces, which someone who is adding does not mean to do.
    match upstreams::get(&control, &viewer.actor, &name).await {
        Ok(_) => {
            return Err(Denial::conflict(
                "conflict",
                format!("An upstream is already called {name}."),
            )
            .into());
        }
        Err(Error::Denied(_)) => {}
        Err(error) => return Err(error.into()),
    }
    let body = UpstreamBody { settings: fields.settings()?, ..UpstreamBody::default() };
    let added = upstreams::put(&control, &viewer.actor, &name, body).await?;
    saved(added.approval_id, format!("{PATH}/{name}"), "The upstream is added.")
}

#[derive(Deserialize)]
struct Edit {
    /// None for the shared settings.
    environment: Option<String>,
    /// Whether the environment is thought to have no settings yet.
    #[serde(default)]
    new: bool,
    reason: Option<String>,
    #[serde(default)]
    accept_drift: bool,
}

/// A body that would leave the upstream as it is.
async fn unchanged(control: &Control, viewer: &Viewer, name: &str) -> Result<UpstreamBody, Error> {
    Ok(input::read(json!(upstreams::get(control, &viewer.actor, name).await?))?)
}

async fn save(
    State(control): State<Control>,
    viewer: Viewer,
    Path(name): Path<String>,
    WithFields(Edit { environment, new, reason, accept_drift }, fields): WithFields<Edit>,
) -> Action {
    let mut environments = unchanged(&control, &viewer, &name).await?.environments;
    if let Some(environment) = &environment {
        if new && environments.contains_key(environment) {
            let message = format!("{environment} has its own settings already. Edit those.");
            return Err(Denial::conflict("conflict", message).into());
        }
        environments.clear();
    }
    let settings = fields.settings()?;
    let body = UpstreamBody { environment, environments, accept_drift, reason, settings };
    let edited = upstreams::put(&control, &viewer.actor, &name, body).await?;
    saved(edited.approval_id, format!("{PATH}/{name}"), "Saved.")
}

async fn remove(
    State(control): State<Control>,
    viewer: Viewer,
    Path(name): Path<String>,
) -> Action {
    let removed = upstreams::delete(&control, &viewer.actor, &name).await?;
    saved(removed.approval_id, PATH, "The upstream is removed.")
}

#[derive(Deserialize)]
struct InEnvironment {
    environment: String,
}

/// Removes one environment's own settings.
async fn reset(
    State(control): State<Control>,
    viewer: Viewer,
    Path(name): Path<String>,
    Form(InEnvironment { environment }): Form<InEnvironment>,
) -> Action {
    let mut body = unchanged(&control, &viewer, &name).await?;
    body.environments.remove(&environment);
    let edited = upstreams::put(&control, &viewer.actor, &name, body).await?;
    saved(edited.approval_id, format!("{PATH}/{name}"), "Those settings are removed.")
}

#[derive(Deserialize)]
struct Plan {
    environment: String,
    reason: Option<String>,
    definitions_from: Option<String>,
    /// As JSON.
    tools: Option<String>,
}

#[derive(Template)]
#[template(path = "console/administration/plan.html")]
struct Planning {
    viewer: Viewer,
    usage: Usage,
    url: String,
    environment: String,
    fields: Fields,
}

fn fields_in(upstream: &UpstreamView, environment: &str) -> Result<Fields, Denial> {
    let settings = upstream.environments.get(environment).or(upstream.settings.as_ref());
    let absent = || Denial::invalid(format!("{} is not set up in {environment}.", upstream.name));
    settings.map(Fields::of).ok_or_else(absent)
}

async fn planning(
    State(control): State<Control>,
    viewer: Viewer,
    Path(name): Path<String>,
    Form(InEnvironment { environment }): Form<InEnvironment>,
) -> Page {
    let usage = upstreams::usage(&control, &viewer.actor, &name).await?;
    let fields = fields_in(&usage.upstream, &environment)?;
    render(Planning { viewer, usage, url: format!("{PATH}/{name}"), environment, fields })
}

async fn plan(
    State(control): State<Control>,
    viewer: Viewer,
    Path(name): Path<String>,
    WithFields(Plan { environment, reason, definitions_from, tools }, fields): WithFields<Plan>,
) -> Action {
    let now = fields_in(&upstreams::get(&control, &viewer.actor, &name).await?, &environment)?
        .config()?;
    let tools = tools
        .map(|list| input::parse::<PlannedChange>(format!(r#"{{"tools": {list}}}"#).as_bytes()));
    let planned = PlannedChange {
        environment: Some(environment),
        reason,
        config: Some(fields.config()?).filter(|next| *next != now),
        definitions_from,
        tools: tools.transpose()?.and_then(|parsed| parsed.tools),
    };
    let view = upstreams::plan(&control, &viewer.actor, &name, planned).await?;
    done_at(format!("/console/changes/{}", view.approval_id), "The change is submitted.")
}
