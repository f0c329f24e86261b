//! `remit replay` and `remit learn`.

use anyhow::{Result, bail};
use remit_control::evidence::drafts::{self, NewReplay, Period};
use remit_policy::evidence::{learn::Learned, replay::Verdict};
use reqwest::Method;

use crate::{
    client::{Connection, segment},
    output::{cell, line},
};

#[derive(clap::Args)]
pub struct Replay {
    /// The application
    app: String,
    #[command(flatten)]
    new: NewReplay,
    #[command(flatten)]
    connection: Connection,
}

pub async fn replay(Replay { app, new, connection }: Replay) -> Result<()> {
    let path = format!("/v1/applications/{}/replays", segment(&app));
    let replay: drafts::Replay = connection.client_as("developer")?.post(&path, new).await?;
    let (output, report) = (connection.output, &replay.report);
    if output.json {
        output.print(&replay, &[])?;
    } else {
        let (matched, others): (Vec<_>, Vec<_>) =
            report.cases.iter().partition(|case| case.verdict == Verdict::Matched);
        let (sampled, recorded) = (report.cases.len(), report.recorded_runs);
        line(format!("Runs: {recorded} recorded, {sampled} sampled, {} matched.", matched.len()))?;
        if !others.is_empty() {
            line("")?;
            output.print(&others, &["run", "verdict", "reason"])?;
        }
        if !report.newly_passing.is_empty() {
            line("\nDenied then, and would pass now:")?;
            output.print(&report.newly_passing, &["resource", "calls"])?;
        }
    }
    match &report.reason {
        Some(reason) => bail!("the replay failed. {reason}"),
        None => Ok(()),
    }
}

#[derive(clap::Args)]
pub struct Learn {
    /// The application
    app: String,
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    connection: Connection,
}

/// Notes go to standard error, so that standard output is the manifest and nothing else.
pub async fn learn(Learn { app, period, connection }: Learn) -> Result<()> {
    let client = connection.client_as("developer")?;
    let request = client.request(Method::GET, &format!("/v1/applications/{}/learn", segment(&app)));
    let Learned { manifest, notes } = client.json(request.query(&period)).await?;
    for note in notes {
        eprintln!("note: {}", cell(&note.into()));
    }
    // Stated, so that saving this over a draft ends its observe mode.
    let mut fields = serde_json::to_value(&manifest)?;
    fields["mode"] = serde_json::to_value(manifest.mode)?;
    if connection.output.json {
        return connection.output.print(&fields, &[]);
    }
    line(serde_saphyr::to_string(&fields)?.trim_end())
}
