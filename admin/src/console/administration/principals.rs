//! People and services, their roles and their tokens.

use askama::Template;
use axum::{
    extract::State,
    routing::{get, post},
};
use remit_control::{
    Control, Role,
    principals::{self, NewPrincipal, NewToken, Principal, PrincipalKind, PrincipalPatch, Token},
};
use remit_policy::governance::TokenId;
use serde::Deserialize;
use strum::VariantArray;

use super::issued;
use crate::{
    console::{Action, After, Form, Page, Routes, Viewer, done, render, show},
    extract::Path,
};

const PATH: &str = "/console/administration/principals";
const PURPOSE: &str = "It signs in to the console, and serves as REMIT_TOKEN for commands.";

pub fn routes() -> Routes {
    let at = |rest| format!("{PATH}/{{who}}{rest}");
    Routes::new()
        .route(PATH, get(list).post(add))
        .route(&at(""), get(page))
        .route(&at("/roles"), post(set_roles))
        .route(&at("/access"), post(set_access))
        .route(&at("/tokens"), post(issue))
        .route(&at("/tokens/{id}/revoke"), post(revoke))
}

fn duty(role: &Role) -> &'static str {
    match role {
        Role::Admin => "Manages principals, upstreams and sidecars",
        Role::Developer => "Registers and deploys applications",
        Role::Reviewer => "Approves changes and held calls",
        Role::Governance => "Approves, overrides, loosens and rolls back",
        Role::Operator => "Suspends, and lifts their own holds",
        Role::Attester => "Records reviews done elsewhere",
        Role::Auditor => "Only reads",
        Role::PlatformAdmin => "Sets the tier policy, and reads every project",
    }
}

/// The roles that the viewer could give someone.
fn grantable(viewer: &Viewer) -> Vec<Role> {
    let may = |role: &Role| *role != Role::PlatformAdmin || viewer.has(Role::PlatformAdmin);
    Role::VARIANTS.iter().copied().filter(may).collect()
}

#[derive(Template)]
#[template(path = "console/administration/principals.html")]
struct List {
    viewer: Viewer,
    page: remit_control::Page<Principal>,
}

async fn list(State(control): State<Control>, viewer: Viewer, After(paging): After) -> Page {
    render(List { page: principals::list(&control, &viewer.actor, &paging).await?, viewer })
}

#[derive(Template)]
#[template(path = "console/administration/principal.html")]
struct Detail {
    viewer: Viewer,
    principal: Principal,
    tokens: remit_control::Page<Token>,
    url: String,
    may_manage: bool,
}

impl Detail {
    fn state(&self, token: &Token) -> &'static str {
        match token {
            Token { revoked_at: Some(_), .. } => "revoked",
            Token { expires_at: Some(end), .. } if *end <= self.viewer.now => "expired",
            _ => "active",
        }
    }

    fn may_revoke(&self, token: &Token) -> bool {
        (self.may_manage || token.principal == self.viewer.actor.name)
            && self.state(token) == "active"
    }
}

async fn page(
    State(control): State<Control>,
    viewer: Viewer,
    Path(who): Path<String>,
    After(paging): After,
) -> Page {
    let principal = principals::get(&control, &viewer.actor, &who).await?;
    let tokens = principals::list_tokens(&control, &viewer.actor, &who, &paging).await?;
    let may_manage = principals::may_manage(&viewer.actor, &principal.roles).is_ok();
    render(Detail {
        viewer,
        url: format!("{PATH}/{}", principal.id),
        principal,
        tokens,
        may_manage,
    })
}

async fn add(
    State(control): State<Control>,
    viewer: Viewer,
    Form(new): Form<NewPrincipal>,
) -> Page {
    issued(&principals::create(&control, &viewer.actor, new).await?.token, PURPOSE)
}

/// A form with no box ticked sends nothing, which here means no roles.
#[derive(Deserialize)]
struct Roles {
    #[serde(default)]
    roles: Vec<Role>,
}

async fn set_roles(
    State(control): State<Control>,
    viewer: Viewer,
    Path(who): Path<String>,
    Form(Roles { roles }): Form<Roles>,
) -> Action {
    let patch = PrincipalPatch { roles: Some(roles), disabled: None };
    principals::update(&control, &viewer.actor, &who, patch).await?;
    done("The roles are saved.")
}

async fn set_access(
    State(control): State<Control>,
    viewer: Viewer,
    Path(who): Path<String>,
    Form(patch): Form<PrincipalPatch>,
) -> Action {
    let principal = principals::update(&control, &viewer.actor, &who, patch).await?;
    done(if principal.disabled { "Disabled." } else { "Enabled." })
}

async fn issue(
    State(control): State<Control>,
    viewer: Viewer,
    Path(who): Path<String>,
    Form(new): Form<NewToken>,
) -> Page {
    issued(&principals::issue_token(&control, &viewer.actor, &who, new).await?.token, PURPOSE)
}

async fn revoke(
    State(control): State<Control>,
    viewer: Viewer,
    Path((who, id)): Path<(String, TokenId)>,
) -> Action {
    principals::revoke_token(&control, &viewer.actor, &who, id).await?;
    done("The token is revoked.")
}
