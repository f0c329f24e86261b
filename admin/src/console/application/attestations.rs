//! Reviews and documents from outside Remit.

use askama::Template;
use axum::{
    extract::State,
    routing::{get, post},
};
use remit_control::{
    Control, Role,
    attestations::{self, AttestationFilter, NewAttestation},
    input::Reason,
};
use remit_policy::governance::{
    AttestationId,
    attestation::{Attestation, AttestationKind, SubjectType},
};
use serde::Deserialize;

use super::{Item, Subject};
use crate::{
    console::{Action, After, Form, Page, Routes, Viewer, done, done_at, render, show},
    extract::Path,
};

pub fn routes() -> Routes {
    Routes::new()
        .route("/attestations", get(list).post(record))
        .route("/attestations/new", get(form))
        .route("/attestations/{id}/revoke", post(revoke))
}

#[derive(Template)]
#[template(path = "console/application/attestations.html")]
struct Attestations {
    viewer: Viewer,
    app: Subject,
    page: remit_control::Page<Attestation>,
}

impl Attestations {
    fn state(&self, attestation: &Attestation) -> &'static str {
        attestation.status(self.viewer.now)
    }
}

async fn list(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    After(paging): After,
) -> Page {
    let filter = AttestationFilter { application: Some(app.name.clone()), ..Default::default() };
    let page = attestations::list(&control, &viewer.actor, &filter, &paging).await?;
    render(Attestations { viewer, app, page })
}

#[derive(Template)]
#[template(path = "console/application/attest.html")]
struct Attest {
    viewer: Viewer,
    app: Subject,
    kind: Option<AttestationKind>,
}

#[derive(Deserialize)]
struct Wanted {
    kind: Option<AttestationKind>,
}

async fn form(viewer: Viewer, app: Subject, Form(Wanted { kind }): Form<Wanted>) -> Page {
    viewer.actor.require(&[Role::Attester])?;
    render(Attest { viewer, app, kind })
}

async fn record(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    Form(mut new): Form<NewAttestation>,
) -> Action {
    if new.subject_id != app.name {
        new.subject_type = SubjectType::Release;
    }
    attestations::record(&control, &viewer.actor, new).await?;
    done_at(app.at("attestations"), "The attestation is recorded.")
}

async fn revoke(
    State(control): State<Control>,
    viewer: Viewer,
    Path(Item { id }): Path<Item<AttestationId>>,
    Form(reason): Form<Reason>,
) -> Action {
    attestations::revoke(&control, &viewer.actor, id, reason).await?;
    done("The attestation is revoked.")
}
