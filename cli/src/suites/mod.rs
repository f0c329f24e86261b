//! Commands for the suites that gates run.

use anyhow::Result;

/// Each variant is a top-level command.
#[derive(clap::Subcommand)]
pub enum Command {}

pub async fn run(command: Command) -> Result<()> {
    match command {}
}
