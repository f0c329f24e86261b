//! Names that two parsers could read differently.

use remit_policy::refusal::Refusal;

use crate::request::{invalid, quoted};

/// An ARN can be this long. Names go to the ledger, so they need a bound.
const MAX_NAME_BYTES: usize = 2048;

/// Refuses a name that an upstream might trim or cut short before it looks it up.
pub fn check_name(name: &str) -> Result<(), Refusal> {
    let fault = if name.is_empty() {
        "is empty"
    } else if name.len() > MAX_NAME_BYTES {
        "is longer than 2048 bytes"
    } else if name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(());
    } else if name.contains(|c: char| c.is_control() || c == '\u{feff}') {
        "holds a control character"
    } else if name.trim() != name {
        "has space around it"
    } else {
        return Ok(());
    };
    Err(invalid(format!("The name {} {fault}.", quoted(name))))
}

/// What a parser that ignores case makes of a character. Go and Java fold these four to ASCII.
fn fold(c: char) -> char {
    match c {
        '\u{17f}' => 's',
        '\u{212a}' => 'k',
        '\u{130}' | '\u{131}' => 'i',
        _ => c.to_ascii_lowercase(),
    }
}

/// Whether a parser that ignores case would take `key` for the ASCII `name`.
#[inline]
pub fn folds_to(key: &str, name: &str) -> bool {
    key.eq_ignore_ascii_case(name)
        || (key.len() > name.len()
            && !key.is_ascii()
            && key.chars().map(fold).eq(name.chars().map(fold)))
}

/// The one of `names` that `key` is, or else one that it could be taken for.
#[inline(always)]
pub(super) fn find(names: &[&'static str], key: &str) -> Option<&'static str> {
    let alike = |name: &&&str| name.len() == key.len() && name.eq_ignore_ascii_case(key);
    let exact = names.iter().find(|name| **name == key);
    let folded = || names.iter().find(|name| folds_to(key, name));
    exact.or_else(|| if key.is_ascii() { names.iter().find(alike) } else { folded() }).copied()
}

/// As [`folds_to`], ignoring underscores too.
pub(super) fn loosely_equal(key: &str, name: &str) -> bool {
    key.len() >= name.len()
        && key.chars().filter(|&c| c != '_').map(fold).eq(name.chars().map(fold))
}

pub(super) fn is_snake_case_of(key: &str, camel: &str) -> bool {
    let snake = camel.bytes().flat_map(|byte| {
        byte.is_ascii_uppercase().then_some(b'_').into_iter().chain([byte.to_ascii_lowercase()])
    });
    key.bytes().eq(snake)
}
