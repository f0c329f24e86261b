//! `remit suite`, which reads other tools' test files.

mod assertions;
mod csv;
mod evals;
mod import;
mod promptfoo;
mod reading;
mod yaml;

use anyhow::Result;

use crate::client::Connection;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Save a promptfoo CSV or YAML file, or an OpenAI evals JSONL file, as a suite
    Import(Box<import::Args>),
}

pub async fn run(Args { command: Command::Import(args), connection }: Args) -> Result<()> {
    import::run(*args, &connection).await
}

#[cfg(test)]
mod tests;
