//! Commands that read and verify the evidence.

mod ledger;

use anyhow::Result;

use crate::client::Connection;

/// Each variant is a top-level command.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the record of calls
    Ledger {
        #[command(subcommand)]
        command: ledger::Command,
        #[command(flatten)]
        connection: Connection,
    },
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Ledger { command, connection } => ledger::run(command, &connection).await,
    }
}
