//! Logs go to standard error, as text or as one JSON object a line.

use std::io::{IsTerminal, stderr};

use anyhow::{Context, Result};
use tracing::Level;
use tracing_subscriber::{EnvFilter, filter::filter_fn, fmt, prelude::*};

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
    /// A `quiet` command tells its own story, so by default it logs only trouble.
    pub fn start(&self, quiet: bool) -> Result<()> {
        let filter = if quiet && self.log == DEFAULT_FILTER { "warn" } else { &self.log };
        let filter = EnvFilter::try_new(filter).context("--log")?;
        // Below `info`, libraries print what they send and receive, and that includes credentials.
        let discreet =
            filter_fn(|event| *event.level() <= Level::INFO || event.target().starts_with("remit"));
        // Reporting a failed write would panic, and logs share their disk with what matters more.
        let lines = fmt::layer().with_writer(stderr).log_internal_errors(false);
        let lines = match self.log_format {
            Format::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
            Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(discreet).with(filter).init();
        if let Format::Json = self.log_format {
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        }
        Ok(())
    }
}
