//! Commands for the suites that gates run.

mod assertions;
mod csv;
mod evals;
mod import;
mod promptfoo;
mod reading;
mod report;

use anyhow::Result;

use crate::client::Connection;

/// Each variant is a top-level command.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Bring in the test cases that gates run
    Suite {
        #[command(subcommand)]
        command: SuiteCommand,
        #[command(flatten)]
        connection: Connection,
    },
    /// Follow a gate
    Gate {
        #[command(subcommand)]
        command: report::Command,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(clap::Subcommand)]
pub enum SuiteCommand {
    /// Save a promptfoo CSV or YAML file, or an OpenAI evals JSONL file, as a suite
    Import(Box<import::Args>),
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Suite { command: SuiteCommand::Import(args), connection } => {
            import::run(*args, &connection).await
        }
        Command::Gate { command, connection } => report::run(command, &connection).await,
    }
}

#[cfg(test)]
mod tests;
