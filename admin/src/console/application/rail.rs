//! The lifecycle as a rail: the stages, the gates ahead, and the fix for each unmet requirement.

use jiff::Timestamp;
use remit_control::{
    Control, Paging, Result,
    changes::{self, ChangeFilter, State},
    deployments::DeploymentStatus,
    lifecycle::{self, Lifecycle},
};
use remit_policy::governance::{
    ChangeRequestId, attestation::AttestationKind, denial::Requirement, lifecycle::Stage,
};
use strum::VariantArray;

use super::Subject;
use crate::console::{Viewer, show};

pub struct Rail {
    pub lifecycle: Lifecycle,
    pub stations: Vec<Station>,
    pub gates: Vec<Gate>,
}

pub struct Station {
    pub stage: Stage,
    pub passed: bool,
    pub current: bool,
    pub reached_at: Option<Timestamp>,
}

pub struct Gate {
    pub title: String,
    pub items: Vec<Item>,
    /// The change request that it belongs to.
    pub request: Option<ChangeRequestId>,
    /// The stage that the viewer can move the application to, right now.
    pub opens: Option<Stage>,
    /// Nobody is waiting on it, so what is unmet is no alarm.
    pub distant: bool,
}

pub struct Item {
    pub requirement: Requirement,
    pub fix: Fix,
}

pub enum Fix {
    None,
    /// A label and an address.
    Link(&'static str, String),
    /// One field of the record, set on the spot: its name and its label.
    Text(&'static str, &'static str),
    Liveness,
    /// The label of a button that opens the form for changing stage.
    Move(&'static str),
    /// Who can fix it, since the viewer cannot.
    Ask(&'static str),
}

impl Rail {
    pub async fn of(control: &Control, viewer: &Viewer, app: &Subject) -> Result<Self> {
        let (actor, stage) = (&viewer.actor, app.stage);
        let lifecycle = lifecycle::get(control, actor, &app.name).await?;
        let application = Some(app.name.clone());
        let open = ChangeFilter { application, state: Some(State::Pending), ..Default::default() };
        let open = changes::list(control, actor, &open, &Paging::default()).await?.items;
        let in_review = app.with_status(&[DeploymentStatus::Pending]).next();
        let in_review = in_review.map(|one| one.deployment.approval_id);
        let items = |list: &[Requirement], request: Option<ChangeRequestId>| {
            let item = |one: &Requirement| Item {
                fix: fix(one, app, request.or(in_review)),
                requirement: one.clone(),
            };
            list.iter().map(item).collect()
        };

        let mut gates = Vec::new();
        for step in lifecycle.reachable.iter().filter(|step| step.to >= stage) {
            let onward = step.to > stage;
            gates.push(Gate {
                title: match step.to {
                    _ if !onward => "While it is active".into(),
                    to => format!("To become {to}"),
                },
                items: items(&step.requirements.0, None),
                request: None,
                opens: (onward && step.satisfied && app.may.operate).then_some(step.to),
                distant: step.to > Stage::Active,
            });
        }
        // Of a request, only what is unmet and new: its own page has the rest.
        let shown: Vec<_> =
            gates.iter().flat_map(|gate| &gate.items).map(|it| it.requirement.id.clone()).collect();
        for request in open {
            let mut list = changes::get(control, actor, request.id).await?.checklist.0;
            list.retain(|one| !one.satisfied && !shown.contains(&one.id));
            let title = match (request.version, request.environment) {
                (Some(version), Some(place)) => format!("To run release {version} in {place}"),
                _ => format!("{} in review", show::words(request.kind)),
            };
            let (items, request) = (items(&list, Some(request.id)), Some(request.id));
            gates.push(Gate { title, items, request, opens: None, distant: false });
        }
        gates.retain(|gate| !gate.items.is_empty());
        gates.sort_by_key(|gate| gate.distant);

        let station = |&at: &Stage| {
            let arrival = lifecycle.transitions.iter().rfind(|one| one.to == at && one.from != at);
            let first = (at == Stage::Proposed).then_some(app.created_at);
            let reached_at = arrival.map(|one| one.at).or(first).filter(|_| at <= stage);
            Station { stage: at, passed: at < stage, current: at == stage, reached_at }
        };
        Ok(Self { stations: Stage::VARIANTS.iter().map(station).collect(), gates, lifecycle })
    }
}

fn fix(unmet: &Requirement, app: &Subject, in_review: Option<ChangeRequestId>) -> Fix {
    let (may, owner) = (&app.may, "an owner");
    let review = |id| Fix::Link("Open the review", format!("/console/changes/{id}"));
    let (allowed, who, fix) = match (unmet.id.as_str(), in_review) {
        _ if unmet.satisfied => return Fix::None,
        (
            "approver" | "approvals" | "gate" | "current" | "no_unapproved_widening",
            Some(request),
        ) => return review(request),
        ("contract" | "approver" | "no_unapproved_widening", _) => {
            (may.deploy, "a developer", Fix::Link("Deploy the draft", app.at("deploy")))
        }
        ("owner", _) => (may.edit, "a developer", Fix::Text("business_owner", "Business owner")),
        ("intended_use", _) => (may.edit, owner, Fix::Text("intended_use", "Intended use")),
        ("liveness", _) => (may.edit, owner, Fix::Liveness),
        ("successor", _) => (may.operate, owner, Fix::Move("Deprecate")),
        ("human_approver", _) => (may.operate, owner, Fix::Move("Name an approver")),
        ("quiet_period", _) => return Fix::Link("See who calls", app.at("calls")),
        (kind, _) if show::choices::<AttestationKind>().iter().any(|one| one == kind) => {
            let url = app.at(format_args!("attestations/new?kind={kind}"));
            (may.attest, "an attester", Fix::Link("Attach it", url))
        }
        _ => return Fix::None,
    };
    if allowed { fix } else { Fix::Ask(who) }
}
