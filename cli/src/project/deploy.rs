//! `remit deploy`: makes admin's draft match the file, submits it, and follows the review.
//! Running it again picks up where it left off.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    Environment, application_path,
    deployed::released,
    diff,
    file::{Location, RemitFile, upstream_path},
    list,
};
use crate::{
    Exit,
    client::{Client, Connection, Problem, unmet},
    gate, in_commands,
    output::{cell, line},
};

#[derive(clap::Args)]
#[command(
    after_help = "With --wait, the exit code is 0 when the release is live, 3 when its gate \
    failed or it was turned down, and 4 when it awaits approval."
)]
pub struct Args {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    environment: Environment,
    /// What to call the release [default: a hash of the manifest]
    #[arg(long, env = "REMIT_RELEASE_VERSION")]
    version: Option<String>,
    /// What the reviewer should know
    #[arg(long, short = 'm', env = "REMIT_REASON", default_value = "Deployed from remit.yaml")]
    reason: String,
    /// Wait for the gate, and exit with the outcome
    #[arg(long, env = "REMIT_WAIT")]
    wait: bool,
    /// The most seconds to wait
    #[arg(long, env = "REMIT_TIMEOUT", default_value_t = 3600)]
    timeout: u64,
    /// Write the gate's cases here, as JUnit XML
    #[arg(long, env = "REMIT_JUNIT", value_name = "FILE", requires = "wait")]
    junit: Option<PathBuf>,
    /// Withdraw the change request that is open for another release in this environment
    #[arg(long, env = "REMIT_REPLACE")]
    replace: bool,
    /// Change an upstream even though that stops the deployments that pinned it
    #[arg(long, env = "REMIT_ACCEPT_DRIFT")]
    accept_drift: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<()> {
    let file = RemitFile::read(&args.location.file)?;
    let (client, path) = (args.connection.client_as("developer")?, application_path(&file.name));
    let version = args.version.clone().unwrap_or_else(|| file.version());
    ensure!(
        released(&client, &file.name, &version).await?.is_none_or(|frozen| frozen == file.manifest),
        "release {version} exists with another manifest, and cannot change; give a new --version"
    );
    save_upstreams(&args, &file).await?;
    let application = save_application(&client, &file, &args.reason).await?;
    let environment = args.environment.among(&application["environments"]);
    if args.replace {
        withdraw_others(&client, &application, &environment, &version).await?;
    }

    let new = json!({"version": version, "environment": environment, "reason": args.reason, "auto_activate": true});
    let (id, is_new) = match client.post::<Value>(&format!("{path}/deployments"), new).await {
        Ok(deployment) => (cell(&deployment["approval_id"]), true),
        Err(error) => match Problem::of(&error).map(|problem| &problem.body) {
            Some(repeat) if repeat["deployment_id"].is_string() => {
                (cell(&repeat["approval_id"]), false)
            }
            Some(other) if other["code"] == "change_request_open" => {
                return Err(
                    error.context("another release is under review, which --replace withdraws")
                );
            }
            _ => return Err(error),
        },
    };
    let request_path = format!("/v1/change-requests/{id}");
    let mut request: Value = client.get(&request_path).await?;
    let json = args.connection.output.json;
    if !json {
        line(format_args!("{} {version} to {environment}", file.name))?;
        if is_new {
            diff::print(&serde_json::from_value(request["diff"].clone())?)?;
        }
    }
    let gate = request["gate"]["id"].as_str().map(String::from);
    if let Some(gate) = gate.as_ref().filter(|_| args.wait) {
        let settled = timeout(Duration::from_secs(args.timeout), gate::settled(&client, gate));
        settled.await.context("the gate is still running; is a worker up?")??;
        request = client.get(&request_path).await?;
    }
    if let Some(file) = &args.junit {
        gate::write_junit(&client, gate.as_deref(), file).await?;
    }
    if request["state"] == "approved" {
        let activate = format!("{path}/deployments/{}/activate", cell(&request["deployment_id"]));
        client.post::<Value>(&activate, json!({})).await?;
        request = client.get(&request_path).await?;
    }

    let (exit, report) = outcome(&request);
    if json {
        args.connection.output.print(&request, &[])?
    } else {
        line(in_commands(&report))?
    }
    exit.filter(|_| args.wait).map_or(Ok(()), |exit| Err(exit.into()))
}

async fn save_upstreams(args: &Args, file: &RemitFile) -> Result<()> {
    let client = args.connection.client_as("admin")?;
    for (name, _) in file.upstream_changes(&client).await? {
        let mut body = file.upstreams[name].clone();
        body["accept_drift"] = args.accept_drift.into();
        body["reason"] = args.reason.as_str().into();
        let saved = client.put(&upstream_path(name), body).await;
        note_review(&saved.with_context(|| format!("cannot set the upstream {name}"))?);
    }
    Ok(())
}

async fn save_application(client: &Client, file: &RemitFile, reason: &str) -> Result<Value> {
    let path = application_path(&file.name);
    let Some(stored) = client.find(&path).await? else {
        let mut fields = file.edits(&Value::Null);
        fields.insert("name".into(), file.name.as_str().into());
        return client.post("/v1/applications", fields).await;
    };
    let mut edits = file.edits(&stored);
    if edits.is_empty() {
        return Ok(stored);
    }
    edits.insert("reason".into(), reason.into());
    let saved = client.json(client.request(Method::PATCH, &path).json(&edits)).await?;
    note_review(&saved);
    Ok(saved)
}

fn note_review(saved: &Value) {
    if let Some(id) = saved["approval_id"].as_str() {
        eprintln!(
            "note: a change to {} loosens control, and waits in change request {id}",
            cell(&saved["name"])
        );
    }
}

async fn withdraw_others(
    client: &Client,
    application: &Value,
    environment: &str,
    version: &str,
) -> Result<()> {
    for other in list(&application["deployments"]) {
        let is_open = matches!(other["status"].as_str(), Some("pending" | "approved"));
        if is_open && other["environment"] == environment && other["version"] != version {
            let withdraw = format!("/v1/change-requests/{}/withdraw", cell(&other["approval_id"]));
            client
                .post::<Value>(&withdraw, json!({"reason": format!("Replaced by {version}")}))
                .await?;
        }
    }
    Ok(())
}

/// How to exit unless all is well, and what to tell a person.
fn outcome(request: &Value) -> (Option<Exit>, String) {
    let (id, gate) = (cell(&request["id"]), &request["gate"]);
    match (request["state"].as_str(), gate["status"].as_str()) {
        (Some("published"), _) => (None, "It is the active release.".into()),
        (Some("pending"), Some("pending")) => {
            (None, "Its gate is running; --wait follows it.".into())
        }
        (Some("pending"), Some("failed")) if request["gate_override"].is_null() => {
            let failure =
                |one: &Value| format!("\n  - {} ({})", cell(&one["message"]), cell(&one["code"]));
            let failures: String = list(&gate["failures"]).iter().map(failure).collect();
            (Some(Exit::NO), format!("Its gate failed:{failures}\nSee: remit gate compare {id}"))
        }
        (Some("pending"), _) => (
            Some(Exit::AWAITING_APPROVAL),
            format!(
                "It awaits approval:{}\nA reviewer can run: remit approve {id}",
                unmet(request)
            ),
        ),
        _ => (
            Some(Exit::NO),
            format!("It was {}: {}", cell(&request["state"]), cell(&request["closed"]["reason"])),
        ),
    }
}
