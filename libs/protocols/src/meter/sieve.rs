//! Picks usage and errors out of JSON that arrives in pieces, keeping nothing else.
//!
//! It follows the nesting, so a `usage` in a tool's arguments or an echoed schema is never taken
//! for the real one. Text outside any object, such as `data:` or the brackets of Gemini's streamed
//! array, is ignored.

use std::sync::LazyLock;

use memchr::memmem::FinderRev;

use super::{Dialect, tally::Tally};
use crate::json::find_any;

const MAX_KEY_BYTES: usize = 32;
const MAX_USAGE_BYTES: usize = 64 << 10;
const TAIL_BYTES: usize = 1 << 10;

static LAST_USAGE: LazyLock<FinderRev> = LazyLock::new(|| FinderRev::new("\"usage\":"));

/// A member that holds usage or an error, or leads to one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Member {
    /// An object of counts.
    Usage,
    /// Ollama gives its counts at the top level.
    Count(&'static str),
    /// An error, if it is an object or text.
    Error,
    /// What kind of event this is, which may be `error`.
    Type,
    /// A whole reply inside an event. Anthropic's comes first, before any output.
    Wrapper { is_start: bool },
}

#[derive(Default)]
struct Position {
    depth: usize,
    /// Whether the depth has been back to zero.
    left_an_object: bool,
    in_string: bool,
    after_backslash: bool,
    /// The start of the latest string at a depth whose keys matter, and its whole length.
    key: [u8; MAX_KEY_BYTES],
    key_bytes: usize,
    /// Inside a wrapper: whether it is the start of a stream.
    wrapper: Option<bool>,
    /// The member whose value is being kept, and the depth of its key.
    keeping: Option<(Member, usize)>,
}

pub(super) struct Sieve {
    pub tally: Tally,
    pub saw_error: bool,
    dialect: Dialect,
    at: Position,
    value: Vec<u8>,
}

impl Sieve {
    pub fn new(dialect: Dialect) -> Self {
        let (tally, at, value) = Default::default();
        Self { tally, saw_error: false, dialect, at, value }
    }

    /// Forgets an event that has ended, however malformed it was.
    pub fn restart(&mut self) {
        self.at = Position::default();
    }

    /// Reads a whole reply. Usage usually comes last, and then the text before it is not read.
    pub fn feed_whole(&mut self, reply: &[u8]) {
        // Only outside a string can a comma be followed by a bare quote.
        let tail = reply.len().saturating_sub(TAIL_BYTES);
        let last = LAST_USAGE.rfind(&reply[tail..]).map(|at| tail + at);
        let last = last.filter(|&at| reply[..at].trim_ascii_end().ends_with(b","));
        if let Some(at) = last.filter(|_| reply.starts_with(b"{")) {
            let before = self.tally;
            self.at.depth = 1;
            if self.close_object(&reply[at..]) {
                return;
            }
            (self.tally, self.saw_error, self.at) = (before, false, Position::default());
        }
        self.feed(reply);
    }

    /// Whether these members end the object that is open, and nothing follows it.
    fn close_object(&mut self, members: &[u8]) -> bool {
        let Some(inside) = members.trim_ascii_end().strip_suffix(b"}") else { return false };
        self.feed(inside);
        let is_outermost = self.at.depth == 1 && !self.at.left_an_object;
        self.feed(b"}");
        is_outermost
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        let (mut next, mut kept_from) = (0, 0);
        while next < bytes.len() {
            if self.at.in_string {
                next = self.string(bytes, next);
                continue;
            }
            let found = match self.at.depth {
                0 => find_any(bytes, next, *b"{"),
                _ if self.reads_keys() => find_any(bytes, next, *b"\"{}[]:,"),
                _ => find_any(bytes, next, *b"\"{}[]"),
            };
            let Some(mark) = found else { break };
            next = mark + 1;
            if let (b',' | b'}', Some((member, depth))) = (bytes[mark], self.at.keeping)
                && depth == self.at.depth
            {
                self.keep(&bytes[kept_from..mark]);
                self.record(member);
            }
            match bytes[mark] {
                b'"' => (self.at.in_string, self.at.key_bytes) = (true, 0),
                b'{' | b'[' => self.at.depth += 1,
                b'}' | b']' => {
                    self.at.depth -= 1;
                    self.at.left_an_object |= self.at.depth == 0;
                }
                b':' if self.at.keeping.is_none() => {
                    self.enter_member();
                    kept_from = next;
                }
                _ => {}
            }
        }
        if self.at.keeping.is_some() {
            self.keep(&bytes[kept_from..]);
        }
    }

    fn reads_keys(&self) -> bool {
        self.at.depth == 1 || (self.at.depth == 2 && self.at.wrapper.is_some())
    }

    /// Moves through a string, as far as its end or its next escape.
    #[inline]
    fn string(&mut self, bytes: &[u8], start: usize) -> usize {
        let skipped = usize::from(std::mem::take(&mut self.at.after_backslash));
        let mark = find_any(bytes, start + skipped, *b"\"\\");
        let mut end = mark.unwrap_or(bytes.len());
        match mark.map(|mark| bytes[mark]) {
            Some(b'"') => self.at.in_string = false,
            Some(_) => (self.at.after_backslash, end) = (true, end + 1),
            None => {}
        }
        if self.reads_keys() {
            let Position { key, key_bytes, .. } = &mut self.at;
            if let Some(room) = key.get_mut(*key_bytes..*key_bytes + end - start) {
                room.copy_from_slice(&bytes[start..end]);
            }
            *key_bytes += end - start;
        }
        end + usize::from(!self.at.in_string)
    }

    fn enter_member(&mut self) {
        let at = &mut self.at;
        let key = match std::mem::take(&mut at.key_bytes) {
            // The colon of a `data:` between the lines of one event.
            0 => return,
            length => at.key.get(..length).unwrap_or_default(),
        };
        let member = match (self.dialect, key) {
            (_, b"error") => Some(Member::Error),
            (Dialect::Responses, b"type") if at.depth == 1 => Some(Member::Type),
            (Dialect::Ollama, b"prompt_eval_count") => Some(Member::Count("prompt_tokens")),
            (Dialect::Ollama, b"eval_count") => Some(Member::Count("completion_tokens")),
            (Dialect::Ollama, _) => None,
            (_, b"usage" | b"usageMetadata") => Some(Member::Usage),
            (Dialect::Bedrock, b"amazon-bedrock-invocationMetrics") => Some(Member::Usage),
            (_, b"response" | b"interaction" | b"x_groq") => {
                Some(Member::Wrapper { is_start: false })
            }
            (_, b"message") => Some(Member::Wrapper { is_start: true }),
            _ => None,
        };
        if at.depth == 1 {
            at.wrapper = None;
        }
        match member {
            Some(Member::Wrapper { is_start }) if at.depth == 1 => at.wrapper = Some(is_start),
            Some(Member::Wrapper { .. }) | None => {}
            Some(member) => {
                at.keeping = Some((member, at.depth));
                self.value.clear();
            }
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = MAX_USAGE_BYTES - self.value.len();
        self.value.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn record(&mut self, member: Member) {
        self.at.keeping = None;
        let Ok(text) = str::from_utf8(&self.value) else { return };
        // The data of an event may run over several lines.
        let joined;
        let text = if text.contains("data:") || text.trim_start().starts_with(':') {
            joined = text.replace("data:", "");
            joined.trim_start().trim_start_matches(':')
        } else {
            text
        };
        match member {
            Member::Error => self.saw_error |= text.trim_start().starts_with(['{', '"']),
            Member::Type => self.saw_error |= text.trim() == "\"error\"",
            Member::Count(name) => self.tally.read_count(name, text),
            _ if self.dialect == Dialect::Gemini => self.tally.replace(text),
            _ => self.tally.read_usage(text, self.at.wrapper == Some(true)),
        }
    }
}
