//! A reply's body with the upstream's secret masked, wherever the chunks are cut.

use std::{
    mem::take,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

use super::credential::Secret;

pub struct Masked<B> {
    body: B,
    secret: Option<Arc<Secret>>,
    /// The end of the last chunk, if it could be the start of the secret.
    held: Bytes,
}

impl<B> Masked<B> {
    pub fn new(body: B, secret: Option<Arc<Secret>>) -> Self {
        Self { body, secret, held: Bytes::new() }
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for Masked<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let Self { body, secret, held } = &mut *self;
        let frame = ready!(Pin::new(&mut *body).poll_frame(cx));
        let Some(secret) = secret else { return Poll::Ready(frame) };
        let Some(frame) = frame.transpose()? else {
            return Poll::Ready((!held.is_empty()).then(|| Ok(Frame::data(take(held)))));
        };
        let mut chunk = frame.into_data().unwrap_or_default();
        if !held.is_empty() {
            chunk = [take(held), chunk].concat().into();
        }
        chunk = secret.mask(&chunk).unwrap_or(chunk);
        if !body.is_end_stream() {
            *held = chunk.split_off(chunk.len() - secret.unfinished(&chunk));
        }
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.held.is_empty() { self.body.size_hint() } else { SizeHint::default() }
    }
}
