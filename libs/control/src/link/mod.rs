//! Admin's end of the link to sidecars.
//!
//! What one replica knows of its sidecars it writes to PostgreSQL, so any replica can answer for all
//! of them. Notifications only hurry things along: everything that they announce is also polled for.

mod delta;
mod feed;
mod restore;
mod session;
pub mod sidecars;
mod waits;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use remit_policy::{link::SILENCE, snapshot::Version};
pub use restore::start_epoch;
pub use session::converse;
use tokio::sync::{Notify, Semaphore};
use tokio_postgres::AsyncMessage;
pub(crate) use waits::unshipped;
pub use waits::{Acknowledgements, confirm, fresh_catalog, settle};

use crate::{Control, ProjectId, Result, SNAPSHOT_CHANNEL, Tx};

/// Notified when a sidecar has acknowledged or listed something.
const PROGRESS_CHANNEL: &str = "remit_progress";
/// Notified when a person has decided on a single call.
pub(crate) const DECISION_CHANNEL: &str = "remit_decision";

/// What one process knows of the link.
pub struct Hub {
    feeds: Mutex<HashMap<ProjectId, Arc<feed::Feed>>>,
    progress: Notify,
    pub(crate) decisions: Notify,
    /// Calls that may wait here for a person. Any more are told at once to come back.
    pub(crate) waiting: Semaphore,
    /// These leave database connections for people when all sidecars come back at once.
    pub admitting: Semaphore,
    loading: Semaphore,
    pub(crate) ingesting: Semaphore,
    pub(crate) auditing: Semaphore,
}

impl Default for Hub {
    fn default() -> Self {
        Self {
            feeds: Mutex::default(),
            progress: Notify::new(),
            decisions: Notify::new(),
            waiting: Semaphore::new(500),
            admitting: Semaphore::new(4),
            loading: Semaphore::new(2),
            ingesting: Semaphore::new(4),
            auditing: Semaphore::new(1),
        }
    }
}

impl Hub {
    fn wake(&self, project: ProjectId) {
        if let Some(feed) = self.feeds.lock().get(&project) {
            feed.wake.notify_one();
        }
    }
}

/// Passes on other processes' notifications, for ever.
pub async fn listen(control: &Control) {
    loop {
        if let Err(error) = relay(control).await {
            tracing::warn!(%error, "not listening for notifications, so changes spread more slowly");
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

async fn relay(control: &Control) -> Result<()> {
    let (client, mut connection) = control.dedicated().await?;
    let listen =
        format!("LISTEN {SNAPSHOT_CHANNEL}; LISTEN {PROGRESS_CHANNEL}; LISTEN {DECISION_CHANNEL}");
    let mut messages = stream::poll_fn(|context| connection.poll_message(context));
    let relay = async {
        while let Some(message) = messages.next().await {
            let AsyncMessage::Notification(note) = message? else { continue };
            match (note.channel(), note.payload().parse()) {
                (SNAPSHOT_CHANNEL, Ok(project)) => control.hub().wake(project),
                (DECISION_CHANNEL, _) => control.hub().decisions.notify_waiters(),
                _ => control.hub().progress.notify_waiters(),
            }
        }
        Ok(())
    };
    tokio::try_join!(client.batch_execute(&listen), relay)?;
    Ok(())
}

/// Wakes whoever waits on a sidecar, in any process, when the transaction commits.
async fn announce_progress(tx: &Tx) -> Result<()> {
    tx.execute("SELECT pg_notify($1, '')", &[&PROGRESS_CHANNEL]).await.map(drop)
}

async fn head(tx: &Tx) -> Result<Version> {
    let row = tx.query_one("SELECT epoch, snapshot_sequence FROM heads", &[]).await?;
    Ok(Version { epoch: row.get(0), sequence: row.get(1) })
}
