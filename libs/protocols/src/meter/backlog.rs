//! Every event of a Gemini stream carries usage, and only the last report counts. So events wait
//! here unread, and most are never read at all.

use super::{Dialect, sieve::Sieve, tally::Tally};

const MAX_BYTES: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Backlog {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Backlog {
    /// Keeps a whole event, if there is room.
    pub fn hold(&mut self, event: &[u8]) -> bool {
        let fits = self.bytes.len() + event.len() <= MAX_BYTES;
        if fits {
            self.starts.push(self.bytes.len());
            self.bytes.extend_from_slice(event);
        }
        fits
    }

    pub fn last_tally(&self) -> Option<Tally> {
        let mut end = self.bytes.len();
        self.starts.iter().rev().find_map(|&start| {
            let mut sieve = Sieve::new(Dialect::Gemini);
            sieve.feed(&self.bytes[start..std::mem::replace(&mut end, start)]);
            sieve.tally.reported()
        })
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.starts.clear();
    }
}
