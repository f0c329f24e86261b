//! The sidecar's settings.

use std::{num::NonZero, path::PathBuf};

use remit_telemetry::MonitorArgs;
use url::Url;

#[derive(Clone, clap::Parser)]
#[group(id = "proxy")]
pub struct Args {
    /// Where admin is. It must be https, unless it is on this machine.
    #[arg(long, env = "REMIT_ADMIN_URL")]
    pub admin_url: Url,
    /// A sidecar token.
    #[arg(
        long,
        env = "REMIT_TOKEN",
        hide_env_values = true,
        required_unless_present = "token_file"
    )]
    pub token: Option<String>,
    /// A file that holds the sidecar token, which can then be rotated without a restart.
    #[arg(long, env = "REMIT_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
    /// HOST:PORT, or unix:PATH.
    #[arg(long, env = "REMIT_LISTEN", default_value = "127.0.0.1:8080")]
    pub listen: String,
    /// Holds this sidecar's identity, its snapshot and its unshipped ledger.
    #[arg(long, env = "REMIT_STATE_DIR")]
    pub state_dir: PathBuf,
    /// Threads that carry calls.
    #[arg(long, env = "REMIT_THREADS", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    pub threads: u16,
    /// What admin calls this sidecar. The default is the host name.
    #[arg(long, env = "REMIT_NAME")]
    pub name: Option<String>,
    /// Act as this agent key for every call, so that the agent holds no secret.
    #[arg(long, env = "REMIT_KEY", hide_env_values = true)]
    pub key: Option<String>,
    /// Names besides loopback that may appear in Origin and, with --key, in Host.
    #[arg(long, env = "REMIT_ALLOW_HOST", value_delimiter = ',')]
    pub allow_host: Vec<String>,
    /// A folder with one file for each secret. A REMIT_SECRET_<NAME> variable comes first.
    #[arg(long, env = "REMIT_SECRETS_DIR")]
    pub secrets_dir: Option<PathBuf>,
    /// Serve TLS with this PEM certificate chain.
    #[arg(long, env = "REMIT_TLS_CERT", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The PEM key of --tls-cert.
    #[arg(long, env = "REMIT_TLS_KEY", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// PEM certificates to trust, besides the system's, for upstreams and admin.
    #[arg(long, env = "REMIT_CA_FILE")]
    pub ca_file: Option<PathBuf>,
    /// A PEM certificate chain for servers that ask for one.
    #[arg(long, env = "REMIT_CLIENT_CERT", requires = "client_key")]
    pub client_cert: Option<PathBuf>,
    /// The PEM key of --client-cert.
    #[arg(long, env = "REMIT_CLIENT_KEY", requires = "client_cert")]
    pub client_key: Option<PathBuf>,
    /// An http:// proxy for upstreams. The default comes from HTTPS_PROXY, HTTP_PROXY and NO_PROXY.
    #[arg(long, env = "REMIT_EGRESS_PROXY", hide_env_values = true)]
    pub egress_proxy: Option<String>,
    /// Hosts that bypass --egress-proxy, written as in NO_PROXY.
    #[arg(long, env = "REMIT_NO_PROXY", requires = "egress_proxy")]
    pub no_proxy: Option<String>,
    /// Seconds to wait for an upstream to begin its reply.
    #[arg(long, env = "REMIT_UPSTREAM_TIMEOUT", default_value_t = 600)]
    pub upstream_timeout: u32,
    /// Seconds after which an unused MCP session is forgotten, and its stdio server stopped.
    #[arg(long, env = "REMIT_SESSION_IDLE", default_value_t = 1800, value_parser = clap::value_parser!(u32).range(1..))]
    pub session_idle: u32,
    /// The most processes of one stdio server that one key may have.
    #[arg(long, env = "REMIT_STDIO_MAX_CHILDREN", default_value = "64")]
    pub stdio_max_children: NonZero<usize>,
    /// Seconds that open calls get to finish after SIGTERM.
    #[arg(long, env = "REMIT_DRAIN_TIMEOUT", default_value_t = 25)]
    pub drain_timeout: u32,
    /// Take over the listener of the sidecar in --state-dir, once that is sent SIGQUIT.
    #[arg(long, env = "REMIT_UPGRADE")]
    pub upgrade: bool,
    #[command(flatten)]
    pub monitor: MonitorArgs,
}
