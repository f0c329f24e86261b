//! One attempt at a gate: plan it, run what the last attempt left, save each result, and conclude.

mod caller;
mod exchange;
mod runner;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use caller::Caller;
pub use caller::client;
use remit_control::{
    gates::{KEY_LIFETIME, execution::Execution},
    projects,
};
use runner::{Runner, Unsaved};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use crate::Worker;

/// Attempts in a row that may save nothing before the gate fails.
const MAX_TRIES: i32 = 10;
const MAX_UNSAVED: usize = 256;
const SAVE_PATIENCE: Duration = Duration::from_secs(60);

pub async fn run(worker: &Worker, gate: &Execution<'_>) -> Result<()> {
    if gate.claim.tries > MAX_TRIES {
        return Ok(gate.abandon("every worker that took it stopped.").await?);
    }
    match attempt(worker, gate).await {
        Err(error) if gate.claim.tries == MAX_TRIES => {
            Ok(gate.abandon(&format!("{error:#}.")).await?)
        }
        outcome => outcome,
    }
}

async fn attempt(worker: &Worker, gate: &Execution<'_>) -> Result<()> {
    let Some(plan) = gate.plan().await? else { return Ok(gate.discard().await?) };
    if !plan.suites.is_empty() {
        let environment = &plan.subject.environment;
        let projects = projects::all(gate.control).await?;
        let project = projects.iter().find(|project| project.id == gate.project);
        let sidecar = project.and_then(|project| worker.args.sidecar(project, environment));
        let sidecar = sidecar.context("the worker has no --proxy-url for this project")?;
        let Some(keys) = gate.issue_keys(&plan).await? else { return Ok(()) };
        let (updates, unsaved) = mpsc::channel(MAX_UNSAVED);
        let caller = Caller::new(&worker.http, sidecar, &plan.upstreams);
        let runner = Runner::new(&plan, keys, caller, updates);
        // Whatever ends the calls, the replies that came are saved first.
        let calls = async { Ok(runner.run(gate, worker.args.concurrency.into()).await) };
        tokio::select! {
            ended = async { tokio::try_join!(calls, save(gate, unsaved)) } => ended?.0?,
            () = extend_keys(gate) => {}
        }
    }
    Ok(gate.conclude(plan).await?)
}

async fn extend_keys(gate: &Execution<'_>) {
    loop {
        sleep(KEY_LIFETIME / 5).await;
        if let Err(error) = gate.extend_keys().await {
            tracing::warn!(%error, "could not extend a gate's keys");
        }
    }
}

/// Commits all that has gathered, as often as the database can.
async fn save(gate: &Execution<'_>, mut unsaved: mpsc::Receiver<Unsaved<'_>>) -> Result<()> {
    let mut batch = Vec::new();
    while unsaved.recv_many(&mut batch, MAX_UNSAVED).await > 0 {
        let (updates, _waiting): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let since = Instant::now();
        let held = loop {
            match gate.save(&updates).await {
                Err(_) if since.elapsed() < SAVE_PATIENCE => {
                    sleep(Duration::from_millis(250)).await
                }
                outcome => break outcome?,
            }
        };
        ensure!(held, "the gate was cancelled, or passed to another worker");
    }
    Ok(())
}
