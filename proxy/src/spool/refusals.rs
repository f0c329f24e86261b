//! Keeps a flood of refused calls from filling the disk: past an allowance, they are only counted.

use foldhash::HashMap;
use remit_policy::{ids::KeyId, ledger::Decision, refusal::Code};

/// Lines for each key and code, between one shipment to admin and the next.
const ALLOWANCE: u64 = 1000;
const KEYLESS_ALLOWANCE: u64 = 10;

#[derive(Default)]
pub struct Refusals(HashMap<(Option<KeyId>, Option<Code>), Tally>);

#[derive(Default)]
struct Tally {
    lines: u64,
    counted: Option<Decision<'static>>,
}

impl Refusals {
    pub fn deserves_a_line(&mut self, decision: &Decision, has_room: bool) -> bool {
        let tally = self.0.entry((decision.key, decision.refused)).or_default();
        if has_room && tally.lines < decision.key.map_or(KEYLESS_ALLOWANCE, |_| ALLOWANCE) {
            tally.lines += 1;
            return true;
        }
        match &mut tally.counted {
            Some(first) => *first.repeats.get_or_insert(0) += 1,
            None => tally.counted = Some(decision.summary()),
        }
        false
    }

    /// One line for each group that was only counted. A shipment renews the allowances.
    pub fn take_counted(&mut self, shipped: bool) -> Vec<Decision<'static>> {
        let counted = self.0.values_mut().filter_map(|tally| tally.counted.take()).collect();
        if shipped {
            self.0.clear();
        }
        counted
    }
}
