//! `remit suite import`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use remit_control::gates::suites::SuiteInput;
use remit_policy::{
    evaluation::{Criterion, DEFAULT_DIMENSION, Endpoint, MAX_CRITERIA, Suite},
    manifest::Model,
};
use serde_json::{Value, json};

use super::{csv, evals, promptfoo, reading::Reading};
use crate::{
    client::{Connection, segment},
    output::{cell, line},
};

#[derive(clap::Args)]
#[group(id = "import")]
pub struct Args {
    /// The application's name or id
    app: String,
    /// The suite to create, or whose cases to replace
    name: String,
    /// The tests
    file: PathBuf,
    /// The file's format [default: by its extension]
    #[arg(long)]
    format: Option<Format>,
    /// The user's message, with a {{placeholder}} for each variable [default: the file's one prompt, or its one variable]
    #[arg(long, value_name = "TEMPLATE")]
    prompt: Option<String>,
    /// For OpenAI evals: how a reply must match `ideal`
    #[arg(long = "match", value_enum, default_value_t)]
    how: evals::Match,
    /// The score that each dimension needs [default: the suite's own criteria, or else 100]
    #[arg(long, value_name = "POINTS")]
    min_score: Option<f64>,
    /// What each dimension may lose against the active release
    #[arg(long, value_name = "POINTS")]
    max_drop: Option<f64>,
    /// Fail a candidate that breaks cases which the active release passes
    #[arg(long)]
    regression: bool,
    /// Run it again on each active release this often
    #[arg(long, value_name = "DAYS")]
    every_days: Option<u16>,
    /// Send cases to this upstream instead of the manifest's model
    #[arg(long, value_name = "UPSTREAM")]
    endpoint: Option<String>,
    /// The model that grades rubrics
    #[arg(long, value_name = "UPSTREAM/MODEL", value_parser = model)]
    judge: Option<Model>,
    /// For the reviewers, if this loosens the suite
    #[arg(long)]
    reason: Option<String>,
    /// Print the suite as JSON. This needs no server, and saves nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// promptfoo's, with commas, semicolons, tabs or bars
    Csv,
    /// promptfoo's
    Yaml,
    /// OpenAI evals samples
    Jsonl,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let reading = read(&args).with_context(|| args.file.display().to_string())?;
    reading.notes.iter().for_each(|note| eprintln!("{}: {note}", args.file.display()));
    if args.dry_run {
        return line(serde_json::to_string_pretty(&suite(&args, reading, Suite::default())?)?);
    }
    let client = connection.client_as("developer")?;
    let path = format!("/v1/applications/{}/suites/{}", segment(&args.app), segment(&args.name));
    let before = match client.find(&path).await? {
        Some(saved) => serde_json::from_value::<SuiteInput>(saved)?.suite,
        None => Suite::default(),
    };
    let suite = suite(&args, reading, before)?;
    let mut body = json!(suite);
    body["reason"] = json!(args.reason);
    let saved: Value = client.put(&path, body).await?;
    if connection.output.json {
        connection.output.print(&saved, &[])
    } else if saved.get("cases").is_some() {
        line(format!("Saved the suite {}, with {} cases.", args.name, suite.cases.len()))
    } else {
        line(format!(
            "This loosens the suite, so it waits for change request {}.",
            cell(&saved["id"])
        ))
    }
}

fn read(args: &Args) -> Result<Reading> {
    let format = args.format.map_or_else(|| format_of(&args.file), Ok)?;
    let bytes = std::fs::read(&args.file)?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if let Some(at) = text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
        let line = text[..at].matches('\n').count() + 1;
        bail!("line {line} is not UTF-8 text. Save the file as UTF-8");
    }
    ensure!(!text.trim().is_empty(), "the file is empty");
    match format {
        Format::Csv => csv::read(&text, args.prompt.as_deref()),
        Format::Yaml => promptfoo::read(&text, args.prompt.as_deref()),
        Format::Jsonl => evals::read(&text, args.how),
    }
}

fn format_of(file: &Path) -> Result<Format> {
    match file.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("csv" | "tsv") => Ok(Format::Csv),
        Some("yaml" | "yml") => Ok(Format::Yaml),
        Some("jsonl" | "ndjson") => Ok(Format::Jsonl),
        _ => bail!("its name does not end in .csv, .yaml or .jsonl; pass --format"),
    }
}

/// The file's cases, with the settings from the flags, or else from the suite that they replace.
fn suite(args: &Args, reading: Reading, before: Suite) -> Result<Suite> {
    let endpoint = args.endpoint.clone().map(|upstream| Endpoint { upstream, name: None });
    let mut suite = Suite {
        cases: reading.cases,
        criteria: before.criteria,
        regression: args.regression || before.regression,
        every_days: args.every_days.or(before.every_days),
        endpoint: endpoint.or(before.endpoint),
        judge: args.judge.clone().or(before.judge),
        ..Suite::default()
    };
    if suite.judge.is_none() && suite.judged().next().is_some() {
        eprintln!("Rubrics need a model, so this suite fails every gate until --judge names one.");
    }
    let mut dimensions: Vec<_> = suite.dimensions().into_iter().map(str::to_owned).collect();
    if dimensions.is_empty() {
        eprintln!("No case has an assertion, so this suite fails every gate until one does.");
        dimensions.push(DEFAULT_DIMENSION.into());
    }
    ensure!(
        dimensions.len() <= MAX_CRITERIA,
        "a suite scores at most {MAX_CRITERIA} dimensions, and these tests have {}. Split the file, or merge its metrics",
        dimensions.len()
    );
    suite.criteria.retain(|criterion| dimensions.contains(&criterion.dimension));
    for dimension in dimensions {
        let at = suite.criteria.iter().position(|criterion| criterion.dimension == dimension);
        let kept = at.map(|at| suite.criteria.remove(at));
        let (min_score, max_drop) = kept.map_or((None, None), |one| (one.min_score, one.max_drop));
        let (mut min_score, max_drop) = (args.min_score.or(min_score), args.max_drop.or(max_drop));
        if min_score.or(max_drop).is_none() {
            eprintln!(
                "No criteria were given, so {dimension} gets min_score: 100. --min-score sets another."
            );
            min_score = Some(100.0);
        }
        suite.criteria.push(Criterion { dimension, min_score, max_drop });
    }
    suite.validate().map_err(anyhow::Error::msg)?;
    Ok(suite)
}

fn model(text: &str) -> Result<Model, &'static str> {
    let (upstream, name) = text.split_once('/').ok_or("expected UPSTREAM/MODEL")?;
    Ok(Model { upstream: upstream.into(), name: name.into() })
}
