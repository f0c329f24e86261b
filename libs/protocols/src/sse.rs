//! Server-sent events, split as the standard says and with their bytes kept.

use std::borrow::Cow;

use memchr::memchr2;
use remit_policy::refusal::{Code, Refusal};

/// Finds where events end in a stream, however it is cut, and holds none of it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Boundaries {
    in_line: bool,
    after_cr: bool,
    in_event: bool,
    /// How many bytes have passed that were not line endings.
    pub text_bytes: u64,
}

impl Boundaries {
    /// How many of these bytes finish the current event, or `None` if it goes on past them.
    pub fn end_of_event(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            let ends_crlf = std::mem::replace(&mut self.after_cr, byte == b'\r') && byte == b'\n';
            if !matches!(byte, b'\r' | b'\n') {
                (self.in_line, self.in_event) = (true, true);
                let line = memchr2(b'\r', b'\n', &bytes[at..]).unwrap_or(bytes.len() - at);
                (at, self.text_bytes) = (at + line, self.text_bytes + line as u64);
                continue;
            }
            at += 1;
            let blank = if ends_crlf { !self.in_event } else { !std::mem::take(&mut self.in_line) };
            if blank {
                if self.after_cr && bytes.get(at) == Some(&b'\n') {
                    (self.after_cr, at) = (false, at + 1);
                }
                self.in_event = false;
                return Some(at);
            }
        }
        None
    }
}

/// Gathers a stream's chunks into whole events.
pub struct Splitter {
    boundaries: Boundaries,
    pending: Vec<u8>,
    max_event_bytes: usize,
}

impl Splitter {
    pub fn new(max_event_bytes: usize) -> Self {
        Self { boundaries: Boundaries::default(), pending: Vec::new(), max_event_bytes }
    }

    /// Passes on each event that this chunk completes. Comments and stray blank lines come as
    /// events without data, so the events and [`pending`](Self::pending) add up to the stream.
    pub fn feed(
        &mut self,
        mut chunk: &[u8],
        mut each: impl FnMut(Event) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        while !chunk.is_empty() {
            let end = self.boundaries.end_of_event(chunk);
            let (piece, rest) = chunk.split_at(end.unwrap_or(chunk.len()));
            if self.pending.len() + piece.len() > self.max_event_bytes {
                return Err(Code::UpstreamFailed.because(format!(
                    "The upstream sent an event of more than {} bytes.",
                    self.max_event_bytes
                )));
            }
            match end {
                Some(_) if self.pending.is_empty() => each(Event { raw: piece })?,
                Some(_) => {
                    self.pending.extend_from_slice(piece);
                    each(Event { raw: &std::mem::take(&mut self.pending) })?;
                }
                None => self.pending.extend_from_slice(piece),
            }
            chunk = rest;
        }
        Ok(())
    }

    /// The start of an event that has not ended. Some clients act on it when the stream closes.
    pub fn pending(&self) -> &[u8] {
        &self.pending
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// As it was sent, with its closing blank line.
    pub raw: &'a [u8],
}

impl<'a> Event<'a> {
    /// Its `data` lines, joined.
    pub fn data(&self) -> Option<Cow<'a, [u8]>> {
        self.values(b"data").map(Cow::Borrowed).reduce(|mut data, line| {
            data.to_mut().push(b'\n');
            data.to_mut().extend_from_slice(&line);
            data
        })
    }

    pub fn name(&self) -> Option<&'a [u8]> {
        self.values(b"event").last()
    }

    pub fn id(&self) -> Option<&'a [u8]> {
        self.values(b"id").last()
    }

    /// The same event with other data.
    pub fn with_data(&self, data: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(data.len() + 64);
        for line in self.lines().filter(|line| value(line, b"data").is_none()) {
            out.extend_from_slice(line);
            out.push(b'\n');
        }
        out.extend(event(None, data));
        out
    }

    fn lines(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        lines(self.raw.strip_prefix("\u{feff}".as_bytes()).unwrap_or(self.raw))
    }

    fn values(&self, field: &'static [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.lines().filter_map(move |line| value(line, field))
    }
}

/// A new event. Blank lines in `data`, which mean nothing in JSON, are left out.
pub fn event(name: Option<&str>, data: &[u8]) -> Vec<u8> {
    let mut out = name.map(|name| format!("event: {name}\n").into_bytes()).unwrap_or_default();
    for line in lines(data) {
        out.extend_from_slice(b"data: ");
        out.extend_from_slice(line);
        out.push(b'\n');
    }
    out.push(b'\n');
    out
}

/// The lines that are not blank.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ends = memchr::memchr2_iter(b'\r', b'\n', text).chain([text.len()]);
    ends.scan(0, |start, end| Some(&text[std::mem::replace(start, end + 1)..end]))
        .filter(|line| !line.is_empty())
}

fn value<'a>(line: &'a [u8], field: &[u8]) -> Option<&'a [u8]> {
    match line.strip_prefix(field)? {
        [b':', b' ', value @ ..] | [b':', value @ ..] | value @ [] => Some(value),
        _ => None,
    }
}
