//! A developer's commands, which work from the `remit.yaml` beside an agent.

mod deploy;
mod diff;
mod doctor;
mod file;
mod init;
mod launch;
mod schema;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use remit_policy::manifest::Manifest;
use reqwest::Method;
use serde_json::{Value, json};
use url::Url;

use crate::{
    client::{Client, Connection, segment},
    output::cell,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a remit.yaml for the agent in this folder
    Init(init::Args),
    /// Show what deploying remit.yaml would change
    Diff(diff::Args),
    /// Submit remit.yaml as a release, which goes live once it is approved
    Deploy(deploy::Args),
    /// Run an agent with a short-lived key, and its SDKs pointed at the sidecar
    Run(launch::Args),
    /// Look for missing secrets, unreachable or unused upstreams, and stale sidecars
    Doctor(doctor::Args),
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Init(args) => init::run(args).await,
        Command::Diff(args) => diff::run(args).await,
        Command::Deploy(args) => deploy::run(args).await,
        Command::Run(args) => launch::run(args).await,
        Command::Doctor(args) => doctor::run(args).await,
    }
}

#[derive(clap::Args)]
struct Sidecar {
    /// A sidecar's address [default: that of `remit dev`]
    #[arg(long, env = "REMIT_PROXY_URL", value_name = "URL")]
    proxy_url: Option<Url>,
}

impl Sidecar {
    fn url(&self, connection: &Connection) -> Result<String> {
        let given = self.proxy_url.as_ref().map(|url| url.as_str().trim_end_matches('/').into());
        given
            .or_else(|| Some(connection.dev()?.proxy_url))
            .context("pass --proxy-url, or set REMIT_PROXY_URL, to say where the sidecar is")
    }
}

#[derive(clap::Args)]
struct Environment {
    /// The environment [default: the application's first]
    #[arg(long, short, alias = "env", env = "REMIT_ENVIRONMENT")]
    environment: Option<String>,
}

impl Environment {
    fn among(&self, environments: &Value) -> String {
        self.environment.clone().unwrap_or_else(|| cell(&environments[0]))
    }
}

fn application_path(name: &str) -> String {
    format!("/v1/applications/{}", segment(name))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// An application's deployments that are in force, under a hold or not.
fn live(application: &Value) -> impl Iterator<Item = &Value> {
    let in_force = |one: &&Value| matches!(one["status"].as_str(), Some("active" | "suspended"));
    list(&application["deployments"]).iter().filter(in_force)
}

async fn released(client: &Client, name: &str, version: &str) -> Result<Option<Manifest>> {
    let path = format!("{}/releases/{}", application_path(name), segment(version));
    let release = client.find(&path).await?;
    Ok(release.map(|mut release| serde_json::from_value(release["manifest"].take())).transpose()?)
}

/// The upstreams that a deployment reaches, with their settings in its environment.
async fn upstreams(client: &Client, deployment: &Value) -> Result<Vec<(String, Value)>> {
    let mut reached = Vec::new();
    for name in deployment["pins"].as_object().into_iter().flat_map(|pins| pins.keys()) {
        let Some(upstream) = client.find(&format!("/v1/upstreams/{name}")).await? else { continue };
        let own = upstream["environments"].get(cell(&deployment["environment"]));
        reached.push((name.clone(), own.unwrap_or(&upstream).clone()));
    }
    Ok(reached)
}

/// The base URL for an upstream's usual SDK. OpenAI's expects `/v1` to be part of it.
fn base_url(sidecar: &str, name: &str, settings: &Value) -> String {
    let url = settings["url"].as_str().and_then(|url| Url::parse(url).ok());
    let is_bare = url.is_some_and(|url| url.path() == "/");
    format!(
        "{sidecar}/{name}{}",
        if settings["protocol"] == "openai" && is_bare { "/v1" } else { "" }
    )
}

/// Runs `work` with a key that is revoked afterwards, and that expires even if we are killed.
async fn with_key<T>(
    client: &Client,
    deployment: &Value,
    (name, life): (&str, SignedDuration),
    work: impl AsyncFnOnce(&str) -> Result<T>,
) -> Result<T> {
    let keys = format!("{}/keys", application_path(&cell(&deployment["application_id"])));
    let expires_at = Timestamp::now().checked_add(life)?;
    let new =
        json!({"name": name, "environment": deployment["environment"], "expires_at": expires_at});
    let key: Value = client.post(&keys, new).await?;
    let outcome = work(&cell(&key["api_key"])).await;
    let revoke = client.request(Method::DELETE, &format!("{keys}/{}", cell(&key["id"])));
    if let Err(error) = client.send(revoke).await {
        eprintln!("warning: the key was not revoked, and lasts until {expires_at:.0}: {error:#}");
    }
    outcome
}
