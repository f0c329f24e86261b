//! Carries due jobs from PostgreSQL to workers, through apalis.
//!
//! The queue holds only tickets. One that is lost is dispatched again, and a copy claims nothing.

use std::{convert::Infallible, error::Error, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use apalis::prelude::{Data, WorkerBuilder, WorkerBuilderExt};
use apalis_core::backend::{TaskSink, Vacuum, dequeue::VecDequeBackend, ext::BackendExt};
use apalis_redis::{Config, RedisStorage};
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use remit_control::gates::jobs::{self, Ticket};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::{Worker, job};

const DISPATCH_INTERVAL: Duration = Duration::from_millis(100);
/// A push wakes no idle worker, so each asks Redis this often.
const FETCH_INTERVAL: Duration = Duration::from_millis(50);
const REDIS_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const VACUUM_INTERVAL: Duration = Duration::from_secs(60);

/// Any error from Redis ends an apalis worker, so it is built again. Its running jobs carry on.
pub async fn run(worker: &Arc<Worker>, redis: Option<redis::Client>) {
    loop {
        let Err(error) = match &redis {
            Some(client) => on_redis(worker, client).await,
            None => in_memory(worker).await,
        };
        tracing::warn!(%error, "the queue failed, and will be opened again");
        worker.tally.queue_failed();
        sleep(RETRY_PAUSE).await;
    }
}

async fn in_memory(worker: &Arc<Worker>) -> Result<Infallible> {
    let mut queue = VecDequeBackend::new();
    let consumer = WorkerBuilder::new("remit")
        .backend(queue.clone())
        .concurrency(worker.args.jobs.into())
        .data(worker.clone())
        .build(handle);
    tokio::select! {
        ended = consumer.run() => bail!("apalis stopped: {ended:?}"),
        failed = dispatch(worker, &mut queue) => failed,
    }
}

async fn on_redis(worker: &Arc<Worker>, client: &redis::Client) -> Result<Infallible> {
    let patient = ConnectionManagerConfig::new()
        .set_response_timeout(Some(REDIS_TIMEOUT))
        .set_connection_timeout(Some(REDIS_TIMEOUT))
        .set_number_of_retries(1);
    let connection = ConnectionManager::new_with_config(client.clone(), patient).await?;
    // A worker fetches no more than it can start, which leaves the rest to the others.
    let config = Config::default().queue("remit").batch_size(1);
    let mut queue = RedisStorage::new(connection).with_config(config);
    // Redis refuses a name that was in use a moment ago.
    let consumer = WorkerBuilder::new(format!("remit-{}", Uuid::new_v4()))
        .backend(queue.clone().poll_with_interval(FETCH_INTERVAL))
        .concurrency(worker.args.jobs.into())
        .data(worker.clone())
        .build(handle);
    let vacuum = vacuum(queue.clone());
    tokio::select! {
        ended = consumer.run() => bail!("apalis stopped: {ended:?}"),
        failed = dispatch(worker, &mut queue) => failed,
        failed = vacuum => failed,
    }
}

/// apalis keeps finished jobs, and their ids, for ever.
async fn vacuum(mut queue: RedisStorage<Ticket>) -> Result<Infallible> {
    let finished = [queue.get_config().done_jobs_set(), queue.get_config().dead_jobs_set()];
    loop {
        sleep(VACUUM_INTERVAL).await;
        queue.vacuum_before(VACUUM_INTERVAL).await?;
        redis::cmd("UNLINK").arg(&finished).exec_async(queue.get_connection()).await?;
    }
}

/// A worker with no free slot dispatches nothing, so tickets cannot pile up.
async fn dispatch<Kind>(
    worker: &Worker,
    queue: &mut impl TaskSink<Ticket, Kind, Error: Error + Send + Sync + 'static>,
) -> Result<Infallible> {
    loop {
        // Under a backlog it looks sooner, but not once for every job that ends.
        let _ = timeout(DISPATCH_INTERVAL, worker.finished.notified()).await;
        sleep(DISPATCH_INTERVAL / 10).await;
        if worker.slots.available_permits() == 0 {
            continue;
        }
        match jobs::dispatch(&worker.control, worker.args.lease).await {
            Ok(tickets) if tickets.is_empty() => {}
            Ok(tickets) => queue.push_bulk(tickets).await?,
            Err(error) => {
                tracing::warn!(%error, "could not look for due jobs");
                worker.tally.queue_failed();
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

/// Never fails, because retries are the row's business and not apalis's.
async fn handle(ticket: Ticket, worker: Data<Arc<Worker>>) {
    let shared = Arc::clone(&worker);
    let task = worker.running.spawn(async move {
        let slot = shared.slots.acquire().await;
        job::work(&shared, ticket).await;
        drop(slot);
        shared.finished.notify_one();
    });
    if let Err(error) = task.await {
        tracing::error!(%error, ?ticket, "a job panicked");
    }
}
