//! The flags of `remit worker`.

use std::{str::FromStr, time::Duration};

use clap::value_parser;
use remit_control::{DatabaseArgs, projects::Project};
use remit_telemetry::MonitorArgs;
use url::Url;

use crate::webhooks;

#[derive(Clone, clap::Parser)]
pub struct Args {
    #[command(flatten)]
    pub database: DatabaseArgs,
    /// Redis, which carries jobs to workers [default: a queue in this process]
    #[arg(long, env = "REMIT_REDIS_URL", hide_env_values = true)]
    pub redis_url: Option<String>,
    /// The sidecar that gates call models through. Repeat it as PROJECT[/ENVIRONMENT]=URL for
    /// those that have their own
    #[arg(long, env = "REMIT_PROXY_URL", value_name = "URL", value_delimiter = ',')]
    #[arg(default_value = "http://127.0.0.1:8080")]
    proxy_url: Vec<Route>,
    /// Model calls in flight for each gate
    #[arg(long, env = "REMIT_CONCURRENCY", default_value_t = 8, value_parser = value_parser!(u16).range(1..))]
    pub concurrency: u16,
    /// Jobs that run at once
    #[arg(long, env = "REMIT_JOBS", default_value_t = 16, value_parser = value_parser!(u16).range(1..))]
    pub jobs: u16,
    /// How long a model may take over one call
    #[arg(long, env = "REMIT_CALL_TIMEOUT", value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    pub call_timeout: Duration,
    /// How long a silent worker keeps its jobs
    #[arg(long, env = "REMIT_LEASE", value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub lease: Duration,
    /// The pause between recertification passes
    #[arg(long, env = "REMIT_PASS_INTERVAL", value_name = "SECONDS", default_value = "15", value_parser = seconds)]
    pub pass_interval: Duration,
    /// How long the ledger is kept
    #[arg(long, env = "REMIT_RETENTION_DAYS", default_value_t = 184, value_parser = value_parser!(u32).range(1..=36_500))]
    pub retention_days: u32,
    /// Where people reach admin, so that webhooks can link to the console
    #[arg(long, env = "REMIT_PUBLIC_URL", value_name = "URL")]
    pub public_url: Option<Url>,
    #[command(flatten)]
    pub(crate) webhooks: webhooks::Args,
    #[command(flatten)]
    pub monitor: MonitorArgs,
}

/// A sidecar, and whose it is.
#[derive(Clone)]
struct Route {
    owner: Option<String>,
    url: Url,
}

impl FromStr for Route {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (owner, url) = text.split_once('=').map_or((None, text), |(one, url)| (Some(one), url));
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("a sidecar's address starts with http:// or https://")?;
        Ok(Self { owner: owner.map(Into::into), url })
    }
}

impl Args {
    pub(crate) fn sidecars(&self) -> impl Iterator<Item = &Url> {
        self.proxy_url.iter().map(|route| &route.url)
    }

    /// The most specific sidecar for an environment of a project.
    pub(crate) fn sidecar(&self, project: &Project, environment: &str) -> Option<&Url> {
        let owners =
            [Some(format!("{}/{environment}", project.name)), Some(project.name.clone()), None];
        let route = |owner| self.proxy_url.iter().find(|route| route.owner == owner);
        owners.into_iter().find_map(route).map(|route| &route.url)
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected seconds, from 0.1 to 86400")
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use remit_control::ProjectId;

    use super::*;

    #[test]
    fn a_gate_goes_to_the_most_specific_sidecar_and_never_another_projects() {
        let routes = "risk=http://risk,risk/dev=http://risk-dev";
        let args = Args::parse_from(["worker", "--database-url", "x", "--proxy-url", routes]);
        let host = |name: &str, environment| {
            let (id, created_at) = (ProjectId(uuid::Uuid::nil()), jiff::Timestamp::UNIX_EPOCH);
            args.sidecar(&Project { id, name: name.into(), created_at }, environment)?.host_str()
        };
        assert_eq!(host("risk", "dev"), Some("risk-dev"));
        assert_eq!(host("risk", "prod"), Some("risk"));
        assert_eq!(host("sales", "dev"), None);
    }
}
