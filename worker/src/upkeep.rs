//! The jobs that recur.

use anyhow::{Result, ensure};
use remit_control::{Control, certification, gates::schedule, ledger, projects, webhooks};

/// Covers every project, so that a fault in one holds up no other.
pub async fn recertify(control: &Control) -> Result<()> {
    let mut failed = false;
    for project in projects::all(control).await? {
        let swept = certification::sweep(control, project.id).await.map(drop);
        let scheduled = schedule::start_due(control, project.id).await;
        for error in [swept, scheduled].into_iter().filter_map(Result::err) {
            tracing::error!(%error, project = project.name, "a recertification pass failed");
            failed = true;
        }
    }
    ensure!(!failed, "the pass did not cover every project");
    Ok(())
}

pub async fn retain(control: &Control, ledger_days: u32) -> Result<()> {
    ledger::maintain(control, ledger_days).await?;
    webhooks::deliveries::prune(control).await?;
    Ok(())
}
