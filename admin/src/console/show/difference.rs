//! Before and after, side by side.

use std::{sync::LazyLock, time::Duration};

use regex::Regex;
use remit_policy::governance::diff::Diff;
use serde::Serialize;
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use super::{Markup, badge, text};

/// Past this a diff is coarser, but still right. A busy machine must not reach it on a short text.
const PATIENCE: Duration = Duration::from_millis(500);

/// Punctuation stands apart, so that a new comma does not mark the word before it.
fn words(text: &str) -> Vec<&str> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\w+|\s+|.").expect("the pattern is valid"));
    WORD.find_iter(text).map(|word| word.as_str()).collect()
}

/// Two texts or JSON values, with the words that differ marked. Null stands for nothing.
pub fn diff(before: impl Serialize, after: impl Serialize) -> Markup {
    let [before, after] = [json!(before), json!(after)].map(|value| match value {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => format!("{other:#}"),
    });
    let compared =
        TextDiff::configure().timeout(PATIENCE).diff_slices(&words(&before), &words(&after));
    let side = |label: &str, element: &str, own: ChangeTag| {
        let mut runs: Vec<(bool, String)> = Vec::new();
        for word in compared.iter_all_changes() {
            let changed = word.tag() == own;
            match runs.last_mut() {
                _ if !changed && word.tag() != ChangeTag::Equal => {}
                Some((last, run)) if *last == changed => run.push_str(word.value()),
                _ => runs.push((changed, word.value().into())),
            }
        }
        let marked = |(changed, run): &(bool, String)| match changed {
            true => format!("<{element}>{}</{element}>", text(run)),
            false => text(run).0,
        };
        let html: String = runs.iter().map(marked).collect();
        format!("<div><span>{label}</span><pre>\n{html}</pre></div>")
    };
    let sides = match (before.is_empty(), after.is_empty()) {
        (true, false) => side("Added", "ins", ChangeTag::Insert),
        (false, true) => side("Removed", "del", ChangeTag::Delete),
        _ => side("Before", "del", ChangeTag::Delete) + &side("After", "ins", ChangeTag::Insert),
    };
    Markup(format!(r#"<div class="diff">{sides}</div>"#))
}

/// Each field that a change touches, widenings first.
pub fn changes(changes: &Diff) -> Markup {
    let mut changes: Vec<_> = changes.changes.iter().collect();
    changes.sort_by_key(|change| !change.widening);
    let items = changes.into_iter().map(|change| {
        let widens = if change.widening { badge("widens").0 } else { String::new() };
        let (field, sides) = (text(&change.field), diff(&change.before, &change.after));
        format!("<li><p><code>{field}</code> {widens}</p>{sides}</li>")
    });
    Markup(format!(r#"<ul class="changes">{}</ul>"#, items.collect::<String>()))
}
