//! A strict JSON scanner that makes one pass and builds no tree.
//!
//! It accepts only text with a single reading: UTF-8, one value, no key twice in any object, and
//! at most 128 levels. Callers pull out what they inspect, and the rest is checked as it is skipped.

mod edit;
mod names;
mod strings;

use std::borrow::Cow;

pub use edit::{retain, splice};
pub use names::{check_name, folds_to};
use remit_policy::{digest::MAX_JSON_DEPTH, refusal::Refusal};

pub(crate) use strings::find_any;

use crate::request::{invalid, quoted};

pub type Result<T = ()> = std::result::Result<T, Refusal>;

/// Up to this many keys are compared pair by pair. More are sorted.
const FEW_KEYS: usize = 16;

pub fn utf8(bytes: &[u8]) -> Result<&str> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| invalid("The body is not UTF-8."))
}

/// Reads `bytes` as exactly one value. Whatever `read` leaves unread is still checked.
pub fn scan<'a, T>(bytes: &'a [u8], read: impl FnOnce(&mut Scanner<'a>) -> Result<T>) -> Result<T> {
    scan_str(utf8(bytes)?, read)
}

pub fn scan_str<'a, T>(
    text: &'a str,
    read: impl FnOnce(&mut Scanner<'a>) -> Result<T>,
) -> Result<T> {
    let mut json = Scanner { text, at: 0, depth: 0, keys: Vec::with_capacity(FEW_KEYS) };
    json.skip_space();
    let value = json.value(read)?;
    json.skip_space();
    if json.at < text.len() { Err(json.expected("nothing after the value")) } else { Ok(value) }
}

/// The text of a JSON string, given with its quotes.
pub fn decode(raw: &str) -> Result<Cow<'_, str>> {
    match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(plain) if !plain.contains('\\') => Ok(plain.into()),
        _ => (serde_json::from_str::<String>(raw).map(Cow::Owned))
            .map_err(|_| invalid(format!("The string {} is not valid Unicode.", quoted(raw)))),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    /// Also anything that is not JSON, which fails when it is read.
    Number,
    String,
    Array,
    Object,
}

/// Stands at the start of a value. Each method but [`kind`](Self::kind) reads that value, and a
/// callback that reads nothing has its value skipped.
pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    /// The keys so far of every object that is open.
    keys: Vec<Cow<'a, str>>,
}

impl<'a> Scanner<'a> {
    #[inline]
    pub fn kind(&self) -> Kind {
        match self.byte() {
            b'"' => Kind::String,
            b'{' => Kind::Object,
            b'[' => Kind::Array,
            b'n' => Kind::Null,
            b't' | b'f' => Kind::Bool,
            _ => Kind::Number,
        }
    }

    /// Checks any value, and gives its text.
    #[inline]
    pub fn skip(&mut self) -> Result<&'a str> {
        self.span(|_| Ok(()))
    }

    /// Passes this array or object if it comes next. It must have been checked at the same depth.
    pub(crate) fn skip_checked(&mut self, value: &str) -> Option<&'a str> {
        let text = self.text.get(self.at..self.at + value.len()).filter(|text| *text == value)?;
        self.at += text.len();
        Some(text)
    }

    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    /// Gives the text of the value that `read` reads.
    #[inline]
    pub fn span(&mut self, read: impl FnOnce(&mut Self) -> Result) -> Result<&'a str> {
        let start = self.at;
        self.value(read)?;
        Ok(&self.text[start..self.at])
    }

    /// A string as it is written, quotes included.
    #[inline]
    pub fn raw_string(&mut self) -> Result<&'a str> {
        if self.byte() == b'"' { self.skip() } else { Err(self.expected("a string")) }
    }

    #[inline(always)]
    pub fn string(&mut self) -> Result<Cow<'a, str>> {
        let start = self.at + 1;
        match strings::short_end(self.text.as_bytes(), start) {
            Some(end) if self.byte() == b'"' => {
                self.at = end + 1;
                Ok(self.text[start..end].into())
            }
            _ => self.long_string(),
        }
    }

    /// As [`string`](Self::string), but sooner for these few words: the processor can run ahead of
    /// a comparison, while it must wait for a search.
    #[inline(always)]
    pub fn string_among(&mut self, usual: &[&'static str]) -> Result<Cow<'a, str>> {
        let rest = &self.text.as_bytes()[self.at..];
        for word in usual {
            if let Some([b'"', inside @ .., b'"']) = rest.get(..word.len() + 2)
                && inside == word.as_bytes()
            {
                self.at += word.len() + 2;
                return Ok((*word).into());
            }
        }
        self.string()
    }

    /// A string that something is looked up by: see [`check_name`].
    pub fn name(&mut self) -> Result<Cow<'a, str>> {
        let name = self.string()?;
        check_name(&name).map(|()| name)
    }

    /// A number, rounded up and clamped, or `None` for a negative number or any other value.
    pub fn count(&mut self) -> Result<Option<u64>> {
        let text = self.skip()?;
        let rounded = || text.parse().ok().filter(|n| *n >= 0.0).map(|n: f64| n.ceil() as u64);
        Ok(text.parse().ok().or_else(rounded))
    }

    #[inline]
    pub fn array(&mut self, mut each: impl FnMut(&mut Self) -> Result) -> Result {
        let mut more = self.open(b'[', b']', "an array")?;
        while more {
            self.value(&mut each)?;
            more = self.next(b']')?;
        }
        Ok(())
    }

    /// Every member of an object, by its decoded key.
    #[inline(always)]
    pub fn members(&mut self, each: impl FnMut(&mut Self, &str) -> Result) -> Result {
        self.members_among(&[], each)
    }

    #[inline(always)]
    fn members_among(
        &mut self,
        usual: &[&'static str],
        mut each: impl FnMut(&mut Self, &str) -> Result,
    ) -> Result {
        let first = self.keys.len();
        let mut more = self.open(b'{', b'}', "an object")?;
        while more {
            let key = self.string_among(usual)?;
            if !self.eat(b':') {
                return Err(self.expected("`:`"));
            }
            self.value(|json| each(json, &key))?;
            self.keys.push(key);
            more = self.next(b'}')?;
        }
        self.forget_keys(first)
    }

    /// The members of a protocol's object that are in `names`. A null counts as absent. A key that
    /// only looks like one of them is refused, since an upstream that ignores case would obey it.
    /// The first two names are found soonest.
    #[inline(always)]
    pub fn fields(
        &mut self,
        names: &[&'static str],
        mut each: impl FnMut(&mut Self, &'static str) -> Result,
    ) -> Result {
        self.nullable_fields(names, |json, name| match json.kind() {
            Kind::Null => Ok(()),
            _ => each(json, name),
        })
    }

    /// As [`fields`](Self::fields), but nulls are passed on.
    #[inline(always)]
    pub fn nullable_fields(
        &mut self,
        names: &[&'static str],
        mut each: impl FnMut(&mut Self, &'static str) -> Result,
    ) -> Result {
        self.members_among(&names[..names.len().min(2)], |json, key| {
            match names::find(names, key) {
                Some(name) if name == key => each(json, name),
                Some(name) => Err(look_alike(key, name)),
                None => Ok(()),
            }
        })
    }

    /// As [`fields`](Self::fields), for protobuf's JSON: each of at most 64 camel-case `names` may
    /// be spelt in snake case instead, but not both ways.
    #[inline(always)]
    pub fn proto_fields(
        &mut self,
        names: &[&'static str],
        mut each: impl FnMut(&mut Self, &'static str) -> Result,
    ) -> Result {
        let mut seen = 0_u64;
        self.members(|json, key| {
            let exact = names.iter().position(|name| *name == key);
            let loose = || names.iter().position(|name| names::loosely_equal(key, name));
            let Some(index) = exact.or_else(loose) else { return Ok(()) };
            let name = names[index];
            if exact.is_none() && !names::is_snake_case_of(key, name) {
                return Err(look_alike(key, name));
            }
            if seen & (1 << index) != 0 {
                return Err(invalid(format!("`{name}` is given in both of its spellings.")));
            }
            seen |= 1 << index;
            if json.kind() == Kind::Null { Ok(()) } else { each(json, name) }
        })
    }

    #[inline(always)]
    fn value<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let start = self.at;
        let value = read(self)?;
        if self.at == start {
            if self.byte() == b'"' { self.pass_string()? } else { self.pass_other()? }
        }
        Ok(value)
    }

    #[inline(always)]
    fn pass_string(&mut self) -> Result {
        let (bytes, start) = (self.text.as_bytes(), self.at + 1);
        match strings::short_end(bytes, start).map_or_else(|| strings::end(bytes, start), Ok) {
            Ok(end) => {
                self.at = end + 1;
                Ok(())
            }
            Err(fault) => {
                self.at = fault.min(bytes.len());
                Err(self.expected("a valid escape or a closing quote"))
            }
        }
    }

    #[inline(never)]
    fn long_string(&mut self) -> Result<Cow<'a, str>> {
        decode(self.raw_string()?)
    }

    #[inline(never)]
    fn pass_other(&mut self) -> Result {
        let word = match self.byte() {
            b'{' => return self.members(|_, _| Ok(())),
            b'[' => return self.array(|_| Ok(())),
            b't' => "true",
            b'f' => "false",
            b'n' => "null",
            _ => return if self.pass_number() { Ok(()) } else { Err(self.expected("a value")) },
        };
        if !self.text.as_bytes()[self.at..].starts_with(word.as_bytes()) {
            return Err(self.expected("a value"));
        }
        self.at += word.len();
        Ok(())
    }

    fn pass_number(&mut self) -> bool {
        self.take(b"-");
        (self.take(b"0") || self.pass_digits())
            && (!self.take(b".") || self.pass_digits())
            && (!self.take(b"eE") || {
                self.take(b"+-");
                self.pass_digits()
            })
    }

    fn pass_digits(&mut self) -> bool {
        let start = self.at;
        while self.byte().is_ascii_digit() {
            self.at += 1;
        }
        self.at > start
    }

    /// Enters an object or an array, and says whether it holds anything.
    #[inline(always)]
    fn open(&mut self, open: u8, close: u8, what: &str) -> Result<bool> {
        if self.depth == MAX_JSON_DEPTH {
            return Err(too_deep());
        }
        if !self.eat(open) {
            return Err(self.expected(what));
        }
        let more = !self.take(&[close]);
        self.depth += usize::from(more);
        Ok(more)
    }

    /// Moves on to the next member or element, or else leaves the object or array.
    #[inline(always)]
    fn next(&mut self, close: u8) -> Result<bool> {
        if self.eat(b',') {
            Ok(true)
        } else if self.take(&[close]) {
            self.depth -= 1;
            Ok(false)
        } else {
            Err(self.expected(if close == b'}' { "`,` or `}`" } else { "`,` or `]`" }))
        }
    }

    /// Drops the keys of the object that just closed, having checked that they all differ.
    #[inline(always)]
    fn forget_keys(&mut self, first: usize) -> Result {
        let keys = &mut self.keys[first..];
        let repeated = if keys.len() <= FEW_KEYS {
            (1..keys.len()).find(|&index| keys[..index].contains(&keys[index]))
        } else {
            keys.sort_unstable();
            keys.windows(2).position(|pair| pair[0] == pair[1])
        };
        if let Some(index) = repeated {
            return Err(repeated_key(&keys[index]));
        }
        self.keys.truncate(first);
        Ok(())
    }

    /// The next byte, or NUL at the end.
    #[inline(always)]
    fn byte(&self) -> u8 {
        self.text.as_bytes().get(self.at).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn take(&mut self, any_of: &[u8]) -> bool {
        let next = self.byte();
        let found = any_of.iter().fold(false, |found, byte| found | (*byte == next));
        if found {
            self.at += 1;
        }
        found
    }

    /// Takes a punctuation mark and the space around it.
    #[inline(always)]
    fn eat(&mut self, mark: u8) -> bool {
        self.skip_space();
        let found = self.take(&[mark]);
        if found {
            self.skip_space();
        }
        found
    }

    #[inline(always)]
    fn skip_space(&mut self) {
        while self.byte() <= b' ' && self.take(b" \n\r\t") {}
    }

    #[cold]
    fn expected(&self, what: &str) -> Refusal {
        if self.text.starts_with('\u{feff}') {
            return invalid("The JSON starts with a byte order mark. Send it without one.");
        }
        invalid(format!("The JSON cannot be read: expected {what} at byte {}.", self.at))
    }
}

#[cold]
fn too_deep() -> Refusal {
    invalid(format!("The JSON is nested deeper than {MAX_JSON_DEPTH} levels."))
}

#[cold]
fn repeated_key(key: &str) -> Refusal {
    invalid(format!("The JSON repeats the key {}, so it has no single reading.", quoted(key)))
}

#[cold]
fn look_alike(key: &str, name: &str) -> Refusal {
    invalid(format!("The key {} could be taken for `{name}`. Spell it exactly.", quoted(key)))
}
