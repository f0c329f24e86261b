//! Counts the tokens of a reply as it passes, in bounded memory.

mod backlog;
mod frames;
mod sieve;
mod tally;

use std::sync::LazyLock;

use backlog::Backlog;
use frames::Frames;
pub use frames::frame as aws_frame;
use http::HeaderMap;
use memchr::{memchr, memmem::Finder};
use remit_policy::{call::Usage, refusal::Refusal};
use serde_json::{Value, json};
use sieve::Sieve;

use crate::{
    refusal::{Envelope, status},
    request::media_type,
    sse::{self, Boundaries},
};

/// The API whose reply is being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    OpenAi,
    Responses,
    Anthropic,
    Gemini,
    Interactions,
    Bedrock,
    Ollama,
}

impl Dialect {
    /// About how many bytes of a streamed event are not the model's output.
    fn event_overhead(self) -> u64 {
        match self {
            Self::OpenAi | Self::Gemini => 300,
            Self::Responses | Self::Bedrock => 220,
            Self::Anthropic | Self::Interactions | Self::Ollama => 120,
        }
    }
}

enum Framing {
    Json,
    /// Audio or the like, whose size says nothing about tokens.
    Media,
    Events(Boundaries),
    Lines,
    Frames(Frames),
}

pub struct Meter {
    dialect: Dialect,
    framing: Framing,
    sieve: Sieve,
    backlog: Backlog,
    request_bytes: u64,
    /// The size of the event that is under way, or of a whole plain reply.
    open_bytes: u64,
    /// An estimate of the output in the events that have ended.
    streamed_tokens: u64,
}

impl Meter {
    pub fn new(dialect: Dialect, response_headers: &HeaderMap, request_bytes: usize) -> Self {
        let media = media_type(response_headers);
        let is = |prefix: &str| {
            media.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
        };
        let framing = match () {
            () if is("application/json") => Framing::Json,
            () if is("text/event-stream") => Framing::Events(Boundaries::default()),
            () if is("application/x-ndjson") => Framing::Lines,
            () if is("application/vnd.amazon.eventstream") => Framing::Frames(Frames::default()),
            () if ["audio/", "image/", "video/", "application/octet"].into_iter().any(is) => {
                Framing::Media
            }
            () => Framing::Json,
        };
        let mut sieve = Sieve::new(dialect);
        if dialect == Dialect::Bedrock {
            sieve.tally.read_headers(response_headers);
        }
        let (backlog, request_bytes) = (Backlog::default(), request_bytes as u64);
        Self { dialect, framing, sieve, backlog, request_bytes, open_bytes: 0, streamed_tokens: 0 }
    }

    pub fn feed(&mut self, mut chunk: &[u8]) {
        while !chunk.is_empty() {
            let was_open = self.open_bytes > 0;
            // Where the current event ends, and how many bytes of this chunk count toward its size.
            let (end, size) = match &mut self.framing {
                Framing::Media => return,
                Framing::Json => (None, chunk.len() as u64),
                Framing::Events(boundaries) => {
                    (boundaries.end_of_event(chunk), std::mem::take(&mut boundaries.text_bytes))
                }
                Framing::Lines => with_size(memchr(b'\n', chunk).map(|at| at + 1), chunk),
                Framing::Frames(frames) => with_size(frames.end_of_frame(chunk), chunk),
            };
            let (piece, rest) = chunk.split_at(end.unwrap_or(chunk.len()));
            let is_whole = end.is_some() && !was_open;
            match self.framing {
                Framing::Frames(_) => {}
                _ if !is_whole || mentions(piece, &ERROR, b":null") => self.read(piece),
                _ if !may_carry_usage(piece, self.dialect) => {}
                _ if self.dialect == Dialect::Gemini && self.backlog.hold(piece) => {}
                _ => self.read(piece),
            }
            self.open_bytes += size;
            if end.is_some() {
                self.end_event();
            }
            chunk = rest;
        }
    }

    /// As [`feed`](Self::feed), for the reply's last chunk.
    pub fn feed_last(&mut self, chunk: &[u8]) {
        let is_whole = matches!(self.framing, Framing::Json) && self.open_bytes == 0;
        if !is_whole || self.dialect == Dialect::Ollama || mentions(chunk, &ERROR, b":null") {
            return self.feed(chunk);
        }
        self.open_bytes = chunk.len() as u64;
        self.sieve.feed_whole(chunk);
    }

    fn read(&mut self, piece: &[u8]) {
        if !self.backlog.is_empty() {
            self.sieve.tally = self.backlog.last_tally().unwrap_or(self.sieve.tally);
            self.backlog.clear();
        }
        self.sieve.feed(piece);
    }

    fn end_event(&mut self) {
        /// Anything shorter is a heartbeat or an end marker.
        const SHORTEST_EVENT: u64 = 24;
        let size = std::mem::take(&mut self.open_bytes);
        if size >= SHORTEST_EVENT {
            let output = size.saturating_sub(self.dialect.event_overhead());
            self.streamed_tokens += (output / Usage::BYTES_PER_TOKEN).max(1);
        }
        self.sieve.restart();
    }

    /// Whether the reply, although its status was a success, carried the provider's error.
    pub fn saw_error(&self) -> bool {
        match &self.framing {
            Framing::Frames(frames) => frames.ended_in_error(),
            _ => self.sieve.saw_error,
        }
    }

    /// What the upstream reported, with an estimate for whatever it did not.
    pub fn finish(&self) -> Usage {
        let tally = match &self.framing {
            Framing::Frames(frames) => frames.tally(),
            _ => self.backlog.last_tally().unwrap_or(self.sieve.tally),
        };
        let (input, mut output) = tally.totals();
        let guess = match self.framing {
            Framing::Json | Framing::Media => {
                // A plain reply that counts only input, as for an embedding, generated nothing.
                output = output.or(input.map(|_| 0));
                self.open_bytes.div_ceil(Usage::BYTES_PER_TOKEN)
            }
            _ => self.streamed_tokens,
        };
        Usage {
            input_tokens: input.unwrap_or(self.request_bytes.div_ceil(Usage::BYTES_PER_TOKEN)),
            output_tokens: output.unwrap_or(guess),
            estimated: input.is_none() || output.is_none(),
        }
    }

    /// The bytes that end this stream with an error that its SDK raises. There are none for a plain
    /// reply, or in the middle of an event: break the connection then, since a clean end would pass
    /// for success.
    pub fn interruption(&self, refusal: &Refusal) -> Option<Vec<u8>> {
        let status = status(refusal.code);
        let error = |envelope: Envelope| envelope.value(status, refusal);
        let event = |name, data: Value| sse::event(name, data.to_string().as_bytes());
        Some(match (&self.framing, self.dialect) {
            _ if self.open_bytes > 0 => return None,
            (Framing::Json | Framing::Media, _) => return None,
            (Framing::Lines, _) => format!("{}\n", error(Envelope::Ollama)).into_bytes(),
            (Framing::Frames(_), _) => {
                frames::exception(status, &error(Envelope::Bedrock).to_string())
            }
            // Its SDK hands an error event to the caller like any other, and carries on.
            (_, Dialect::Interactions) => return None,
            (_, Dialect::Anthropic) => event(Some("error"), error(Envelope::Anthropic)),
            (_, Dialect::Gemini) => event(None, error(Envelope::Google)),
            // The flat fields are the documented event; the nested error is what makes SDKs raise.
            (_, Dialect::Responses) => event(
                Some("error"),
                json!({
                    "type": "error",

                    "code": refusal.code,
                    "message": refusal.message,
                    "param": null,
                    "error": error(Envelope::OpenAi)["error"],
                }),
            ),
            _ => event(None, error(Envelope::OpenAi)),
        })
    }
}

fn with_size(end: Option<usize>, chunk: &[u8]) -> (Option<usize>, u64) {
    (end, end.unwrap_or(chunk.len()) as u64)
}

static USAGE: LazyLock<Finder> = LazyLock::new(|| Finder::new("\"usage"));
static OLLAMA_COUNT: LazyLock<Finder> = LazyLock::new(|| Finder::new("eval_count"));
static ERROR: LazyLock<Finder> = LazyLock::new(|| Finder::new("\"error\""));

/// With `include_usage`, every event has a `usage`, and all but the last are null.
fn may_carry_usage(event: &[u8], dialect: Dialect) -> bool {
    match dialect {
        Dialect::Ollama => OLLAMA_COUNT.find(event).is_some(),
        _ => mentions(event, &USAGE, b"\":null"),
    }
}

fn mentions(mut event: &[u8], word: &Finder, unless_before: &[u8]) -> bool {
    while let Some(at) = word.find(event) {
        event = &event[at + word.needle().len()..];
        if !event.starts_with(unless_before) {
            return true;
        }
    }
    false
}
