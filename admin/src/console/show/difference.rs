//! Before and after, side by side.

use std::time::Duration;

use remit_policy::governance::diff::Diff;
use serde::Serialize;
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use super::{Markup, badge, text};

/// Past this a diff is coarser, but still right.
const PATIENCE: Duration = Duration::from_millis(20);

/// Two texts or JSON values, with the words that differ marked. Null stands for nothing.
pub fn diff(before: impl Serialize, after: impl Serialize) -> Markup {
    let [before, after] = [json!(before), json!(after)].map(|value| match value {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => format!("{other:#}"),
    });
    let words = TextDiff::configure().timeout(PATIENCE).diff_words(&before, &after);
    let side = |label: &str, element: &str, own: ChangeTag| {
        let mut runs: Vec<(bool, String)> = Vec::new();
        for word in words.iter_all_changes() {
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
    let (before, after) =
        (side("Before", "del", ChangeTag::Delete), side("After", "ins", ChangeTag::Insert));
    Markup(format!(r#"<div class="diff">{before}{after}</div>"#))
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
