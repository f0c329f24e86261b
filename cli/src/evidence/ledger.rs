//! `remit ledger`.

use anyhow::{Result, ensure};
use remit_control::ledger::verify::Verification;
use reqwest::Method;

use crate::{client::Connection, output::line};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check every stored batch against its seal and its chain
    Verify,
}

pub async fn run(Command::Verify: Command, connection: &Connection) -> Result<()> {
    let client = connection.client_as("auditor")?;
    let mut all = Verification::default();
    loop {
        let request = client.request(Method::GET, "/v1/ledger/verification");
        let part: Verification = client.json(request.query(&[("after", &all.next)])).await?;
        all.chains += part.chains;
        all.batches += part.batches;
        all.records += part.records;
        all.faults.extend(part.faults);
        all.next = part.next;
        if all.next.is_none() {
            break;
        }
    }
    let Verification { chains, batches, records, faults, .. } = &all;
    let extent = format!("records: {records}, batches: {batches}, chains: {chains}");
    if connection.output.json {
        connection.output.print(&all, &[])?;
    } else if faults.is_empty() {
        line(format!("The ledger is intact ({extent})."))?;
    } else {
        connection.output.print(faults, &["sidecar", "chain", "batch", "fault", "detail"])?;
    }
    ensure!(faults.is_empty(), "the ledger is not intact (faults: {}, {extent})", faults.len());
    Ok(())
}
