//! `remit run`: an unmodified agent, pointed at the sidecar by the variables that its SDKs read.

use std::{
    collections::HashSet,
    env,
    ffi::OsString,
    io::{IsTerminal, stdin},
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
};

use anyhow::{Context, Result};
use jiff::SignedDuration;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use remit_policy::upstream::Protocol;
use serde_json::Value;
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
};

use super::{
    Environment, Sidecar, application_path,
    deployed::{base_url, live, upstreams, with_key},
    file::{Location, RemitFile},
};
use crate::{Exit, client::Connection};

#[derive(clap::Args)]
pub struct Args {
    /// The application [default: the one in remit.yaml]
    #[arg(long, alias = "app", env = "REMIT_APPLICATION")]
    application: Option<String>,
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    environment: Environment,
    /// The key's longest life. It is revoked as soon as the agent exits
    #[arg(long, env = "REMIT_TTL", default_value = "8h")]
    ttl: SignedDuration,
    #[command(flatten)]
    sidecar: Sidecar,
    /// The agent's command
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    connection: Connection,
}

/// The variables in which a protocol's official SDK looks for its base URL, and for its key.
pub fn sdk_variables(protocol: Protocol) -> Option<(&'static str, &'static [&'static str])> {
    Some(match protocol {
        Protocol::OpenAi => ("OPENAI_BASE_URL", &["OPENAI_API_KEY"]),
        Protocol::Anthropic => ("ANTHROPIC_BASE_URL", &["ANTHROPIC_API_KEY"]),
        Protocol::Gemini => ("GOOGLE_GEMINI_BASE_URL", &["GEMINI_API_KEY", "GOOGLE_API_KEY"]),
        Protocol::Azure => ("AZURE_OPENAI_ENDPOINT", &["AZURE_OPENAI_API_KEY"]),
        Protocol::Bedrock => ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", &["AWS_BEARER_TOKEN_BEDROCK"]),
        Protocol::Ollama => ("OLLAMA_HOST", &["OLLAMA_API_KEY"]),
        Protocol::Mcp | Protocol::A2a | Protocol::Http => return None,
    })
}

pub async fn run(args: Args) -> Result<()> {
    let name = match args.application {
        Some(name) => name,
        None => RemitFile::read(&args.location.file)?.name,
    };
    let client = args.connection.client_as("developer")?;
    let sidecar = args.sidecar.url(&args.connection)?;
    let application = client.find(&application_path(&name)).await?;
    let application = application
        .with_context(|| format!("{name} is not registered; `remit deploy` does that"))?;
    let environment = args.environment.among(&application["environments"]);
    let deployment = live(&application).find(|one| one["environment"] == environment);
    let deployment = deployment
        .with_context(|| format!("{name} is not live in {environment}; see `remit deploy`"))?;
    let upstreams = upstreams(&client, deployment).await?;

    let status = with_key(&client, deployment, ("remit run", args.ttl), async |key| {
        let mut agent = Command::new(&args.command[0]);
        point(agent.args(&args.command[1..]), &sidecar, upstreams, key)?;
        supervise(agent).await.with_context(|| format!("cannot run {}", args.command[0].display()))
    })
    .await?;
    // As a shell reports it.
    match status.code().or(status.signal().map(|signal| 128 + signal)) {
        Some(0) => Ok(()),
        code => Err(Exit(code.unwrap_or(1) as u8).into()),
    }
}

fn point(
    agent: &mut Command,
    sidecar: &str,
    mut upstreams: Vec<(String, Value)>,
    key: &str,
) -> Result<()> {
    // Neither your token nor the upstreams' secrets are the agent's to see.
    let ours = env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"REMIT_"));
    for (name, _) in ours {
        agent.env_remove(name);
    }
    agent.env_remove("ANTHROPIC_AUTH_TOKEN").env("REMIT_PROXY_URL", sidecar).env("REMIT_KEY", key);

    // An SDK has one base URL. The upstream named after its protocol gets it, or else the first.
    upstreams.sort_by_key(|(name, settings)| settings["protocol"] != *name);
    let mut pointed = HashSet::new();
    for (name, settings) in upstreams {
        let url = base_url(sidecar, &name, &settings);
        agent.env(format!("REMIT_URL_{}", name.to_uppercase().replace('-', "_")), &url);
        let protocol = serde_json::from_value(settings["protocol"].clone())?;
        if let Some((url_variable, key_variables)) = sdk_variables(protocol)
            && pointed.insert(protocol)
        {
            agent.env(url_variable, url).envs(key_variables.iter().map(|name| (name, key)));
        }
    }
    Ok(())
}

/// Outlives the agent whatever signal comes, so that its key is revoked.
async fn supervise(mut agent: Command) -> Result<ExitStatus> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut agent = agent.spawn()?;
    let pid = Pid::from_raw(agent.id().context("it has no pid")?.try_into()?);
    loop {
        let signal = tokio::select! {
            status = agent.wait() => return Ok(status?),
            _ = terminate.recv() => Signal::SIGTERM,
            _ = hang_up.recv() => Signal::SIGHUP,
            // A terminal sends Ctrl-C to the agent itself.
            _ = interrupt.recv(), if !stdin().is_terminal() => Signal::SIGINT,
        };
        kill(pid, signal)?;
    }
}
