//! Sidecars, and the tokens that they connect with.

use std::collections::BTreeMap;

use askama::Template;
use axum::{
    extract::State,
    routing::{get, post},
};
use remit_control::{
    Control, Paging, Role, applications,
    link::sidecars::{self, Sidecar},
    sidecar_tokens::{self, NewSidecarToken, SidecarToken},
};
use remit_policy::{
    governance::TokenId,
    ids::{ApplicationId, SidecarId},
};
use serde::Deserialize;

use super::{issued, names};
use crate::{
    console::{Action, Form, Page, Routes, Viewer, done, render, show},
    extract::Path,
};

pub fn routes() -> Routes {
    Routes::new()
        .route("/console/administration/sidecars", get(page))
        .route("/console/administration/sidecars/{id}/forget", post(forget))
        .route("/console/administration/sidecar-tokens", post(issue))
        .route("/console/administration/sidecar-tokens/{id}/revoke", post(revoke))
}

#[derive(Template)]
#[template(path = "console/administration/sidecars.html")]
struct Sidecars {
    viewer: Viewer,
    sidecars: remit_control::Page<Sidecar>,
    tokens: remit_control::Page<SidecarToken>,
    names: BTreeMap<ApplicationId, String>,
}

impl Sidecars {
    fn applications(&self, ids: &Option<Vec<ApplicationId>>) -> String {
        let named =
            |ids: &Vec<_>| show::plain(Vec::from_iter(ids.iter().map(|id| self.names.get(id))));
        ids.as_ref().map_or("All applications".into(), named)
    }
}

#[derive(Deserialize)]
struct Cursors {
    after: Option<String>,
    tokens_after: Option<String>,
}

async fn page(
    State(control): State<Control>,
    viewer: Viewer,
    Form(cursors): Form<Cursors>,
) -> Page {
    let (actor, from) = (&viewer.actor, |after| Paging { limit: None, after });
    let sidecars = sidecars::list(&control, actor, &from(cursors.after)).await?;
    let tokens = sidecar_tokens::list(&control, actor, &from(cursors.tokens_after)).await?;
    let scopes = (sidecars.items.iter().map(|one| &one.applications))
        .chain(tokens.items.iter().map(|one| &one.applications));
    let ids = Vec::from_iter(scopes.flatten().flatten().copied());
    let names = applications::names(&control, actor, &ids).await?;
    render(Sidecars { viewer, sidecars, tokens, names })
}

async fn forget(
    State(control): State<Control>,
    viewer: Viewer,
    Path(id): Path<SidecarId>,
) -> Action {
    sidecars::forget(&control, &viewer.actor, id).await?;
    done("The sidecar is forgotten.")
}

#[derive(Deserialize)]
struct New {
    name: String,
    environments: Option<String>,
    applications: Option<String>,
}

async fn issue(State(control): State<Control>, viewer: Viewer, Form(new): Form<New>) -> Page {
    let [environments, applications] = [new.environments, new.applications]
        .map(|text| text.filter(|text| !text.trim().is_empty()))
        .map(|text| text.map(|text| names(&text).map(Into::into).collect()));
    let new = NewSidecarToken { name: new.name, environments, applications };
    let token = sidecar_tokens::issue(&control, &viewer.actor, new).await?.token;
    issued(&token, "Give it to the sidecar as REMIT_TOKEN.")
}

async fn revoke(State(control): State<Control>, viewer: Viewer, Path(id): Path<TokenId>) -> Action {
    sidecar_tokens::revoke(&control, &viewer.actor, id).await?;
    done("The token is revoked.")
}
