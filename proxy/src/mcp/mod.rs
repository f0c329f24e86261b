//! Calls to MCP upstreams.

mod conversation;
mod guard;
mod lister;
mod parked;
mod reviewed;
mod session;
mod stdio;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, request::Parts};
use http_body_util::Either;
use remit_policy::{
    call::{Call, Resource},
    ledger::End,
    refusal::{Code, Refusal},
};
use remit_protocols::mcp::{self, Message, Messages, Rejection};
use tokio::time::timeout;

use self::{guard::Guard, parked::Parked, session::Seat};
use crate::{
    caller::Caller,
    catalogs::{Listed, Peer},
    relay::{Reply, whole},
    ticket::Ticket,
};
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
        let rejection =
            caller.standing(caller.sidecar.clock.now()).err().map_or(rejection, Rejection::from);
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
    caller.trace.carries(all.first());
    seat.find(path, &mut head, all)?;
    let (mut ticket, others) = match messages {
        Some(messages) => {
            mcp::check_headers(&head.headers, messages)?;
            match messages {
                Messages::One(message) => {
                    let (call, listed) = prepare(caller, seat, message).await?;
                    (seat.peer.admit(caller, &call, listed.as_ref()).await?, Vec::new())
                }
                Messages::Batch(batch) => Box::pin(admit_all(caller, seat, batch)).await?,
            }
        }
        None => (caller.admit(&Call::to(Resource::Discovery), None, None).await?, Vec::new()),
    };
    let method = head.method.clone();
    let mut request = Request::from_parts(head, body.clone());
    let response = match seat.session.as_deref() {
        Some(Session::Sse { parked, .. }) => {
            let tickets = [ticket].into_iter().chain(others);
            return Ok(Box::pin(post_for_stream(seat, parked, tickets, request, all)).await?);
        }
        None | Some(Session::Http(_)) if !caller.upstream.config.is_stdio() => {
            ticket.send("", &mut request).await?.map(Either::Left)
        }
        _ => Box::pin(send_to_child(&mut ticket, seat, request, all)).await?,
    };
    seat.follow(&method, &response);
    // Some clients read any answer to a GET as events, whatever it claims to be.
    let is_stream =
        is_event_stream(&response) || (method == Method::GET && response.status().is_success());
    let mut guard = Guard::new(caller.clone(), seat.clone(), others);
    guard.call_id = all
        .first()
        .filter(|first| first.is("tools/call"))
        .and_then(|first| first.id)
        .map(Into::into);
    let refusals = if is_stream { guard.expect(all) } else { None };
    let reply = reviewed(&seat.peer, ticket, response, is_stream, guard).await?;
    Ok(match refusals {
        Some(refusals) => session::interleave(reply, refusals),
        None => reply,
    })
}

/// What a message asks for, and the catalog to decide it by.
async fn prepare<'a>(
    caller: &Caller,
    seat: &Seat,
    message: &Message<'a>,
) -> Result<(Call<'a>, Option<Arc<Listed>>), Rejection> {
    let (call, peer) = (message.call()?, &seat.peer);
    if message.tasks()?.iter().any(|id| peer.tasks.get(caller.key.id, id.as_bytes()).is_none()) {
        return Err(Rejection::unknown_task());
    }
    // A handshake is checked by its reply, and a cancellation must pass whatever has changed.
    if call.uses == [Resource::Discovery] && !message.is("tools/list") {
        return Ok((call, None));
    }
    if let Some(session) = seat.session.as_ref().filter(|session| session.is_unlisted()) {
        peer.catalog_for(caller, &call).await?;
        if caller.allows(&call, None).is_ok() {
            Box::pin(peer.lister.compare(peer, session)).await?;
        }
    }
    let listed = peer.catalog_for(caller, &call).await?;
    Ok((call, Some(listed)))
}

/// Each message of a batch is a call of its own. If one is refused, none is sent.
async fn admit_all(
    caller: &Caller,
    seat: &Seat,
    batch: &[Message<'_>],
) -> Result<(Ticket, Vec<Ticket>), Rejection> {
    let mut calls = Vec::new();
    // Before any is recorded as allowed, or uses up an approval.
    for message in batch {
        caller.trace.carries(Some(message));
        let (call, listed) = prepare(caller, seat, message).await?;
        let allowed = caller.allows(&call, listed.as_ref().map(|listed| &listed.catalog));
        allowed.inspect_err(|refusal| caller.record_refusal(&call, None, refusal))?;
        calls.push((call, listed));
    }
    let mut tickets: Vec<Ticket> = Vec::new();
    for (message, (call, listed)) in batch.iter().zip(&calls) {
        caller.trace.carries(Some(message));
        let ticket = seat.peer.admit(caller, call, listed.as_ref()).await;
        let cut = |_: &Refusal| tickets.iter_mut().for_each(|ticket| ticket.end(End::Cut));
        let ticket = ticket.inspect_err(cut)?;
        tickets.push(ticket);
    }
    Ok((tickets.remove(0), tickets))
}

/// Posts on the 2024 transport. The calls are parked first, since their answers may outrun the 202.
async fn post_for_stream(
    seat: &Seat,
    parked: &Parked,
    tickets: impl Iterator<Item = Ticket>,
    request: Request<Bytes>,
    messages: &[Message<'_>],
) -> Result<Reply, Refusal> {
    let mut ended = Vec::new();
    for (message, ticket) in messages.iter().zip(tickets) {
        match message.request_id() {
            Some(id) => parked.park(id, ticket),
            None => ended.push(ticket),
        }
    }
    let patience = Duration::from_secs(seat.peer.sidecar.args.upstream_timeout.into());
    let sent = timeout(patience, session::send(&seat.peer, seat.session.as_deref(), request)).await;
    let sent = sent.unwrap_or_else(|late| Err(seat.peer.failed(late)));
    let status = sent.map(|response| response.status());
    if !status.as_ref().is_ok_and(StatusCode::is_success) {
        ended.extend(messages.iter().filter_map(|message| parked.take(message.request_id()?)));
    }
    for mut ticket in ended {
        ticket.status = status.as_ref().ok().copied();
        if status.is_ok() { ticket.complete() } else { ticket.end(End::UpstreamFailed) }
    }
    Ok(whole(bare::<Bytes>(status?)))
}

async fn send_to_child(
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
