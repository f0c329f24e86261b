//! Background jobs: gates, re-evaluation, recertification, retention and webhooks.

mod args;
mod gate;
mod job;
mod monitor;
mod queue;
mod retry_after;
mod upkeep;
mod webhooks;

use std::sync::Arc;

use anyhow::{Context, Result};
pub use args::Args;
use remit_control::{Clock, Control, gates::jobs};
use tokio::sync::{Notify, Semaphore};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
pub use upkeep::recertify;

/// What every job of one process shares.
struct Worker {
    control: Control,
    args: Args,
    http: reqwest::Client,
    post: webhooks::Post,
    tally: monitor::Tally,
    /// One for each job that may run at once.
    slots: Semaphore,
    /// Tells the dispatcher that there may be room for more.
    finished: Notify,
    running: TaskTracker,
    stop: CancellationToken,
}

pub async fn run(args: Args, stop: CancellationToken) -> Result<()> {
    serve(Control::connect(&args.database, Clock::system()).await?, args, stop).await
}

/// Works until `stop`, then hands back the jobs that it holds.
pub async fn serve(control: Control, args: Args, stop: CancellationToken) -> Result<()> {
    let redis = args.redis_url.as_deref().map(redis::Client::open).transpose();
    let redis = redis.context("the Redis URL is not valid")?;
    for job in [jobs::Job::Recertify, jobs::Job::Retain] {
        jobs::ensure(&control, job).await?;
    }
    let worker = Arc::new(Worker {
        control,
        http: gate::client(&args)?,
        post: webhooks::Post::new(&args.webhooks)?,
        tally: monitor::Tally::default(),
        slots: Semaphore::new(args.jobs.into()),
        finished: Notify::new(),
        running: TaskTracker::new(),
        stop: stop.child_token(),
        args,
    });
    // Jobs are tasks of their own, which must not outlive this future.
    let _stop_jobs = worker.stop.clone().drop_guard();
    let _monitor = worker.args.monitor.bind()?.map(|monitor| monitor.spawn(worker.clone()));
    tracing::info!(queue = if redis.is_some() { "redis" } else { "memory" }, "the worker is ready");
    tokio::join!(stop.run_until_cancelled(queue::run(&worker, redis)), webhooks::run(&worker));
    worker.running.close();
    worker.running.wait().await;
    Ok(())
}
