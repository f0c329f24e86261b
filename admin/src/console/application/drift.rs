//! What has changed under an application's releases, before and after.

use askama::Template;
use axum::{extract::State, routing::get};
use remit_control::{
    Control,
    drift::{self, Drift},
    input,
};
use serde_json::Value;

use super::Subject;
use crate::console::{
    Page, Routes, Viewer, render,
    show::{self, Markup},
};

pub fn routes() -> Routes {
    Routes::new().route("/drift", get(page))
}

#[derive(Template)]
#[template(path = "console/application/drift.html")]
struct DriftPage {
    viewer: Viewer,
    app: Subject,
    found: Vec<Drift>,
}

impl DriftPage {
    fn title(&self, drift: &Drift) -> String {
        drift.part.describe(&drift.upstream).replacen('t', "T", 1)
    }

    /// JSON that can be read in more than one way is shown as it was written.
    fn comparison(&self, drift: &Drift) -> Markup {
        let [before, after] = [&drift.before, &drift.after].map(|json| match json {
            Some(json) => input::parse(json.as_bytes())
                .or_else(|_| serde_json::from_str(json).map(Value::String))
                .unwrap_or_else(|_| json.as_str().into()),
            None => Value::Null,
        });
        show::diff(before, after)
    }

    fn observes(&self, environment: &str) -> bool {
        self.app
            .live()
            .any(|one| one.deployment.environment == environment && one.deployment.observes)
    }

    fn environments(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.found.iter().map(|one| one.environment.as_str()).collect();
        names.dedup();
        names
    }
}

async fn page(State(control): State<Control>, viewer: Viewer, app: Subject) -> Page {
    let found = drift::of(&control, &viewer.actor, &app.name).await?;
    render(DriftPage { viewer, app, found })
}
