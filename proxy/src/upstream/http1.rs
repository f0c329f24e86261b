//! One HTTP/1.1 connection to a server.
//!
//! It has no task, channel or buffer of its own: the call that holds it reads and writes the socket.
//! Beside hyper's client, that saves a tenth of a small call and 16 KB of each open stream.

use std::{
    cell::RefCell,
    io,
    mem::take,
    pin::Pin,
    task::{Context, Poll, ready},
};

use anyhow::Result;
use bytes::{Buf, Bytes, buf::Chain};
use futures_util::FutureExt;
use http::{HeaderMap, Method, Request, StatusCode};
use remit_protocols::http1::{Replies, write_head};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    task::unconstrained,
};
use tokio_util::io::poll_write_buf;

use super::connect::Stream;

const READ_BYTES: usize = 64 << 10;
/// For a body up to this size, a copy costs less than a vectored write.
const COPIED_BYTES: usize = 4 << 10;
const USUAL_HEAD_BYTES: usize = 768;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

pub struct Http1 {
    stream: Stream,
    sending: Sending,
    replies: Replies,
}

enum Sending {
    Busy(Chain<Bytes, Bytes>),
    Done,
    /// The server stopped reading. Its reply may still say why.
    Failed,
}

impl Http1 {
    pub fn new(stream: Stream) -> Self {
        Self { stream, sending: Sending::Done, replies: Replies::default() }
    }

    /// Takes the request's body. It is sent while the reply is polled, since that may come first.
    pub fn start(&mut self, request: &mut Request<Bytes>, origin: &str, extra: &[u8]) {
        let copied = Some(request.body().len()).filter(|&length| length <= COPIED_BYTES);
        let mut head = Vec::with_capacity(USUAL_HEAD_BYTES + copied.unwrap_or(0));
        write_head(&mut head, request, origin, extra);
        if copied.is_some() {
            head.extend_from_slice(&take(request.body_mut()));
        }
        self.sending = Sending::Busy(Bytes::from(head).chain(take(request.body_mut())));
    }

    pub fn poll_head(
        &mut self,
        cx: &mut Context,
        method: &Method,
        headers: &mut HeaderMap,
    ) -> Poll<Result<StatusCode>> {
        loop {
            ready!(self.poll_more(cx))?;
            if let Some(status) = self.replies.head(method, headers)? {
                return Poll::Ready(Ok(status));
            }
        }
    }

    pub fn poll_data(&mut self, cx: &mut Context) -> Poll<Result<Option<Bytes>>> {
        loop {
            let data = self.replies.data()?;
            if data.is_some() || self.remaining() == Some(0) {
                return Poll::Ready(Ok(data));
            }
            ready!(self.poll_more(cx))?;
        }
    }

    pub fn remaining(&self) -> Option<u64> {
        self.replies.remaining()
    }

    pub fn may_continue(&self) -> bool {
        matches!(self.sending, Sending::Done) && self.replies.may_continue()
    }

    /// Whether an idle connection has stayed silent. Anything else means that the server left.
    pub fn is_quiet(&mut self) -> bool {
        // Otherwise tokio's budget for the task would run out, and make a dead one look quiet.
        unconstrained(self.stream.read_u8()).now_or_never().is_none()
    }

    fn poll_more(&mut self, cx: &mut Context) -> Poll<Result<()>> {
        if let Sending::Busy(unsent) = &mut self.sending
            && let Poll::Ready(sent) = poll_send(&mut self.stream, cx, unsent)
        {
            self.sending = if sent.is_ok() { Sending::Done } else { Sending::Failed };
        }
        SCRATCH.with_borrow_mut(|scratch| {
            let mut read = ReadBuf::new(scratch);
            ready!(Pin::new(&mut self.stream).poll_read(cx, &mut read))?;
            match read.filled() {
                [] => self.replies.close()?,
                bytes => self.replies.feed(bytes),
            }
            Poll::Ready(Ok(()))
        })
    }
}

fn poll_send(
    stream: &mut Stream,
    cx: &mut Context,
    unsent: &mut Chain<Bytes, Bytes>,
) -> Poll<io::Result<()>> {
    let mut stream = Pin::new(stream);
    while unsent.has_remaining() {
        let written = if unsent.last_ref().is_empty() {
            let written = ready!(stream.as_mut().poll_write(cx, unsent.chunk()))?;
            unsent.advance(written);
            written
        } else {
            ready!(poll_write_buf(stream.as_mut(), cx, unsent))?
        };
        if written == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
    }
    stream.poll_flush(cx)
}
