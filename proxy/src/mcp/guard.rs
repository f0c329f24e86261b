//! What a server's reply may show to one caller, and what the sidecar learns from it.

use bytes::Bytes;
use remit_policy::{
    call::{Call, Resource},
    catalog::{Catalog, Definition},
    ledger::End,
    refusal::Refusal,
};
use remit_protocols::{
    mcp::{self, Edit, Message, Rejection},
    sse,
};
use tokio::sync::mpsc;

use super::{
    Reviewer,
    parked::uncut,
    session::{self, Seat, Session},
};
use crate::{caller::Caller, ticket::Ticket};

const WAITING_REFUSALS: usize = 256;

pub struct Guard {
    caller: Caller,
    seat: Seat,
    /// The id of the tool call that this is the reply to.
    pub call_id: Option<Box<str>>,
    /// A call of the 2024 transport, while its answer is reviewed.
    answering: Option<Ticket>,
    /// The calls of a batch, besides the first.
    others: Vec<Ticket>,
    /// The ids that a stream has yet to answer.
    waiting: Vec<String>,
    /// Present on a stream that may turn out to be of the 2024 transport.
    refusals: Option<mpsc::Sender<Bytes>>,
    errored: bool,
}

impl Reviewer for Guard {
    fn review(&mut self, event: Option<&[u8]>, data: &[u8]) -> Result<Edit, Refusal> {
        self.others.iter().try_for_each(uncut)?;
        match (event, &self.refusals) {
            (Some(b"endpoint"), Some(stream)) => {
                self.seat.open_sse(data, stream.clone()).map(Edit::Replace)
            }
            (Some(b"endpoint"), None) => Ok(Edit::Drop),
            _ => mcp::review(data, self),
        }
    }

    fn interruption(&mut self, refusal: &Refusal) -> Vec<u8> {
        let rejection = Rejection::from(refusal.clone());
        let errors = self.waiting.iter().map(|id| rejection.error(id));
        errors.flat_map(|error| sse::event(Some("message"), error.as_bytes())).collect()
    }

    fn conclude(&mut self, first: &mut Ticket) {
        if self.errored {
            first.end(End::Errored);
        }
        for ticket in &mut self.others {
            ticket.status = first.status;
            ticket.complete();
        }
        if self.refusals.is_some() {
            self.seat.close_sse();
        }
    }
}

impl Guard {
    pub fn new(caller: Caller, seat: Seat, others: Vec<Ticket>) -> Self {
        Self {
            caller,
            seat,
            others,
            call_id: None,
            answering: None,
            waiting: Vec::new(),
            refusals: None,
            errored: false,
        }
    }

    /// Prepares for a stream that answers these messages. If it may be of the 2024 transport,
    /// gives the refusals that will belong on it.
    pub fn expect(&mut self, messages: &[Message]) -> Option<mpsc::Receiver<Bytes>> {
        self.waiting.extend(messages.iter().filter_map(Message::request_id).map(str::to_owned));
        let opens_session = messages.is_empty() && self.seat.session.is_none();
        let (sender, receiver) = opens_session.then(|| mpsc::channel(WAITING_REFUSALS))?;
        self.refusals = Some(sender);
        Some(receiver)
    }

    fn allows(&self, resource: Resource, catalog: Option<&Catalog>) -> Result<(), Refusal> {
        self.caller.allows(&Call::to(resource), catalog)
    }

    /// The catalog differs from what this session was just told.
    fn amend(&self, change: impl FnOnce(&mut Catalog)) {
        self.seat.peer.witness(change);
        self.seat.peer.lister.follow(self.seat.session.as_ref());
    }
}

impl mcp::Guard for Guard {
    fn narrow(&mut self, page: &mut Catalog) {
        let known = &self.seat.peer.last_seen().catalog;
        if mcp::align(page, known) {
            self.amend(|catalog| catalog.tools.extend(page.tools.clone()));
        }
        page.profile.clone_from(&known.profile);
        let hidden =
            |name: &&String| self.allows(Resource::Tool(name.as_str().into()), Some(page)).is_err();
        for name in page.tools.keys().filter(hidden).cloned().collect::<Vec<_>>() {
            page.tools.remove(&name);
        }
    }

    fn accept_instructions(&mut self, profile: Option<Definition>) -> Result<(), Refusal> {
        let told = Catalog { profile, ..Catalog::default() };
        let accepted = self.allows(Resource::Discovery, Some(&told));
        let peer = &self.seat.peer;
        if told.profile_digest() != peer.last_seen().catalog.profile_digest() {
            peer.witness(|catalog| catalog.profile = told.profile);
            if accepted.is_err() {
                peer.doubt();
            }
        }
        accepted
    }

    fn opens_content(&mut self) -> bool {
        self.allows(Resource::Server, None).is_ok()
    }

    /// The server would spend the agent's model, which goes in the ledger as a call of its own.
    fn allow_sampling(&mut self) -> Result<(), Refusal> {
        let caller = self.caller.clone();
        tokio::spawn(async move {
            if let Ok(mut ticket) = caller.admit(&Call::to(Resource::Server), None, None).await {
                ticket.complete();
            }
        });
        self.allows(Resource::Server, None)
    }

    fn owns_task(&mut self, id: &str) -> bool {
        self.seat.peer.tasks.get(self.seat.key, id).is_some()
    }

    fn started_task(&mut self, id: &str) {
        self.seat.peer.tasks.bind(self.seat.key, id, || ());
    }

    fn tools_changed(&mut self) {
        self.seat.peer.lister.follow(self.seat.session.as_ref());
        self.seat.peer.doubt();
    }

    fn answer_server(&mut self, error: String) {
        let seat = self.seat.clone();
        tokio::spawn(async move {
            session::send(&seat.peer, seat.session.as_deref(), session::post(error)).await.ok();
        });
    }

    fn answered(&mut self, id: &str, failed: bool) {
        self.waiting.retain(|waiting| waiting != id);
        match self.answering.take() {
            Some(mut ticket) => ticket.end(if failed { End::Errored } else { End::Completed }),
            None => self.errored |= failed,
        }
    }

    fn is_tool_call(&mut self, id: &str) -> bool {
        self.call_id.as_deref() == Some(id)
    }

    fn allow_answer(&mut self, id: &str) -> Result<(), Refusal> {
        let Some(Session::Sse { parked, .. }) = self.seat.session.as_deref() else { return Ok(()) };
        self.answering = parked.take(id);
        let Some(ticket) = &mut self.answering else { return Ok(()) };
        uncut(ticket).map_err(|refusal| ticket.stopped(refusal))
    }
}
