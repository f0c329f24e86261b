//! Calls to MCP upstreams.

mod conversation;
mod guard;
mod lister;
mod reviewed;
mod session;
mod stdio;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, request::Parts};
use http_body_util::Either;
use remit_policy::{
    call::{Call, Resource},
    ledger::End,
    refusal::{Code, Refusal},
};
use remit_protocols::mcp::{self, Message, Messages, Rejection};

use self::{guard::Guard, session::Seat};
use crate::{caller::Caller, catalogs::Peer, relay::Reply, ticket::Ticket};
pub use lister::Lister;
pub use reviewed::{Reviewer, is_event_stream, reviewed};
pub use session::Session;

pub async fn serve(caller: &Caller, path: &str, request: Request<Bytes>) -> Result<Reply, Refusal> {
    let (head, body) = request.into_parts();
    let messages = match head.method {
        Method::POST => Some(Messages::read(&body)?),
        Method::GET | Method::DELETE if body.is_empty() => None,
        _ => {
            let message = "An MCP endpoint takes POST, and GET or DELETE without a body.";
            return Err(Code::InvalidRequest.because(message));
        }
    };
    let mut seat = Seat::new(Peer::of(caller.sidecar, &caller.upstream), caller.key.id);
    let carried = carry(caller, &mut seat, path, head, &body, messages.as_ref()).await;
    Ok(carried.unwrap_or_else(|rejection| {
        // A stopped agent learns that first, whatever else is wrong with its request.
        let rejection = caller.standing().err().map_or(rejection, Rejection::from);
        caller.refused(&rejection.refusal);
        seat.refuse(&rejection, messages.as_ref())
    }))
}

async fn carry(
    caller: &Caller,
    seat: &mut Seat,
    path: &str,
    mut head: Parts,
    body: &Bytes,
    messages: Option<&Messages<'_>>,
) -> Result<Reply, Rejection> {
    let all = messages.map(Messages::all).unwrap_or_default();
    seat.find(path, &mut head, all)?;
    let (mut ticket, others) = match messages {
        Some(messages) => {
            mcp::check_headers(&head.headers, messages)?;
            match messages {
                Messages::One(message) => (admit(caller, seat, message).await?, Vec::new()),
                Messages::Batch(batch) => Box::pin(admit_all(caller, seat, batch)).await?,
            }
        }
        None => (caller.admit(&Call::to(Resource::Discovery), None, None).await?, Vec::new()),
    };
    let method = head.method.clone();
    let request = Request::from_parts(head, body.clone());
    let response = match seat.session.as_deref() {
        None | Some(Session::Http(_)) if !caller.upstream.config.is_stdio() => {
            ticket.send("", request).await?.map(Either::Left)
        }
        _ => Box::pin(send_in_session(&mut ticket, seat, request, all)).await?,
    };
    seat.follow(&method, &response);
    // Some clients read any answer to a GET as events, whatever it claims to be.
    let is_stream =
        is_event_stream(&response) || (method == Method::GET && response.status().is_success());
    let mut guard = Guard::new(caller.clone(), seat.clone(), others);
    let refusals = if is_stream { guard.expect(all) } else { None };
    let reply = reviewed(ticket, response, is_stream, guard).await?;
    Ok(match refusals {
        Some(refusals) => session::interleave(reply, refusals),
        None => reply,
    })
}

/// Decides and records one message.
async fn admit(caller: &Caller, seat: &Seat, message: &Message<'_>) -> Result<Ticket, Rejection> {
    let (call, peer) = (message.call()?, &seat.peer);
    if message.tasks()?.iter().any(|id| peer.tasks.get(caller.key.id, id.as_bytes()).is_none()) {
        return Err(Rejection::unknown_task());
    }
    // A handshake is checked by its reply, and a cancellation must pass whatever has changed.
    let listed = match call.uses[..] {
        [Resource::Discovery] if !message.is("tools/list") => None,
        _ => {
            if let Some(session) = seat.session.as_ref().filter(|session| session.is_unlisted()) {
                peer.catalog_for(caller, &call).await?;
                if caller.allows(&call, None).is_ok() {
                    Box::pin(peer.lister.compare(peer, session)).await?;
                }
            }
            Some(peer.catalog_for(caller, &call).await?)
        }
    };
    Ok(caller.admit(&call, listed.as_ref().map(|listed| &listed.catalog), None).await?)
}

/// Each message of a batch is a call of its own. If one is refused, none is sent.
async fn admit_all(
    caller: &Caller,
    seat: &Seat,
    batch: &[Message<'_>],
) -> Result<(Ticket, Vec<Ticket>), Rejection> {
    let mut tickets: Vec<Ticket> = Vec::new();
    for message in batch {
        match admit(caller, seat, message).await {
            Ok(ticket) => tickets.push(ticket),
            Err(rejection) => {
                tickets.iter_mut().for_each(|ticket| ticket.end(End::Cut));
                return Err(rejection);
            }
        }
    }
    Ok((tickets.remove(0), tickets))
}

async fn send_in_session(
    ticket: &mut Ticket,
    seat: &mut Seat,
    request: Request<Bytes>,
    messages: &[Message<'_>],
) -> Result<Response<session::Body>, Refusal> {
    let response = ticket.wait(seat.send(request, messages)).await?;
    ticket.status = Some(response.status());
    Ok(response)
}

fn bare<B: Default>(status: StatusCode) -> Response<B> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}
