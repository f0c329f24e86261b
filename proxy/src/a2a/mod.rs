//! Calls to A2A agents.

mod card;

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use remit_policy::{
    call::{Call, Resource},
    catalog::Definition,
    ids::KeyId,
    ledger::End,
    refusal::{Code, Refusal},
};
use remit_protocols::{
    a2a::{self, Ask, Card, Operation, Wire},
    mcp::Edit,
};

use crate::{
    caller::Caller,
    catalogs::{Listed, Peer},
    mcp::{Reviewer, is_event_stream, reviewed},
    relay::{Reply, relay, whole},
    ticket::Ticket,
};
pub use card::list;

pub async fn serve(caller: &Caller, path: &str, request: Request<Bytes>) -> Result<Reply, Refusal> {
    let (head, body) = request.into_parts();
    let peer = Peer::of(caller.sidecar, &caller.upstream);
    // The card says which paths are the agent's, so it is needed before the request can be read.
    let listed = peer.catalog_for(caller, &Call::to(Resource::Agent)).await;
    let known = listed.clone().unwrap_or_else(|_| peer.last_seen());
    let interfaces = known.card.as_ref().map(|card| &card.interfaces[..]).unwrap_or_default();
    let (uri, method, headers) = (head.uri.clone(), head.method.clone(), http::HeaderMap::new());
    let seen = remit_protocols::Request {
        method: &method,
        path,
        query: uri.query(),
        headers: &headers,
        body: &body,
    };
    let (wire, ask) = Ask::read(&seen, interfaces);
    let carried = async {
        carry(caller, peer, listed?, &wire, ask?, path, Request::from_parts(head, body.clone()))
            .await
    };
    Ok(carried.await.unwrap_or_else(|refusal| {
        caller.refused(&refusal);
        whole(wire.refuse(&refusal))
    }))
}

async fn carry(
    caller: &Caller,
    peer: Arc<Peer>,
    listed: Arc<Listed>,
    wire: &Wire<'_>,
    ask: Ask<'_>,
    path: &str,
    mut request: Request<Bytes>,
) -> Result<Reply, Refusal> {
    let (key, operation) = (caller.key.id, ask.operation);
    // A client may choose a context's id, but only the agent gives out a task's.
    if ask.tasks.iter().any(|id| peer.tasks.get(key, id.as_bytes()).is_none())
        || ask.contexts.iter().any(|id| peer.contexts.is_foreign(key, id.as_bytes()))
    {
        caller.allows(&ask.call(), Some(&listed.catalog))?;
        let message = "This key started no such task or context through this sidecar.";
        return Err(Code::SessionNotFound.because(message));
    }
    let mut ticket = peer.admit(caller, &ask.call(), Some(&listed)).await?;
    let is_card = matches!(operation, Operation::Card | Operation::ExtendedCard);
    let url = if is_card { card::public_url(caller, &request) } else { String::new() };
    if let (Operation::Card, Some(card)) = (operation, &listed.card) {
        ticket.complete();
        let mut response = Response::new(card.published(&url));
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        return Ok(whole(response));
    }
    let mut guard =
        Guard { peer, key, listed, operation, wire: wire.to_static(), url, errored: false };
    if operation == Operation::Send {
        ask.contexts.iter().for_each(|id| a2a::Guard::started_context(&mut guard, id));
    }
    let response = ticket.send(path, &mut request).await?;
    if !response.status().is_success() {
        return Ok(relay(ticket, response, ()));
    }
    let is_stream = is_event_stream(&response);
    reviewed(&guard.peer.clone(), ticket, response, is_stream, guard).await
}

struct Guard {
    peer: Arc<Peer>,
    key: KeyId,
    listed: Arc<Listed>,
    operation: Operation,
    wire: Wire<'static>,
    /// Where the caller reaches the agent, if it asked for a card.
    url: String,
    errored: bool,
}

impl Reviewer for Guard {
    fn review(&mut self, _: Option<&[u8]>, data: &[u8]) -> Result<Edit, Refusal> {
        a2a::review(self.operation, self.wire == Wire::Rest, data, self)
    }

    fn interruption(&mut self, refusal: &Refusal) -> Vec<u8> {
        self.wire.cut(refusal)
    }

    fn conclude(&mut self, ticket: &mut Ticket) {
        if self.errored {
            ticket.end(End::Errored);
        }
    }
}

impl a2a::Guard for Guard {
    fn owns_task(&mut self, id: &str) -> bool {
        self.peer.tasks.get(self.key, id).is_some()
    }

    fn started_task(&mut self, id: &str) {
        self.peer.tasks.bind(self.key, id, || ());
    }

    fn started_context(&mut self, id: &str) {
        self.peer.contexts.bind(self.key, id, || ());
    }

    fn publish(&mut self, text: &str) -> Result<String, Refusal> {
        let pinned = self.listed.card.as_ref().and_then(|card| card.extended.as_ref()?.digest);
        if pinned.is_none() || pinned != Definition::new(text).digest {
            self.peer.doubt();
            return Err(Code::ReleaseToolkitDrifted.because(format!(
                "The extended card of {} is not the one that was listed. Deploy again to have it reviewed.",
                self.peer.name()
            )));
        }
        Ok(Card::read(text, &self.peer.upstream.config.url)?.published(&self.url))
    }

    fn failed(&mut self) {
        self.errored = true;
    }
}
