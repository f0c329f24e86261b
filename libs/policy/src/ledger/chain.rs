//! Seals, which close each batch of lines and tie it to the one before.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::Line;
use crate::{digest::Digest, ids::ChainId};

/// How a seal's line begins. A newline inside a record is escaped, so no record can forge one.
const SEAL_PREFIX: &[u8] = br#"{"seal":"#;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seal {
    pub chain: ChainId,
    /// Counts from 1.
    pub batch: u64,
    /// Closes the chain: calls that are still open will never finish.
    pub last: bool,
    /// The hash of the batch before, or zeros.
    pub previous: Digest,
    pub hash: Digest,
}

/// Hashes lines as they are written, and seals them on request.
#[derive(Clone)]
pub struct Sealer {
    chain: ChainId,
    batch: u64,
    previous: Digest,
    records: Sha256,
}

impl Sealer {
    pub fn new(chain: ChainId) -> Self {
        Self::resume(chain, 1, Digest::default())
    }

    pub fn resume(chain: ChainId, batch: u64, previous: Digest) -> Self {
        Self { chain, batch, previous, records: Sha256::new() }
    }

    pub fn after(seal: &Seal) -> Self {
        Self::resume(seal.chain, seal.batch.saturating_add(1), seal.hash)
    }

    pub fn add(&mut self, records: &[u8]) {
        self.records.update(records);
    }

    /// The seal for what was added: SHA-256 over the records, the previous hash, the chain's id,
    /// the batch's number (eight bytes, big-endian) and `last` (one byte).
    pub fn seal(&self, last: bool) -> Seal {
        let Self { chain, batch, previous, .. } = *self;
        let hash = (self.records.clone().chain_update(previous.0).chain_update(chain.0))
            .chain_update(batch.to_be_bytes())
            .chain_update([u8::from(last)]);
        Seal { chain, batch, last, previous, hash: Digest(hash.finalize().into()) }
    }
}

/// Some lines and the seal that follows them.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    /// The whole batch, with its seal.
    pub bytes: &'a [u8],
    pub records: &'a [u8],
    pub seal: Seal,
}

impl<'a> Batch<'a> {
    /// Takes the first sealed batch off the front of `bytes`. An unsealed tail stays.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let all = *bytes;
        let batch = memchr::memmem::find_iter(all, SEAL_PREFIX).find_map(|start| {
            let records =
                Some(&all[..start]).filter(|r| r.last().is_none_or(|&end| end == b'\n'))?;
            let end = start + memchr::memchr(b'\n', &all[start..])? + 1;
            match serde_json::from_slice(&all[start..end]) {
                Ok(Line::Seal(seal)) => Some(Self { bytes: &all[..end], records, seal }),
                _ => None,
            }
        })?;
        *bytes = &all[batch.bytes.len()..];
        Some(batch)
    }

    /// Whether the records are the ones that were sealed.
    pub fn is_intact(&self) -> bool {
        let Seal { chain, batch, previous, last, .. } = self.seal;
        let mut sealer = Sealer::resume(chain, batch, previous);
        sealer.add(self.records);
        sealer.seal(last) == self.seal
    }

    /// Each record, or why it cannot be read. One bad record spoils no other.
    pub fn lines(&self) -> impl Iterator<Item = serde_json::Result<Line<'a>>> + use<'a> {
        self.records.split_inclusive(|&byte| byte == b'\n').map(serde_json::from_slice)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ledger::Decision;

    /// One batch for each upstream name.
    fn chain(names: &[String]) -> Vec<u8> {
        let (mut bytes, mut sealer) = (Vec::new(), Sealer::new(ChainId(uuid::Uuid::max())));
        for name in names {
            let start = bytes.len();
            let upstream = format!("\n{{\"seal\":{name}").into();
            Line::Decision(Decision { upstream, ..Decision::default() }).write_to(&mut bytes);
            sealer.add(&bytes[start..]);
            let seal = sealer.seal(false);
            Line::Seal(seal).write_to(&mut bytes);
            sealer = Sealer::after(&seal);
        }
        bytes
    }

    fn intact(mut bytes: &[u8]) -> usize {
        std::iter::from_fn(|| Batch::take(&mut bytes)).filter(Batch::is_intact).count()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_changed_byte_or_a_cut_tail_shows(names in prop::collection::vec(".{0,9}", 1..4), at: prop::sample::Index) {
            let mut bytes = chain(&names);
            prop_assert_eq!(intact(&bytes), names.len());
            let at = at.index(bytes.len());
            prop_assert!(intact(&bytes[..at]) < names.len());
            bytes[at] ^= 1;
            prop_assert!(intact(&bytes) < names.len());
        }
    }
}
