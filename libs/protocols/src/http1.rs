//! The client's side of HTTP/1.1, framed as RFC 9112 says. httparse reads the syntax.

use std::mem::{MaybeUninit, take};

use bytes::{Buf, Bytes};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode,
    header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING},
};
use httparse::{ParserConfig, Status};

/// Also the limit for trailers, and for the line that gives a chunk's size.
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 128;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("its reply is not HTTP: {0}")]
    Syntax(#[from] httparse::Error),
    #[error("its reply has {0}")]
    Has(&'static str),
    #[error("it closed the connection before its reply was complete")]
    Closed,
}

/// Everything before the body. `extra` is whole header lines, such as `Host`.
pub fn write_head(out: &mut Vec<u8>, request: &Request<Bytes>, origin: &str, extra: &[u8]) {
    let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
    for word in [request.method().as_str(), " ", origin, target, " HTTP/1.1\r\n"] {
        out.extend_from_slice(word.as_bytes());
    }
    out.extend_from_slice(extra);
    let mut line = |name: &HeaderName, value: &[u8]| {
        out.extend_from_slice(name.as_ref());
        out.extend_from_slice(b": ");
        out.extend_from_slice(value);
        out.extend_from_slice(b"\r\n");
    };
    let mut sized = !request.body().is_empty();
    for (name, value) in request.headers() {
        match *name {
            CONTENT_LENGTH | TRANSFER_ENCODING => sized = true,
            _ => line(name, value.as_bytes()),
        }
    }
    if sized {
        line(&CONTENT_LENGTH, itoa::Buffer::new().format(request.body().len()).as_bytes());
    }
    out.extend_from_slice(b"\r\n");
}

/// Reads the replies on one connection. It holds only the bytes that it has yet to give out.
#[derive(Default)]
pub struct Replies {
    received: Bytes,
    next: Next,
    closes: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Next {
    #[default]
    Head,
    Bytes(u64),
    UntilClosed,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
}

impl Replies {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.received = [&self.received, bytes].concat().into();
    }

    /// The server has sent all that it will.
    pub fn close(&mut self) -> Result<(), Error> {
        self.closes = true;
        if self.next != Next::UntilClosed {
            return Err(Error::Closed);
        }
        self.next = Next::Head;
        Ok(())
    }

    /// The status of the final reply to this method, once its head is here. That fills `headers`.
    pub fn head(
        &mut self,
        method: &Method,
        headers: &mut HeaderMap,
    ) -> Result<Option<StatusCode>, Error> {
        loop {
            let Some(status) = self.any_head(headers)? else { return self.wait() };
            match status {
                StatusCode::SWITCHING_PROTOCOLS => return Err(Error::Has("an unasked upgrade")),
                _ if status.is_informational() => continue,
                StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED => self.next = Next::Head,
                _ if method == Method::HEAD => self.next = Next::Head,
                _ => {}
            }
            return Ok(Some(status));
        }
    }

    fn any_head(&mut self, headers: &mut HeaderMap) -> Result<Option<StatusCode>, Error> {
        let mut room = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut []);
        let Status::Complete(end) = ParserConfig::default().parse_response_with_uninit_headers(
            &mut head,
            &self.received,
            &mut room,
        )?
        else {
            return Ok(None);
        };
        let (mut length, mut chunked, mut closes) = (None, false, head.version == Some(0));
        headers.clear();
        for &httparse::Header { name, value } in &*head.headers {
            let name = HeaderName::try_from(name).map_err(|_| httparse::Error::HeaderName)?;
            match name {
                CONTENT_LENGTH => match (length.replace(decimal(value)?), length) {
                    (None, _) => {}
                    (earlier, now) if earlier == now => continue,
                    _ => return Err(Error::Has("two lengths")),
                },
                TRANSFER_ENCODING if value.eq_ignore_ascii_case(b"chunked") => chunked = true,
                TRANSFER_ENCODING if value.eq_ignore_ascii_case(b"identity") => continue,
                TRANSFER_ENCODING => return Err(Error::Has("an unasked transfer coding")),
                CONNECTION => {
                    let mut options = value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
                    closes |= options.any(|option| option.eq_ignore_ascii_case(b"close"));
                }
                _ => {}
            }
            let value = HeaderValue::from_maybe_shared(self.received.slice_ref(value));
            headers.append(name, value.map_err(|_| httparse::Error::HeaderValue)?);
        }
        let status = head.code.and_then(|code| StatusCode::from_u16(code).ok());
        // With both framings, whatever sits in between may have read the other.
        self.closes |= closes || (chunked && length.is_some());
        self.next = match length {
            _ if chunked => Next::ChunkSize,
            Some(0) => Next::Head,
            Some(length) => Next::Bytes(length),
            None => Next::UntilClosed,
        };
        self.received.advance(end);
        Ok(Some(status.ok_or(httparse::Error::Status)?))
    }

    /// The next piece of the body. There is none if more must be fed, or if the reply has ended.
    pub fn data(&mut self) -> Result<Option<Bytes>, Error> {
        while !self.received.is_empty() {
            let (skipped, next) = match self.next {
                Next::Head => return Ok(None),
                Next::UntilClosed => return Ok(Some(take(&mut self.received))),
                Next::Bytes(left) => return Ok(Some(self.up_to(left, Next::Bytes, Next::Head))),
                Next::Chunk(left) => {
                    return Ok(Some(self.up_to(left, Next::Chunk, Next::ChunkEnd)));
                }
                Next::ChunkEnd => match self.received[..] {
                    [b'\r'] => return Ok(None),
                    [b'\r', b'\n', ..] => (2, Next::ChunkSize),
                    _ => return Err(BAD_CHUNK),
                },
                // httparse takes an empty line for the last chunk.
                Next::ChunkSize if !self.received[0].is_ascii_hexdigit() => return Err(BAD_CHUNK),
                Next::ChunkSize => match httparse::parse_chunk_size(&self.received) {
                    Ok(Status::Complete((line, 0))) => (line, Next::Trailers),
                    Ok(Status::Complete((line, size))) => (line, Next::Chunk(size)),
                    Ok(Status::Partial) => return self.wait(),
                    Err(_) => return Err(BAD_CHUNK),
                },
                Next::Trailers => match trailers_end(&self.received)? {
                    Status::Complete(end) => (end, Next::Head),
                    Status::Partial => return self.wait(),
                },
            };
            self.received.advance(skipped);
            self.next = next;
        }
        // An empty slice would keep its whole read in memory.
        self.received = Bytes::new();
        Ok(None)
    }

    fn up_to(&mut self, left: u64, more: fn(u64) -> Next, after: Next) -> Bytes {
        let here = left.min(self.received.len() as u64);
        self.next = if here < left { more(left - here) } else { after };
        self.received.split_to(here as usize)
    }

    fn wait<T>(&self) -> Result<Option<T>, Error> {
        if self.received.len() > MAX_HEAD_BYTES {
            return Err(Error::Has("more than 64 KiB of headers"));
        }
        Ok(None)
    }

    /// How much of the body is still to come, if that is known.
    pub fn remaining(&self) -> Option<u64> {
        match self.next {
            Next::Head => Some(0),
            Next::Bytes(left) => Some(left),
            _ => None,
        }
    }

    /// Whether another request may follow: the reply has ended, and nothing came after it.
    pub fn may_continue(&self) -> bool {
        self.next == Next::Head && !self.closes && self.received.is_empty()
    }
}

const BAD_CHUNK: Error = Error::Has("a malformed chunk");

fn decimal(digits: &[u8]) -> Result<u64, Error> {
    let plain = str::from_utf8(digits).ok().filter(|text| !text.starts_with('+'));
    plain.and_then(|text| text.parse().ok()).ok_or(Error::Has("a length that is not a number"))
}

#[inline(never)]
fn trailers_end(bytes: &[u8]) -> httparse::Result<usize> {
    Ok(match httparse::parse_headers(bytes, &mut [httparse::EMPTY_HEADER; MAX_HEADERS])? {
        Status::Complete((end, _)) => Status::Complete(end),
        Status::Partial => Status::Partial,
    })
}
