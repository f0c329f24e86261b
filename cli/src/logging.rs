//! Logs go to standard error, as text or as one JSON object a line.

use std::io::{IsTerminal, stderr};

use anyhow::{Context, Result};
use tracing_subscriber::EnvFilter;

/// Libraries narrate their start-up at `info`.
const DEFAULT_FILTER: &str = "warn,remit=info";

#[derive(Clone, clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logging")]
pub struct Args {
    /// A level, or a filter such as `warn,remit_proxy=debug`
    #[arg(long, env = "REMIT_LOG", global = true, default_value = DEFAULT_FILTER, value_name = "FILTER")]
    log: String,
    #[arg(long, env = "REMIT_LOG_FORMAT", global = true, default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Args {
    pub fn start(&self) -> Result<()> {
        let filter = EnvFilter::try_new(&self.log).context("--log")?;
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr);
        match self.log_format {
            Format::Text => logs.with_ansi(stderr().is_terminal()).init(),
            Format::Json => logs.json().flatten_event(true).init(),
        }
        Ok(())
    }
}
