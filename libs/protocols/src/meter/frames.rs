//! Amazon's binary event streams.
//!
//! A frame is its length, its headers' length, a CRC of those, the headers, the payload, and a CRC
//! of it all. Usage comes in the last frame, so only that one is kept.

use base64::{Engine, engine::general_purpose::STANDARD};
use http::StatusCode;
use memchr::memmem;

use super::{Dialect, sieve::Sieve, tally::Tally};
use crate::json;

const PRELUDE_BYTES: usize = 12;
const CRC_BYTES: usize = 4;
const MAX_KEPT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Frames {
    /// The start of the latest frame.
    frame: Vec<u8>,
    /// How much of it has passed; 0 once it has ended.
    seen: usize,
}

impl Frames {
    /// How many of these bytes finish the current frame, or `None` if it goes on past them.
    pub fn end_of_frame(&mut self, bytes: &[u8]) -> Option<usize> {
        if self.seen == 0 {
            self.frame.clear();
        }
        let mut taken = self.take(bytes, PRELUDE_BYTES);
        let length = self.number(0).filter(|_| self.seen >= PRELUDE_BYTES)?;
        taken += self.take(&bytes[taken..], length);
        (self.seen >= length).then(|| {
            self.seen = 0;
            taken
        })
    }

    /// Takes bytes until `total` of the frame have passed, and says how many.
    fn take(&mut self, bytes: &[u8], total: usize) -> usize {
        let taken = bytes.len().min(total.saturating_sub(self.seen));
        self.frame.extend_from_slice(&bytes[..taken.min(MAX_KEPT_BYTES - self.frame.len())]);
        self.seen += taken;
        taken
    }

    fn number(&self, at: usize) -> Option<usize> {
        Some(u32::from_be_bytes(*self.frame.get(at..)?.first_chunk()?) as usize)
    }

    fn payload(&self) -> Option<&[u8]> {
        self.frame.get(PRELUDE_BYTES + self.number(4)?..self.number(0)?.checked_sub(CRC_BYTES)?)
    }

    pub fn ended_in_error(&self) -> bool {
        let headers =
            self.number(4).and_then(|bytes| self.frame.get(PRELUDE_BYTES..)?.get(..bytes));
        let has = |name: &str| memmem::find(headers.unwrap_or_default(), name.as_bytes()).is_some();
        has(":exception-type") || has(":error-code")
    }

    pub fn tally(&self) -> Tally {
        let payload = self.payload().unwrap_or_default();
        // `invoke` wraps each of the vendor's own events in base64.
        let mut wrapped = None;
        let _: json::Result = json::scan(payload, |json| {
            json.fields(&["bytes"], |json, _| {
                json.string().map(|text| wrapped = STANDARD.decode(&*text).ok())
            })
        });
        let mut sieve = Sieve::new(Dialect::Bedrock);
        sieve.feed(wrapped.as_deref().unwrap_or(payload));
        sieve.tally
    }
}

/// A frame that makes an AWS SDK raise an exception.
pub(super) fn exception(status: StatusCode, payload: &str) -> Vec<u8> {
    // SDKs drop the message of any exception that the stream does not declare, access denied included.
    let name = match status.as_u16() {
        429 => "throttlingException",
        500.. => "serviceUnavailableException",
        _ => "validationException",
    };
    let headers = [
        (":message-type", "exception"),
        (":exception-type", name),
        (":content-type", "application/json"),
    ];
    frame(&headers, payload.as_bytes())
}

/// A frame with text headers.
pub fn frame(headers: &[(&str, &str)], payload: &[u8]) -> Vec<u8> {
    const TEXT: u8 = 7;
    let mut block = Vec::new();
    for (name, value) in headers {
        block.push(name.len() as u8);
        block.extend(name.bytes().chain([TEXT]));
        block.extend((value.len() as u16).to_be_bytes().into_iter().chain(value.bytes()));
    }
    let length = PRELUDE_BYTES + block.len() + payload.len() + CRC_BYTES;
    let mut frame = [length, block.len()].map(|size| (size as u32).to_be_bytes()).concat();
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame.extend(block.iter().chain(payload));
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame
}
