//! Passes a reply on as it arrives, until it ends or the call is cut.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use bytes::{Bytes, BytesMut};
use http::{Response, header};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::body::{Body, Frame};
use remit_policy::refusal::Refusal;

use crate::ticket::Ticket;

/// Chunks that are already here go on together, up to this size. None waits for another.
const JOINED_BYTES: usize = 32 << 10;

/// What the sidecar answers with. An error aborts the response.
pub type Reply = Response<UnsyncBoxBody<Bytes, Refusal>>;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A protocol's view of a reply on its way through.
pub trait Tap: Send + Unpin + 'static {
    /// What to pass on in place of this chunk. A tap that changes lengths removes `Content-Length`.
    fn chunk(&mut self, chunk: Bytes) -> Result<Bytes, Refusal>;

    /// As [`chunk`](Self::chunk), for one that is known to be the last.
    fn last_chunk(&mut self, chunk: Bytes) -> Result<Bytes, Refusal> {
        self.chunk(chunk)
    }

    /// The reply has ended: what is still to be passed on.
    fn end(&mut self) -> Result<Bytes, Refusal> {
        Ok(Bytes::new())
    }

    /// The bytes that end the stream with this error. Without them, the response is aborted.
    fn interruption(&mut self, _: &Refusal) -> Option<Bytes> {
        None
    }

    /// Called once, however the reply ends, to note usage or an error inside a successful reply.
    fn report(&mut self, _: &mut Ticket) {}
}

/// Passes everything on unread.
impl Tap for () {
    fn chunk(&mut self, chunk: Bytes) -> Result<Bytes, Refusal> {
        Ok(chunk)
    }
}

/// A reply that the sidecar holds whole.
pub fn whole(response: Response<impl Into<Bytes>>) -> Reply {
    let (mut head, body) = response.into_parts();
    head.headers.remove(header::CONTENT_LENGTH);
    Response::from_parts(
        head,
        Full::new(body.into()).map_err(|never| match never {}).boxed_unsync(),
    )
}

pub fn relay<B>(ticket: Ticket, response: Response<B>, tap: impl Tap) -> Reply
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    let sized = response.headers().contains_key(header::CONTENT_LENGTH);
    response.map(|source| {
        Relay { source: Some(source), tap, ticket, sized, ending: Ending::Open }.boxed_unsync()
    })
}

struct Relay<B: Body, T: Tap> {
    /// Dropped as soon as it is finished with, which frees or closes the upstream's connection.
    source: Option<B>,
    tap: T,
    ticket: Ticket,
    /// The client expects an exact length, so there is no room for an error event.
    sized: bool,
    ending: Ending,
}

enum Ending {
    Open,
    Complete,
    Interrupted,
    /// hyper drops what it has not yet written when a body fails, so it gets one turn to write.
    Flushing(Refusal),
    Aborted(Refusal),
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin, T: Tap> Relay<B, T> {
    /// The next bytes for the client, which may be none.
    fn poll_piece(&mut self, cx: &mut Context) -> Poll<Result<Bytes, Refusal>> {
        if let Poll::Ready(refusal) = self.ticket.poll_cut(cx) {
            return Poll::Ready(Err(refusal.clone()));
        }
        let Some(source) = &mut self.source else { return Poll::Ready(Ok(Bytes::new())) };
        let (piece, ended) = match std::task::ready!(Pin::new(&mut *source).poll_frame(cx)) {
            Some(Ok(frame)) if source.is_end_stream() => {
                (self.tap.last_chunk(frame.into_data().unwrap_or_default())?, true)
            }
            Some(Ok(frame)) => (self.tap.chunk(frame.into_data().unwrap_or_default())?, false),
            Some(Err(error)) => {
                return Poll::Ready(Err(self.ticket.failed(&anyhow::anyhow!(error.into()))));
            }
            None => (Bytes::new(), true),
        };
        if !ended {
            return Poll::Ready(Ok(piece));
        }
        let rest = self.tap.end()?;
        (self.source, self.ending) = (None, Ending::Complete);
        Poll::Ready(Ok(if rest.is_empty() { piece } else { [piece, rest].concat().into() }))
    }

    fn interrupt(&mut self, refusal: Refusal) -> Bytes {
        let refusal = self.ticket.stopped(refusal);
        let event = self.tap.interruption(&refusal).filter(|_| !self.sized);
        self.source = None;
        self.ending = if event.is_some() { Ending::Interrupted } else { Ending::Flushing(refusal) };
        event.unwrap_or_default()
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin, T: Tap> Body for Relay<B, T> {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let this = self.get_mut();
        let (mut first, mut joined) = (Bytes::new(), BytesMut::new());
        while this.source.is_some() && first.len() + joined.len() < JOINED_BYTES {
            let Poll::Ready(piece) = this.poll_piece(cx) else { break };
            let piece = piece.unwrap_or_else(|refusal| this.interrupt(refusal));
            if first.is_empty() && joined.is_empty() {
                first = piece;
            } else if !piece.is_empty() {
                joined.extend_from_slice(&std::mem::take(&mut first));
                joined.extend_from_slice(&piece);
            }
        }
        let bytes = if joined.is_empty() { first } else { joined.freeze() };
        if !bytes.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(bytes))));
        }
        match &this.ending {
            Ending::Open => Poll::Pending,
            Ending::Complete | Ending::Interrupted => Poll::Ready(None),
            Ending::Aborted(refusal) => Poll::Ready(Some(Err(refusal.clone()))),
            Ending::Flushing(refusal) => {
                this.ending = Ending::Aborted(refusal.clone());
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.ending, Ending::Complete | Ending::Interrupted)
    }
}

impl<B: Body, T: Tap> Drop for Relay<B, T> {
    fn drop(&mut self) {
        self.tap.report(&mut self.ticket);
        // hyper never polls the body of a reply that cannot have one.
        if matches!(self.ending, Ending::Complete)
            || self.source.as_ref().is_some_and(Body::is_end_stream)
        {
            self.ticket.complete();
        } else if let Poll::Ready(refusal) =
            self.ticket.poll_cut(&Context::from_waker(Waker::noop()))
        {
            self.ticket.stopped(refusal.clone());
        }
    }
}
