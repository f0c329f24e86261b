//! Commands that read and verify the evidence.

mod audit;
mod drafts;
mod explain;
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
    /// Say which check decides a call, and what would change the answer
    Explain(explain::Args),
    /// Print the narrowest manifest that covers an application's recorded calls
    Learn(drafts::Learn),
    /// Decide a sample of an application's recorded runs again, under its draft
    Replay(drafts::Replay),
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
        Command::Explain(args) => explain::run(args).await,
        Command::Learn(args) => drafts::learn(args).await,
        Command::Replay(args) => drafts::replay(args).await,
        Command::Audit { command, connection } => audit::run(command, &connection).await,
        Command::Ledger { command, connection } => ledger::run(command, &connection).await,
    }
}
