//! A child's life, from its first line to its exit.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use remit_policy::refusal::Refusal;
use remit_protocols::mcp::{self, Messages, Rejection};
use tokio::sync::mpsc;

use super::{
    child::{self, Pipes, Process},
    routes::{Pending, Routes},
};
use crate::catalogs::Peer;

pub struct Reader {
    pub peer: Weak<Peer>,
    pub routes: Arc<Mutex<Routes>>,
    pub shared: bool,
}

impl Reader {
    pub async fn run(
        self,
        mut process: Process,
        mut pipes: Pipes,
        messages: mpsc::Receiver<String>,
    ) {
        let read = async {
            while let Some(line) = child::read(&mut pipes.output).await {
                self.dispatch(&line).await;
            }
        };
        let died = tokio::select! {
            written = child::write(pipes.input, messages) => written.is_err(),
            () = read => true,
            () = process.exited() => true,
        };
        let pending = self.routes.lock().take_pending();
        let ending = process.reap().await;
        let Some(peer) = self.peer.upgrade() else { return };
        let failure =
            peer.failed(format!("its process ended ({ending}). The next call starts it again"));
        if died {
            tracing::warn!("{failure}");
        }
        fail(pending, failure).await;
    }

    /// Servers log to stdout by mistake, so a line that is no message is skipped.
    async fn dispatch(&self, line: &[u8]) {
        let messages = match Messages::read(line) {
            Ok(messages) => messages,
            Err(cause) => {
                let pending = self.routes.lock().answered_by(&String::from_utf8_lossy(line));
                return fail(pending, mcp::unreadable(cause)).await;
            }
        };
        for message in messages.all() {
            let is_answer = message.result.is_some() || message.error.is_some();
            if message.method.is_none() && !is_answer {
                continue;
            }
            if let Some(peer) =
                self.peer.upgrade().filter(|_| message.is("notifications/tools/list_changed"))
            {
                peer.doubt();
            }
            let routed = self.routes.lock().route(message, self.shared);
            if let Some((reply, delivery)) = routed {
                reply.send(delivery).await.ok();
            }
        }
    }
}

async fn fail(requests: impl IntoIterator<Item = Pending>, failure: Refusal) {
    let failure = Rejection::from(failure);
    for request in requests {
        let (reply, error) = request.deliver(&failure.error(&request.id), true);
        reply.send(error).await.ok();
    }
}
