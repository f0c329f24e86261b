//! One attempt at a job: claim it, keep the lease while it runs, and say when it is next due.

use std::time::Duration;

use anyhow::Result;
use remit_control::gates::{
    execution::Execution,
    jobs::{Claim, Job, Ticket},
};
use tokio::time::sleep;

use crate::{Worker, gate, upkeep};

/// A renewal is also how a worker learns that its gate was cancelled.
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
const RETAIN_INTERVAL: Duration = Duration::from_hours(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

pub async fn work(worker: &Worker, ticket: Ticket) {
    if let Err(error) = attempt(worker, ticket).await {
        tracing::warn!(%error, ?ticket, "a job is left until its lease ends");
    }
}

async fn attempt(worker: &Worker, ticket: Ticket) -> Result<()> {
    let control = &worker.control;
    let Some(claim) = ticket.claim(control, worker.args.lease).await? else { return Ok(()) };
    let outcome = tokio::select! {
        outcome = worker.tally.job(claim.job, run(worker, claim)) => outcome,
        () = keep(worker, claim) => return Ok(()),
        () = worker.stop.cancelled() => Ok(Some(Duration::ZERO)),
    };
    match outcome {
        Ok(None) => {}
        Ok(Some(pause)) => claim.release(control, pause).await?,
        Err(error) => {
            tracing::warn!(job = ?claim.job, "a job failed, and will be tried again: {error:#}");
            let backoff = Duration::from_millis(125 << claim.tries.min(10));
            claim.defer(control, backoff.min(MAX_BACKOFF)).await?;
        }
    }
    Ok(())
}

/// Gives the pause before a recurring job runs again.
async fn run(worker: &Worker, claim: Claim) -> Result<Option<Duration>> {
    let Worker { control, args, .. } = worker;
    match claim.job {
        Job::Gate { project, id } => {
            gate::run(worker, &Execution { control, claim, project, id }).await.map(|()| None)
        }
        Job::Recertify => upkeep::recertify(control).await.map(|()| Some(args.pass_interval)),
        Job::Retain => {
            upkeep::retain(control, args.retention_days).await.map(|()| Some(RETAIN_INTERVAL))
        }
    }
}

/// Renews the lease, and returns when the job is no longer this worker's.
async fn keep(worker: &Worker, claim: Claim) {
    let lease = worker.args.lease;
    loop {
        sleep(MAX_RENEWAL_INTERVAL.min(lease / 4)).await;
        // While the database is away, nobody else can take the job either.
        if let Ok(false) = claim.defer(&worker.control, lease).await {
            return;
        }
    }
}
