//! A developer's commands, which work from the `remit.yaml` beside an agent.

mod deploy;
mod deployed;
mod diff;
mod doctor;
mod file;
mod init;
mod launch;
mod schema;

use anyhow::{Context, Result};
use serde_json::Value;
use url::Url;

use crate::{
    client::{Connection, segment},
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
