//! Lists of tools that have been read before.
//!
//! An agent sends the same list with every call, and schemas are the slowest JSON to check. A list
//! with the same bytes in the same place has the same reading, so one comparison replaces the scan.

use std::{cell::RefCell, collections::VecDeque, ops::Range};

use remit_policy::{
    call::{Call, Resource},
    upstream::Protocol,
};

use super::{Found, tools};
use crate::json::{Result, Scanner};

const WORTH_KEEPING: Range<usize> = 256..256 << 10;
const MAX_LISTS: usize = 64;
const MAX_BYTES: usize = 1 << 20;

thread_local! {
    /// The latest is first.
    static KNOWN: RefCell<VecDeque<Toolset>> = RefCell::default();
}

struct Toolset {
    place: (Protocol, usize),
    text: Box<str>,
    functions: Vec<Range<usize>>,
    uses: Vec<Resource<'static>>,
}

pub(super) fn list<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    let place = (found.protocol, json.depth());
    let recalled = KNOWN.with_borrow(|known| {
        known.iter().filter(|set| set.place == place).find_map(|set| {
            let text = json.skip_checked(&set.text)?;
            let functions = set.functions.iter().map(|span| &text[span.clone()]).collect();
            Some(Call { functions, uses: set.uses.clone(), ..Call::default() })
        })
    });
    if let Some(call) = recalled {
        return found.absorb(call);
    }
    let mut inner = Found::new(found.protocol);
    let text = json.span(|json| tools::list(&mut inner, json))?;
    let call = inner.into_call();
    if WORTH_KEEPING.contains(&text.len()) && call.instructions.is_empty() {
        let span = |function: &&str| {
            let start = function.as_ptr().addr() - text.as_ptr().addr();
            start..start + function.len()
        };
        let functions = call.functions.iter().map(span).collect();
        let uses = call.uses.iter().map(Resource::to_static).collect();
        remember(Toolset { place, text: text.into(), functions, uses });
    }
    found.absorb(call)
}

fn remember(set: Toolset) {
    KNOWN.with_borrow_mut(|known| {
        known.push_front(set);
        let mut bytes = 0;
        let fitting = known.iter().take(MAX_LISTS).take_while(|set| {
            bytes += set.text.len();
            bytes <= MAX_BYTES
        });
        known.truncate(fitting.count());
    });
}
