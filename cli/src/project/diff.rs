//! `remit diff`: the file against what is live. It changes nothing.

use anyhow::Result;
use remit_policy::{
    governance::{
        diff::{Change, Diff},
        record::Record,
        widening,
    },
    manifest::Manifest,
    tier::Tier,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Environment, application_path,
    deployed::{live, released},
    file::{Location, RemitFile},
};
use crate::{
    Exit,
    client::{Connection, Problem},
    output::{cell, line},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    environment: Environment,
    /// Exit with 3 if anything would change
    #[arg(long, env = "REMIT_EXIT_CODE")]
    exit_code: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<()> {
    let file = RemitFile::read(&args.location.file)?;
    let (client, path) = (args.connection.client_as("developer")?, application_path(&file.name));
    let stored = client
        .find(&path)
        .await?
        .unwrap_or(json!({"environments": Record::default().environments}));
    let environments = file.record.get("environments").unwrap_or(&stored["environments"]);
    let environment = args.environment.among(environments);
    let active = match live(&stored).find(|one| one["environment"] == environment) {
        Some(one) => {
            released(&client, &file.name, one["version"].as_str().unwrap_or_default()).await?
        }
        None => None,
    };

    let mut diff = widening::manifests(&active.unwrap_or_default(), &file.manifest);
    let edits = file.edits(&stored);
    // Admin can preview only its own draft. Its preview also shows tools that changed upstream.
    if edits.is_empty() {
        let new = json!({"version": file.version(), "environment": environment});
        match client.post::<Value>(&format!("{path}/deployments?dry_run=true"), new).await {
            Ok(mut preview) => diff = serde_json::from_value(preview["diff"].take())?,
            Err(error) if Problem::of(&error).is_some_and(|p| p.body["code"] == "conflict") => {}
            Err(error) => diff.notes.push(format!("Tool definitions were not compared: {error:#}")),
        }
    }
    let record = edits.iter().filter(|(field, _)| !Manifest::FIELDS.contains(&field.as_str()));
    let tier = |value: &Value| Tier::deserialize(value).ok();
    diff.extend(record.map(|(field, value)| {
        let lowers_tier = field == "tier" && tier(value) < tier(&stored[field]);
        Change::new(field, &stored[field], value, lowers_tier)
    }));
    diff.extend(file.upstream_changes(&client).await?.into_iter().flat_map(|(_, changes)| changes));

    if args.connection.output.json {
        args.connection.output.print(&diff, &[])?;
    } else {
        line(format_args!("{} in {environment}", file.name))?;
        print(&diff)?;
    }
    if args.exit_code && !diff.changes.is_empty() { Err(Exit::NO.into()) } else { Ok(()) }
}

/// Widenings come first.
pub fn print(diff: &Diff) -> Result<()> {
    let others = diff.changes.iter().filter(|change| !change.widening);
    for Change { field, before, after, widening } in diff.widenings().chain(others) {
        let what = match (before, after) {
            (Value::Null, after) => format!("+ {field}: {}", cell(after)),
            (before, Value::Null) => format!("- {field}: {}", cell(before)),
            (before, after) => format!("~ {field}: {} -> {}", cell(before), cell(after)),
        };
        line(format_args!(
            "  {} {}",
            if *widening { "widens" } else { "      " },
            cell(&what.into())
        ))?;
    }
    if diff.changes.is_empty() {
        line("  no changes")?;
    }
    diff.notes.iter().try_for_each(|note| line(format_args!("  note: {}", cell(&json!(note)))))
}
