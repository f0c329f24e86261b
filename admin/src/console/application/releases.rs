//! An application's releases, and the ways back from a bad one.

use askama::Template;
use axum::{
    extract::State,
    routing::{get, post},
};
use remit_control::{
    Control, Role,
    deployments::{self, DeploymentStatus, DeploymentView, InEnvironment},
    releases::{self, Release, ReleaseView},
};
use remit_policy::tier::Tier;

use super::{Item, Subject};
use crate::{
    console::{Action, After, Form, Page, Routes, Viewer, done, render, show},
    extract::Path,
};

pub fn routes() -> Routes {
    Routes::new()
        .route("/releases", get(list))
        .route("/releases/{id}", get(one))
        .route("/releases/{id}/rollback", post(roll_back))
        .route("/releases/{id}/withdraw", post(withdraw))
}

#[derive(Template)]
#[template(path = "console/application/releases.html")]
struct Releases {
    viewer: Viewer,
    app: Subject,
    page: remit_control::Page<Release>,
}

impl Subject {
    fn deployments_of(&self, release: &Release) -> Vec<&DeploymentView> {
        let all = self.deployments.iter().flatten();
        all.filter(|one| one.deployment.release_id == release.id).collect()
    }

    /// The environments in which the viewer could make a release active again.
    fn rollbacks<'a>(
        &self,
        viewer: &Viewer,
        deployments: impl IntoIterator<Item = &'a DeploymentView>,
    ) -> Vec<&'a str> {
        let replaces = |old: &&deployments::Deployment| {
            let other = |live: &DeploymentView| {
                live.deployment.environment == old.environment
                    && live.deployment.release_id != old.release_id
            };
            let may = old.tier == Tier::Low && self.may.maintain || viewer.has(Role::Governance);
            may && old.status == DeploymentStatus::Retired && self.live().any(other)
        };
        let old = deployments.into_iter().map(|one| &one.deployment).filter(replaces);
        let mut environments: Vec<_> = old.map(|old| old.environment.as_str()).collect();
        environments.sort_unstable();
        environments.dedup();
        environments
    }
}

async fn list(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    After(paging): After,
) -> Page {
    let page = releases::list(&control, &viewer.actor, &app.name, &paging).await?;
    render(Releases { viewer, app, page })
}

#[derive(Template)]
#[template(path = "console/application/release.html")]
struct ReleasePage {
    viewer: Viewer,
    app: Subject,
    view: ReleaseView,
}

async fn one(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    Path(Item { id }): Path<Item<String>>,
) -> Page {
    let view = releases::get(&control, &viewer.actor, &app.name, &id).await?;
    render(ReleasePage { viewer, app, view })
}

async fn roll_back(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    Path(Item { id }): Path<Item<String>>,
    Form(body): Form<InEnvironment>,
) -> Action {
    // Refusals and the audit log then name the version, as people know it.
    let version = releases::get(&control, &viewer.actor, &app.name, &id).await?.release.version;
    deployments::roll_back(&control, &viewer.actor, &app.name, &version, body).await?;
    done(format!("Release {version} is active again."))
}

async fn withdraw(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    Path(Item { id }): Path<Item<String>>,
    Form(body): Form<InEnvironment>,
) -> Action {
    let view = releases::withdraw(&control, &viewer.actor, &app.name, &id, body).await?;
    done(format!("Release {} is withdrawn.", view.release.version))
}
