//! `remit gate`: waits for a verdict, and shows what led to it.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use remit_control::gates::Gate;
use remit_policy::evaluation::GateStatus;
use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    Exit,
    client::{Client, Connection},
    output::{Output, cell, line},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_REPLY_CHARS: usize = 60;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Wait for the verdict. Exits with 3 unless the gate passes
    Wait {
        /// The gate's id, or its change request's
        id: Uuid,
        /// Write the result here as JUnit XML
        #[arg(long, env = "REMIT_JUNIT", value_name = "FILE")]
        junit: Option<PathBuf>,
    },
    /// Show both releases' replies side by side. --json has them whole
    Compare {
        /// The gate's id, or its change request's
        id: Uuid,
        /// Include the cases that the candidate passed
        #[arg(long)]
        all: bool,
    },
}

pub async fn run(Args { command, connection }: Args) -> Result<()> {
    let (client, output) = (connection.client_as("developer")?, connection.output);
    let (Command::Wait { id, .. } | Command::Compare { id, .. }) = command;
    let id = match client.find(&format!("/v1/change-requests/{id}")).await? {
        Some(request) => {
            request["gate"]["id"].as_str().context("this change request has no gate")?.into()
        }
        None => id.to_string(),
    };
    match command {
        Command::Wait { junit, .. } => wait(&client, output, &id, junit).await,
        Command::Compare { all, .. } => compare(&client, output, &id, all).await,
    }
}

/// The gate, once it has settled. The bar shows only on a terminal.
pub async fn settled(client: &Client, id: &str) -> Result<Gate> {
    let style = ProgressStyle::with_template("gate {bar:30} {pos}/{len} {elapsed}")?;
    let bar = ProgressBar::new(0).with_style(style);
    loop {
        let gate: Gate = client.get(&format!("/v1/gates/{id}")).await?;
        if gate.status != GateStatus::Pending {
            bar.finish_and_clear();
            return Ok(gate);
        }
        bar.set_length(gate.outcome.progress.total as u64);
        bar.set_position(gate.outcome.progress.done as u64);
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// With no gate the report is empty, since a CI job expects the file either way.
pub async fn write_junit(client: &Client, id: Option<&str>, file: &Path) -> Result<()> {
    let report = match id {
        Some(id) => {
            let request = client.request(Method::GET, &format!("/v1/gates/{id}/junit"));
            client.send(request).await?.text().await?
        }
        None => "<testsuites tests=\"0\"/>\n".into(),
    };
    fs::write(file, report).with_context(|| format!("cannot write {}", file.display()))
}

async fn wait(client: &Client, output: Output, id: &str, junit: Option<PathBuf>) -> Result<()> {
    let gate = settled(client, id).await?;
    if let Some(file) = junit {
        write_junit(client, Some(id), &file).await?;
    }
    if output.json {
        output.print(&gate, &[])?;
    } else {
        let scores = gate.outcome.runs.iter().flat_map(|run| {
            run.scores.iter().map(move |(dimension, score)| {
                let interval = run.intervals.get(dimension).map(|[from, to]| format!("{from} to {to}"));
                json!({"suite": run.suite, "side": run.side, "dimension": dimension, "score": score, "interval": interval})
            })
        });
        output.print(
            &scores.collect::<Vec<_>>(),
            &["suite", "side", "dimension", "score", "interval"],
        )?;
        for failure in &gate.outcome.failures {
            let (suite, message) = (cell(&json!(failure.suite)), cell(&json!(failure.message)));
            line(format!("{suite}: {message} ({})", failure.code))?;
        }
        line(format!("The gate's status is {}.", gate.status))?;
    }
    if gate.status == GateStatus::Passed { Ok(()) } else { Err(Exit::NO.into()) }
}

async fn compare(client: &Client, output: Output, id: &str, all: bool) -> Result<()> {
    let filter = if all { "" } else { "&passed=false" };
    let mut cases = client.all(&format!("/v1/gates/{id}/cases?limit=1000{filter}")).await?;
    if !output.json {
        for case in &mut cases {
            for side in ["baseline", "candidate"] {
                case[side] = summary(&case[side][0]).into();
            }
        }
    }
    output.print(&cases, &["suite", "id", "baseline", "candidate"])
}

/// A trial's outcome, and the end of its reply, which is where an answer usually is.
fn summary(trial: &Value) -> Option<String> {
    let passed = trial["checks"].as_array()?.iter().all(|check| check["passed"] == true);
    let reply = &trial["reply"];
    let text = match (trial["error"].as_str(), reply["tool_calls"][0]["name"].as_str()) {
        (Some(error), _) => return Some(format!("error: {error:.MAX_REPLY_CHARS$}")),
        (None, Some(function)) => &format!("calls {function}"),
        (None, None) => reply["text"].as_str()?.trim(),
    };
    let (outcome, cut) =
        (if passed { "pass" } else { "FAIL" }, text.char_indices().nth_back(MAX_REPLY_CHARS));
    Some(cut.map_or(format!("{outcome}: {text}"), |(at, _)| format!("{outcome}: …{}", &text[at..])))
}
