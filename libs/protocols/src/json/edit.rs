//! Changes to JSON text that leave every other byte alone.

use std::ops::Range;

use super::{Result, scan_str};

/// Where `span`, a slice of `text`, lies in it.
fn locate(text: &str, span: &str) -> Range<usize> {
    let start = span.as_ptr().addr() - text.as_ptr().addr();
    start..start + span.len()
}

/// `text` with each span replaced. The spans are slices of `text` that do not overlap.
pub fn splice<'a, R: AsRef<str>>(
    text: &'a str,
    edits: impl IntoIterator<Item = (&'a str, R)>,
) -> String {
    let mut edits: Vec<_> =
        edits.into_iter().map(|(span, new)| (locate(text, span), new)).collect();
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut out, mut copied) = (String::with_capacity(text.len()), 0);
    for (range, new) in &edits {
        out.extend([&text[copied..range.start], new.as_ref()]);
        copied = range.end;
    }
    out + &text[copied..]
}

/// The text of an array without the elements that `keep` turns down.
pub fn retain<'a>(array: &'a str, mut keep: impl FnMut(&'a str) -> Result<bool>) -> Result<String> {
    let (mut out, mut copied, mut any_kept) = (String::with_capacity(array.len()), 0, false);
    scan_str(array, |json| {
        json.array(|json| {
            let element = json.skip()?;
            let Range { start, end } = locate(array, element);
            // The opening bracket before the first element, and a comma before each other one.
            let (before, kept) = (&array[copied..start], keep(element)?);
            if copied == 0 || (kept && any_kept) {
                out.push_str(before);
            }
            out.extend(kept.then_some(element));
            (copied, any_kept) = (end, any_kept || kept);
            Ok(())
        })
    })?;
    Ok(out + &array[copied..])
}
