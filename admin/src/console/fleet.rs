//! Every application, with those that need attention first.

use askama::Template;
use axum::{extract::State, response::Response, routing::get};
use remit_control::{
    Control, Role,
    fleet::{self, Concern, Fleet, FleetFilter, Member},
};
use remit_policy::{
    governance::lifecycle::{Stage, Status},
    tier::Tier,
};
use strum::VariantArray;

use super::{After, Form, HOME, Page, Routes, Viewer, chart::Bars, render, show};
use crate::{problem::Problem, registry::csv_file};

pub fn routes() -> Routes {
    Routes::new().route(HOME, get(page)).route("/console/export", get(export))
}

#[derive(Template)]
#[template(path = "console/fleet.html")]
struct FleetPage {
    viewer: Viewer,
    filter: FleetFilter,
    fleet: Fleet,
}

/// A count that is also a filter.
struct Tile {
    label: String,
    count: i64,
    tone: &'static str,
    url: String,
    current: bool,
}

impl FleetPage {
    fn tiles(&self) -> Vec<Tile> {
        let tile = |concern: Option<Concern>, count| Tile {
            label: concern.map_or("Applications".into(), show::words),
            count,
            tone: match concern.filter(|_| count > 0) {
                Some(Concern::Held | Concern::Lapsed) => "bad",
                Some(Concern::Due) => "warn",
                Some(Concern::InReview) => "info",
                None => "",
            },
            url: self.viewer.url_with("concern", &show::plain(concern)),
            current: self.filter.concern == concern,
        };
        let concerned = Concern::VARIANTS.iter().zip(self.fleet.concerned);
        let concerned = concerned.map(|(&concern, count)| tile(Some(concern), count));
        [tile(None, self.fleet.total)].into_iter().chain(concerned).collect()
    }

    fn is_filtered(&self) -> bool {
        self.filter != FleetFilter::default()
    }

    fn traffic(&self, member: &Member) -> Bars {
        Bars::new(&member.calls, &member.refusals)
    }

    /// What the status and the certification leave unsaid.
    fn remarks(&self, Member { row, concerns, .. }: &Member) -> String {
        let suspended = row.standing.status == Status::Suspended;
        let concerns = concerns.iter().filter_map(|concern| match concern {
            Concern::Held if !suspended => Some("Held in one environment".into()),
            Concern::InReview => Some("A change is in review".into()),
            _ => None,
        });
        let warnings = row.standing.warnings.iter().map(|warning| show::words(warning.code));
        let mut remarks: Vec<String> = concerns.chain(warnings).collect();
        remarks.dedup();
        remarks.join(" · ")
    }
}

async fn page(
    State(control): State<Control>,
    viewer: Viewer,
    After(paging): After,
    Form(filter): Form<FleetFilter>,
) -> Page {
    let fleet = fleet::list(&control, &viewer.actor, &filter, &paging).await?;
    render(FleetPage { viewer, filter, fleet })
}

async fn export(
    State(control): State<Control>,
    viewer: Viewer,
    Form(filter): Form<FleetFilter>,
) -> Result<Response, Problem> {
    Ok(csv_file(fleet::export(&control, &viewer.actor, &filter).await?))
}
