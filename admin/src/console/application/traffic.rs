//! What an application has called: in charts, by run, and call by call.

use std::cmp::Reverse;

use askama::Template;
use axum::{extract::State, routing::get};
use jiff::{SignedDuration, Timestamp};
use remit_control::{
    Control, Result,
    ledger::{
        calls::{self, Call},
        runs::{self, Run},
        summary::{self, Counts},
    },
};
use remit_policy::evidence::runs::EndState;
use serde::Deserialize;

use super::Subject;
use crate::console::{After, Form, Page, Routes, Viewer, chart::Bars, render, show};

const PERIODS: [i64; 3] = [7, 30, 90];
const DAY: i64 = 86_400;

pub fn routes() -> Routes {
    Routes::new().route("/runs", get(runs)).route("/calls", get(calls))
}

#[derive(Deserialize)]
pub struct Period {
    days: Option<i64>,
}

pub struct Traffic {
    /// Each length in days, and whether it is the one shown.
    pub periods: [(i64, bool); 3],
    pub first_day: String,
    pub charts: [Chart; 3],
    /// Codes and counts, the most frequent first.
    pub refusals: Vec<(String, i64)>,
}

pub struct Chart {
    pub title: &'static str,
    pub remark: String,
    pub bars: Bars,
    /// What each bar says when pointed at.
    pub labels: Vec<String>,
}

impl Traffic {
    pub fn is_empty(&self) -> bool {
        self.charts[0].bars.total == 0
    }

    pub async fn of(
        control: &Control,
        viewer: &Viewer,
        app: &Subject,
        period: Period,
    ) -> Result<Self> {
        let length = period.days.filter(|days| PERIODS.contains(days)).unwrap_or(PERIODS[1]);
        let first = viewer.now.as_second() / DAY + 1 - length;
        let days: Vec<_> = (first..first + length)
            .map(|day| Timestamp::UNIX_EPOCH + SignedDuration::from_secs(day * DAY))
            .collect();
        let (application, since) = (Some(app.name.clone()), Some(days[0]));
        let filter = summary::Filter { application, since, ..Default::default() };
        let summary = summary::get(control, &viewer.actor, &filter).await?;

        let name = |day: &Timestamp| day.strftime("%-d %b").to_string();
        let series = |count: fn(&Counts) -> i64| -> Vec<i64> {
            let on = |day: &Timestamp| summary.days.get(&day.strftime("%F").to_string());
            days.iter().map(|day| on(day).map_or(0, count)).collect()
        };
        let chart = |title, remark, whole: Vec<i64>, part: Vec<i64>| {
            let label = |(day, count)| format!("{}: {}", name(day), show::number(count));
            let labels = days.iter().zip(&whole).map(label).collect();
            Chart { title, remark, labels, bars: Bars::new(&whole, &part) }
        };
        let Counts { calls, denied, output_tokens, .. } = summary.counts;
        let charts = [
            chart(
                "Calls",
                format!("{} a day", show::compact(calls / length)),
                series(|day| day.calls),
                Vec::new(),
            ),
            chart(
                "Refusals",
                format!("{:.1}% of calls", 100.0 * denied as f64 / calls.max(1) as f64),
                series(|day| day.denied),
                Vec::new(),
            ),
            chart(
                "Tokens",
                format!("{} output", show::compact(output_tokens)),
                series(|day| day.input_tokens + day.output_tokens),
                series(|day| day.output_tokens),
            ),
        ];
        let mut refusals = Vec::from_iter(summary.refusals);
        refusals.sort_by_key(|(_, count)| Reverse(*count));
        let periods = PERIODS.map(|days| (days, days == length));
        Ok(Self { periods, first_day: name(&days[0]), charts, refusals })
    }
}

#[derive(Template)]
#[template(path = "console/application/runs.html")]
struct Runs {
    viewer: Viewer,
    app: Subject,
    end_state: Option<EndState>,
    page: remit_control::Page<Run>,
}

#[derive(Deserialize)]
struct WhichRuns {
    end_state: Option<EndState>,
}

async fn runs(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    After(paging): After,
    Form(WhichRuns { end_state }): Form<WhichRuns>,
) -> Page {
    let filter =
        runs::Filter { application: Some(app.name.clone()), end_state, ..Default::default() };
    let page = runs::list(&control, &viewer.actor, &filter, &paging).await?;
    render(Runs { viewer, app, end_state, page })
}

#[derive(Template)]
#[template(path = "console/application/calls.html")]
struct Calls {
    viewer: Viewer,
    app: Subject,
    filter: calls::Filter,
    page: remit_control::Page<Call>,
}

#[derive(Deserialize)]
struct WhichCalls {
    run: Option<String>,
    verdict: Option<calls::Verdict>,
    code: Option<remit_policy::refusal::Code>,
}

async fn calls(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    After(paging): After,
    Form(WhichCalls { run, verdict, code }): Form<WhichCalls>,
) -> Page {
    let application = Some(app.name.clone());
    let filter = calls::Filter { application, run, verdict, code, ..Default::default() };
    let page = calls::list(&control, &viewer.actor, &filter, &paging).await?;
    render(Calls { viewer, app, filter, page })
}
