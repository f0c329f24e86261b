//! Passes on a reply whose JSON messages must each be reviewed whole.

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, header};
use hyper::body::Body;
use remit_policy::refusal::Refusal;
use remit_protocols::mcp::{Edit, Events};

use crate::{
    catalogs::Peer,
    relay::{BoxError, Reply, Tap, relay, whole},
    ticket::Ticket,
    upstream::credential::Secret,
};

pub trait Reviewer: Send + Unpin + 'static {
    /// Takes a body, or an event's name and data.
    fn review(&mut self, event: Option<&[u8]>, data: &[u8]) -> Result<Edit, Refusal>;

    /// The events that end a stream with this error, if there are any.
    fn interruption(&mut self, refusal: &Refusal) -> Vec<u8>;

    /// Called once, however the reply ends.
    fn conclude(&mut self, ticket: &mut Ticket);
}

/// Passes a stream on event by event, and anything else once it has all come.
pub async fn reviewed<B>(
    peer: &Peer,
    mut ticket: Ticket,
    mut response: Response<B>,
    is_stream: bool,
    mut reviewer: impl Reviewer,
) -> Result<Reply, Refusal>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    // A client would inflate it, and find in it what was never checked.
    if response.headers().get_all(header::CONTENT_ENCODING).iter().any(|kind| kind != "identity") {
        return Err(ticket.failed(&anyhow::anyhow!("it compressed its reply unasked")));
    }
    let secret = peer.secret().and_then(Result::ok);
    if is_stream {
        response.headers_mut().remove(header::CONTENT_LENGTH);
        let tap = Stream { reviewer, secret, events: Events::default(), cleared: Vec::new() };
        return Ok(relay(ticket, response, tap));
    }
    let (head, body) = response.into_parts();
    let body = ticket.collect(body).await?;
    let body = match reviewer.review(None, &body) {
        Ok(Edit::Keep) => body,
        Ok(Edit::Replace(text)) => text.into(),
        Ok(Edit::Drop) => Bytes::new(),
        // An error page is no message, and its status matters to the client.
        Err(_) if !head.status.is_success() => body,
        Err(refusal) => return Err(ticket.stopped(refusal)),
    };
    reviewer.conclude(&mut ticket);
    ticket.complete();
    Ok(whole(Response::from_parts(head, masked(secret.as_deref(), body))))
}

/// JSON-RPC reports errors with status 200, and an error likes to quote the credential.
fn masked(secret: Option<&Secret>, bytes: Bytes) -> Bytes {
    secret.and_then(|secret| secret.mask(&bytes)).unwrap_or(bytes)
}

pub fn is_event_stream<B>(response: &Response<B>) -> bool {
    const MEDIA_TYPE: &[u8] = b"text/event-stream";
    let kind = response.headers().get(header::CONTENT_TYPE);
    let start = kind.and_then(|kind| kind.as_bytes().get(..MEDIA_TYPE.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(MEDIA_TYPE))
}

struct Stream<R> {
    reviewer: R,
    secret: Option<Arc<Secret>>,
    events: Events,
    /// Events that have been reviewed, and not yet passed on.
    cleared: Vec<u8>,
}

impl<R> Stream<R> {
    fn release(&mut self) -> Bytes {
        masked(self.secret.as_deref(), std::mem::take(&mut self.cleared).into())
    }
}

impl<R: Reviewer> Tap for Stream<R> {
    fn chunk(&mut self, chunk: Bytes) -> Result<Bytes, Refusal> {
        self.events
            .feed(&chunk, &mut self.cleared, |name, data| self.reviewer.review(name, data))?;
        Ok(self.release())
    }

    fn end(&mut self) -> Result<Bytes, Refusal> {
        self.events.finish(&mut self.cleared, |name, data| self.reviewer.review(name, data))?;
        Ok(self.release())
    }

    fn interruption(&mut self, refusal: &Refusal) -> Option<Bytes> {
        self.cleared.extend(self.reviewer.interruption(refusal));
        (!self.cleared.is_empty()).then(|| self.release())
    }

    fn report(&mut self, ticket: &mut Ticket) {
        self.reviewer.conclude(ticket);
    }
}
