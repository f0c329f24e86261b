//! A child's messages as an HTTP reply.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderValue, Response, header};
use hyper::body::Frame;
use parking_lot::Mutex;
use remit_protocols::sse;
use tokio::sync::mpsc;

use super::routes::{Delivery, Routes};

pub type Replies = mpsc::Receiver<Delivery>;

/// Tells the child when a client hangs up or is cut off, since a pipe cannot show that.
pub struct Hangup {
    pub routes: Arc<Mutex<Routes>>,
    pub input: mpsc::WeakSender<String>,
}

impl Drop for Hangup {
    fn drop(&mut self) {
        let (abandoned, Some(input)) = (self.routes.lock().abandoned(), self.input.upgrade())
        else {
            return;
        };
        for id in abandoned {
            let params = format!(r#"{{"requestId":{id}}}"#);
            let cancel = format!(
                r#"{{"jsonrpc":"2.0","method":"notifications/cancelled","params":{params}}}"#
            );
            input.try_send(cancel).ok();
        }
    }
}

#[derive(Default)]
pub struct Body {
    first: Option<Bytes>,
    rest: Option<Replies>,
    /// Dropped after `rest`, so that it finds the request abandoned.
    _hangup: Option<Hangup>,
}

pub fn json(text: String) -> Response<Body> {
    typed("application/json", Body { first: Some(text.into()), rest: None, _hangup: None })
}

pub fn events(first: Option<String>, rest: Replies, hangup: Option<Hangup>) -> Response<Body> {
    typed("text/event-stream", Body { first: first.map(event), rest: Some(rest), _hangup: hangup })
}

fn event(message: String) -> Bytes {
    sse::event(Some("message"), message.as_bytes()).into()
}

fn typed(kind: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let bytes = match (self.first.take(), &mut self.rest) {
            (None, Some(rest)) => ready!(rest.poll_recv(cx)).map(|(message, _)| event(message)),
            (first, _) => first,
        };
        Poll::Ready(bytes.map(|bytes| Ok(Frame::data(bytes))))
    }
}
