//! Whether a chain's batches are the ones that its sidecar sealed, in the order that it sealed them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{digest::Digest, ledger::Seal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schema(as = LedgerFault)]
pub enum Fault {
    Damaged,
    Missing,
    Conflicting,
    Unlinked,
    AfterClose,
    UnreadableRecord,
    UnmatchedOutcome,
    OutOfScope,
    ImpossibleTime,
    Erased,
}

impl Fault {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Damaged => "its records were edited, removed or damaged after it was sealed",
            Self::Missing => "it is missing, perhaps with those that followed it",
            Self::Conflicting => "another batch has the same number",
            Self::Unlinked => "it does not follow the batch that is stored before it",
            Self::AfterClose => "it arrived after its chain was closed",
            Self::UnreadableRecord => "a record in it cannot be read",
            Self::UnmatchedOutcome => "it holds the outcome of a call that has no decision",
            Self::OutOfScope => "it holds a call that the sidecar's token does not cover",
            Self::ImpossibleTime => "it holds a call with an impossible time",
            Self::Erased => "the audit log records it, but it has been deleted or rewritten",
        }
    }
}

/// The last batch seen of a chain. The default stands before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub batch: u64,
    pub hash: Digest,
}

impl Position {
    /// Moves past a batch. Returns what is wrong with its place, and the batch that this concerns.
    pub fn follow(&mut self, seal: &Seal, intact: bool) -> Option<(u64, Fault)> {
        let next = self.batch.saturating_add(1);
        let fault = if seal.batch < next {
            return Some((seal.batch, Fault::Conflicting));
        } else if seal.batch > next {
            Some((next, Fault::Missing))
        } else {
            (seal.previous != self.hash).then_some((next, Fault::Unlinked))
        };
        // The damage may be to the number itself, which must not put all that follows out of place.
        if intact || seal.batch == next {
            *self = Self { batch: seal.batch, hash: seal.hash };
        }
        fault
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        ids::ChainId,
        ledger::{Batch, Line, Sealer},
    };

    fn chain(records: &[&str]) -> Vec<Vec<u8>> {
        let mut sealer = Sealer::new(ChainId(uuid::Uuid::nil()));
        let batch = |record: &&str| {
            let mut bytes = format!("{record}\n").into_bytes();
            sealer.add(&bytes);
            let seal = sealer.seal(false);
            sealer = Sealer::after(&seal);
            Line::Seal(seal).write_to(&mut bytes);
            bytes
        };
        records.iter().map(batch).collect()
    }

    fn faults(batches: &[&Vec<u8>]) -> Vec<(u64, Fault)> {
        let mut position = Position::default();
        let batches = batches.iter().map(|bytes| Batch::take(&mut bytes.as_slice()).unwrap());
        batches.filter_map(|batch| position.follow(&batch.seal, batch.is_intact())).collect()
    }

    #[test]
    fn each_break_is_named_once() {
        let (a, b) = (chain(&["1", "2", "3", "4"]), chain(&["1", "x"]));
        assert_eq!(faults(&[&a[0], &a[1], &a[2], &a[3]]), []);
        assert_eq!(faults(&[&a[0], &a[2], &a[3]]), [(2, Fault::Missing)]);
        assert_eq!(faults(&[&a[1], &a[2]]), [(1, Fault::Missing)]);
        assert_eq!(faults(&[&a[0], &b[1], &a[2], &a[3]]), [(3, Fault::Unlinked)]);
        assert_eq!(faults(&[&a[0], &a[1], &b[1], &a[2]]), [(2, Fault::Conflicting)]);
    }
}
