//! `remit gate`

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use remit_control::{Page, gates::Gate};
use remit_policy::evaluation::GateStatus;
use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    client::{Client, Connection, Problem},
    output::{Output, cell, line},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_REPLY_CHARS: usize = 60;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Wait for the verdict. Fails unless the gate passes
    Wait {
        /// The gate's id, or its change request's
        id: Uuid,
        /// Write the result here as JUnit XML
        #[arg(long, value_name = "FILE")]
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

pub async fn run(command: Command, connection: &Connection) -> Result<()> {
    let (client, output) = (connection.client_as("developer")?, connection.output);
    match command {
        Command::Wait { id, junit } => {
            wait(&client, output, &path(&client, id).await?, junit).await
        }
        Command::Compare { id, all } => {
            compare(&client, output, &path(&client, id).await?, all).await
        }
    }
}

async fn path(client: &Client, id: Uuid) -> Result<String> {
    let gate = match client.get::<Value>(&format!("/v1/change-requests/{id}")).await {
        Ok(request) => {
            request["gate"]["id"].as_str().context("this change request has no gate")?.into()
        }
        Err(error) if error.downcast_ref::<Problem>().is_some_and(|one| one.status == 404) => {
            id.to_string()
        }
        Err(error) => return Err(error),
    };
    Ok(format!("/v1/gates/{gate}"))
}

async fn wait(client: &Client, output: Output, path: &str, junit: Option<PathBuf>) -> Result<()> {
    let gate = loop {
        let gate: Gate = client.get(path).await?;
        if gate.status != GateStatus::Pending {
            break gate;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    };
    if let Some(file) = junit {
        let xml = client.send(client.request(Method::GET, &format!("{path}/junit"))).await?;
        std::fs::write(&file, xml.bytes().await?).with_context(|| file.display().to_string())?;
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
    }
    ensure!(gate.status == GateStatus::Passed, "the gate's status is {}", gate.status);
    Ok(())
}

async fn compare(client: &Client, output: Output, path: &str, all: bool) -> Result<()> {
    let (mut cases, mut after) = (Vec::new(), None);
    loop {
        let request = client.request(Method::GET, &format!("{path}/cases?limit=1000"));
        let request =
            request.query(&[("passed", (!all).then(|| "false".into())), ("after", after)]);
        let page: Page<Value> = client.json(request).await?;
        cases.extend(page.items);
        after = page.next;
        if after.is_none() {
            break;
        }
    }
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
