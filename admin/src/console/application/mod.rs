//! One application. Each tab has a file, with the steps that can be taken from it.

mod assurance;
mod attestations;
mod deploy;
mod drift;
mod edit;
mod fields;
mod keys;
mod overview;
mod rail;
mod releases;
mod traffic;

use std::ops::Deref;

use axum::{extract::FromRequestParts, http::request::Parts};
use remit_control::{
    Role,
    applications::{self, ApplicationView},
    deployments::{DeploymentStatus, DeploymentView},
};
use remit_policy::governance::{certification::DueReason, lifecycle::Stage};
use serde::Deserialize;

use super::{Routes, Viewer};
use crate::{App, extract::Path, problem::Problem};

pub fn routes() -> Routes {
    let tabs = Routes::new()
        .merge(assurance::routes())
        .merge(attestations::routes())
        .merge(deploy::routes())
        .merge(drift::routes())
        .merge(edit::routes())
        .merge(keys::routes())
        .merge(overview::routes())
        .merge(releases::routes())
        .merge(traffic::routes());
    edit::registration().nest("/console/applications/{app}", tabs)
}

fn url(name: &str) -> String {
    format!("/console/applications/{name}")
}

/// The application that the path names.
struct Subject {
    view: ApplicationView,
    name: String,
    url: String,
    may: May,
}

/// Which buttons to show. The operations decide for themselves.
struct May {
    edit: bool,
    deploy: bool,
    /// Move it between stages, and withdraw its releases.
    operate: bool,
    /// Roll it back, ask for its recertification, or for an upstream's change to be accepted.
    maintain: bool,
    mark_due: bool,
    issue_keys: bool,
    revoke_keys: bool,
    attest: bool,
}

impl Deref for Subject {
    type Target = ApplicationView;

    fn deref(&self) -> &ApplicationView {
        &self.view
    }
}

impl Subject {
    /// The address of one of its tabs or steps.
    fn at(&self, rest: impl std::fmt::Display) -> String {
        format!("{}/{rest}", self.url)
    }

    fn live(&self) -> impl Iterator<Item = &DeploymentView> {
        self.with_status(&[DeploymentStatus::Active, DeploymentStatus::Suspended])
    }

    fn with_status(&self, any_of: &[DeploymentStatus]) -> impl Iterator<Item = &DeploymentView> {
        self.deployments.iter().flatten().filter(|one| any_of.contains(&one.deployment.status))
    }

    fn has_drifted(&self) -> bool {
        let drifted = &DueReason::ReleaseToolkitDrifted;
        self.live().any(|one| one.certificate.due_reasons.contains(drifted))
    }
}

/// The `{id}` in a path under the application's.
#[derive(Deserialize)]
struct Item<T> {
    id: T,
}

impl FromRequestParts<App> for Subject {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &App) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        struct Named {
            app: String,
        }
        let viewer = Viewer::from_request_parts(parts, state).await?;
        let Path(Named { app }) = Path::from_request_parts(parts, state).await?;
        let view = applications::get(&state.control, &viewer.actor, &app).await?;
        let (record, in_use) = (&view.body.record, view.stage != Stage::Retired);
        let operates = record.may_operate(&viewer.actor).is_ok();
        let may = May {
            edit: in_use && record.may_edit(&viewer.actor).is_ok(),
            deploy: in_use && viewer.may(Role::AUTHORS),
            operate: in_use && operates,
            maintain: in_use && viewer.may(Role::MAINTAINERS),
            mark_due: viewer.may(&[Role::Operator, Role::Governance]),
            issue_keys: in_use && operates && viewer.may(Role::AUTHORS),
            revoke_keys: operates || viewer.has(Role::Operator),
            attest: viewer.has(Role::Attester),
        };
        Ok(Self { name: view.body.name.clone(), url: url(&view.body.name), may, view })
    }
}
