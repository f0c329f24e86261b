//! Commands that read and verify the evidence.

mod audit;
mod ledger;

use anyhow::Result;

use crate::client::Connection;

/// Each variant is a top-level command.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Export the audit log, and check an export
    Audit {
        #[command(subcommand)]
        command: audit::Command,
        #[command(flatten)]
        connection: Connection,
    },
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
        Command::Audit { command, connection } => audit::run(command, &connection).await,
        Command::Ledger { command, connection } => ledger::run(command, &connection).await,
    }
}
