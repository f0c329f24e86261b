//! Sends events to webhooks. It takes no job's slot and needs no Redis, and each webhook has one
//! attempt in flight, so neither a long gate nor a dead endpoint delays the rest.

mod message;
mod post;
mod signature;

use std::{collections::HashMap, sync::Arc, time::Duration};

use remit_control::webhooks::{
    deliveries::State,
    queue::{self, Claim},
};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

pub use self::post::{Args, Post};
use crate::Worker;

const POLL: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// For attempts in flight when the worker stops. One that is cut off is made again.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub async fn run(worker: &Arc<Worker>) {
    let (mut attempts, mut busy) = (JoinSet::new(), HashMap::new());
    let send = async {
        loop {
            let except: Vec<_> = busy.values().copied().collect();
            match queue::claim(&worker.control, &except).await {
                Ok(claims) => {
                    for claim in claims {
                        let task = attempts.spawn(deliver(worker.clone(), claim));
                        busy.insert(task.id(), claim.webhook);
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, "could not look for events to send");
                    sleep(RETRY_PAUSE).await;
                }
            }
            tokio::select! {
                Some(ended) = attempts.join_next_with_id() => {
                    busy.remove(&ended.map_or_else(|panic| panic.id(), |(id, ())| id));
                }
                () = sleep(POLL) => {}
            }
        }
    };
    worker.stop.run_until_cancelled(send).await;
    timeout(LAST_WORDS, async { while attempts.join_next().await.is_some() {} }).await.ok();
}

async fn deliver(worker: Arc<Worker>, claim: Claim) {
    if let Err(error) = attempt(&worker, claim).await {
        tracing::warn!(%error, delivery = %claim.delivery, "an event is left until its lease ends");
    }
}

async fn attempt(worker: &Worker, claim: Claim) -> remit_control::Result<()> {
    let Some(letter) = claim.letter(&worker.control).await? else { return Ok(()) };
    let body = message::body(&letter, worker.args.public_url.as_ref()).to_string();
    let attempt = worker.post.send(&letter, claim.delivery, body).await;
    let state = claim.record(&worker.control, &attempt).await?;
    worker.tally.webhook_attempted(state);
    if let Some(error) = attempt.error {
        let (webhook, delivery) = (letter.name, claim.delivery.to_string());
        let next = if state == State::Pending { "will be sent again" } else { "was given up" };
        tracing::warn!(webhook, delivery, error, "an event {next}");
    }
    Ok(())
}
