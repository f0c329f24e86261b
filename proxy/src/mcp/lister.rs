//! The sidecar's own listing of a server's tools and instructions, on any transport and revision.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use remit_policy::{catalog::Catalog, refusal::Refusal};
use remit_protocols::mcp::align;
use tokio::time::{Instant, timeout};

use super::{
    conversation::{Conversation, Era},
    session::Session,
};
use crate::catalogs::{PATIENCE, Peer};

const MAX_FOLLOWED: usize = 8;
const PATIENCE_WITH_BUSY: Duration = Duration::from_secs(1);

const ERAS: [Era; 4] = [Era::Handshake, Era::Stateless, Era::Bare, Era::Sse];

#[derive(Default)]
pub struct Lister {
    /// Which of [`ERAS`] the server last answered in.
    era: AtomicUsize,
    /// A stdio server is kept running between listings. Others get a new session each time, which
    /// also shows their instructions anew.
    kept: Mutex<Option<Conversation>>,
    afresh: AtomicBool,
    /// Clients' sessions whose tools may differ from those of a new session.
    followed: Mutex<Vec<Weak<Session>>>,
}

impl Lister {
    /// The program behind a stdio server may have changed since the kept child started.
    pub fn start_afresh(&self) {
        self.afresh.store(true, Relaxed);
    }

    /// For the same reason, a new child is listed before its first call.
    pub(super) async fn compare(
        &self,
        peer: &Arc<Peer>,
        session: &Arc<Session>,
    ) -> Result<(), Refusal> {
        let known = &peer.last_seen().catalog;
        let mut theirs = Conversation::within(session);
        theirs.offers_tools = !known.tools.is_empty();
        let listed = timeout(PATIENCE, theirs.catalog(peer)).await;
        let mut listed =
            listed.map_err(|_| peer.failed("its process does not list its tools"))??;
        if align(&mut listed, known) {
            peer.witness(|catalog| catalog.tools.extend(listed.tools));
            self.follow(Some(session));
            self.start_afresh();
            peer.doubt();
        }
        if let Session::Stdio(server) = &**session {
            server.mark_listed();
        }
        Ok(())
    }

    pub fn is_spared(&self) -> bool {
        let until = self.kept.lock().as_ref().and_then(|kept| kept.spared_until);
        until.is_some_and(|end| Instant::now() < end)
    }

    pub fn rest(&self) {
        self.kept.lock().take();
    }

    pub(super) fn follow(&self, session: Option<&Arc<Session>>) {
        let Some(session) = session.filter(|session| !matches!(***session, Session::Sse { .. }))
        else {
            return;
        };
        let (session, mut followed) = (Arc::downgrade(session), self.followed.lock());
        followed.retain(|other| !other.ptr_eq(&session));
        followed.insert(0, session);
        followed.truncate(MAX_FOLLOWED);
    }

    pub async fn list(&self, peer: &Arc<Peer>) -> Result<Catalog, Refusal> {
        let afresh = self.afresh.swap(false, Relaxed) && !self.is_spared();
        let kept = self.kept.lock().take().filter(|kept| kept.is_running() && !afresh);
        let mut own = match kept {
            Some(kept) => kept,
            None => self.open(peer).await?,
        };
        let catalog = own.catalog(peer).await;
        match own.session.as_deref() {
            Some(Session::Stdio(_)) if catalog.is_ok() => *self.kept.lock() = Some(own),
            Some(Session::Http(_)) => drop(tokio::spawn(own.close(peer.clone()))),
            _ => {}
        }
        let mut catalog = catalog.inspect_err(|_| self.era.store(0, Relaxed))?;
        self.add_followed(peer, &mut catalog).await;
        Ok(catalog)
    }

    /// Tries each era, and gives the first one's failure if none works.
    async fn open(&self, peer: &Arc<Peer>) -> Result<Conversation, Refusal> {
        let first = self.era.load(Relaxed);
        let failure = match Conversation::open(peer, ERAS[first]).await {
            Ok(conversation) => return Ok(conversation),
            Err(failure) => failure,
        };
        for (index, era) in ERAS.into_iter().enumerate().filter(|(index, _)| *index != first) {
            if let Ok(conversation) = Conversation::open(peer, era).await {
                self.era.store(index, Relaxed);
                return Ok(conversation);
            }
        }
        Err(failure)
    }

    /// A tool that differs in a live session has changed, whatever a new session is told.
    async fn add_followed(&self, peer: &Arc<Peer>, catalog: &mut Catalog) {
        let followed = std::mem::take(&mut *self.followed.lock());
        for session in followed.iter().filter_map(Weak::upgrade) {
            let mut theirs = Conversation::within(&session);
            // A server that is busy with its client's call must not hold up everyone's.
            let differs = match timeout(PATIENCE_WITH_BUSY, theirs.catalog(peer)).await {
                Ok(Ok(mut listed)) => {
                    let differs = align(&mut listed, catalog);
                    catalog.tools.extend(listed.tools);
                    differs
                }
                Ok(Err(_)) => false,
                Err(_) => true,
            };
            if differs {
                self.follow(Some(&session));
            }
        }
    }
}
