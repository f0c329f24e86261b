//! Values as people read them. Templates call these as `show::badge(app.tier)`.

mod difference;
mod visible;

use std::fmt;

use askama::filters::{Html, HtmlSafe, escape};
use jiff::Timestamp;
use remit_policy::governance::certification::DueReason;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::PartialSchema;

pub use self::{
    difference::{changes, diff},
    visible::{message, text},
};
pub use super::assets::url as asset;

/// HTML in which whatever came from a user is already escaped.
pub struct Markup(String);

impl fmt::Display for Markup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl HtmlSafe for Markup {}

fn escaped(text: &str) -> impl fmt::Display {
    let Ok(escaped) = escape(text, Html);
    escaped
}

/// For a query parameter or a segment of a path.
pub fn encoded(text: impl fmt::Display) -> String {
    let text = text.to_string();
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// A value as the API spells it, without quotes or brackets. Nothing gives no text.
pub fn plain(value: impl Serialize) -> String {
    fn spell(value: &Value) -> String {
        match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            Value::Array(items) => items.iter().map(spell).collect::<Vec<_>>().join(", "),
            Value::Object(fields) => {
                let fields = fields.iter().map(|(name, value)| format!("{name} {}", spell(value)));
                fields.collect::<Vec<_>>().join(", ")
            }
            other => other.to_string(),
        }
    }
    spell(&json!(value))
}

/// `on_demand` as `On demand`.
pub fn words(value: impl Serialize) -> String {
    let text = plain(value).replace('_', " ");
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// A state or a tier, in the colour that it has everywhere.
pub fn badge(value: impl Serialize) -> Markup {
    let word = plain(value);
    let tone = match word.as_str() {
        "low" | "medium" | "high" | "critical" => &format!("tier {word}"),
        "active" | "certified" | "passed" | "published" | "current" | "allow" | "allowed"
        | "completed" | "confirmed" | "matched" | "valid" => "good",
        "approved" | "running" | "open" => "info",
        "pending" | "pending_approval" | "due" | "due_soon" | "expiring" | "deprecated"
        | "stale" | "disconnected" | "overridden" | "policy_changed" | "widens" | "observed"
        | "exhausted" | "expired" => "warn",
        "suspended" | "lapsed" | "failed" | "rejected" | "deny" | "denied" | "refused"
        | "drifted" | "outcome_changed" | "error" | "errored" | "cut" => "bad",
        _ => "",
    };
    Markup(format!(r#"<span class="badge {tone}">{}</span>"#, escaped(&words(&word))))
}

/// What made a certification due, apart from its deadline.
pub fn why_due(reasons: &[DueReason]) -> Option<&'static str> {
    reasons.iter().find_map(|reason| match reason {
        DueReason::RecertifyWindow => None,
        DueReason::ReleaseToolkitDrifted => Some("drifted"),
        DueReason::EvaluationRegressed => Some("regressed"),
        DueReason::ExternalMark => Some("marked by hand"),
    })
}

/// `1234567` as `1,234,567`.
pub fn number(count: impl fmt::Display) -> String {
    let digits = count.to_string();
    let grouped = digits.chars().enumerate().flat_map(|(at, digit)| {
        let comma = at > 0 && (digits.len() - at).is_multiple_of(3);
        comma.then_some(',').into_iter().chain([digit])
    });
    grouped.collect()
}

/// `1234567` as `1.2M`.
pub fn compact(count: impl std::borrow::Borrow<i64>) -> String {
    match *count.borrow() {
        count @ ..10_000 => number(count),
        count @ ..999_950 => format!("{:.1}k", count as f64 / 1e3),
        count @ ..999_950_000 => format!("{:.1}M", count as f64 / 1e6),
        count => format!("{:.1}B", count as f64 / 1e9),
    }
    .replace(".0", "")
}

/// A list, each item set as code.
pub fn chips(list: impl Serialize) -> Markup {
    let list = json!(list);
    let chips =
        list.as_array().into_iter().flatten().map(|one| format!("<code>{}</code>", text(one)));
    Markup(format!(r#"<span class="chips">{}</span>"#, chips.collect::<Vec<_>>().join(" ")))
}

/// The values of an enum, as the API spells them.
pub fn choices<T: PartialSchema>() -> Vec<String> {
    json!(T::schema())["enum"].as_array().into_iter().flatten().map(plain).collect()
}

/// The inside of a `<select>` for an enum.
pub fn options<T: PartialSchema>(selected: impl Serialize) -> Markup {
    let selected = plain(selected);
    let option = |choice: String| {
        let mark = if choice == selected { " selected" } else { "" };
        format!(r#"<option value="{choice}"{mark}>{}</option>"#, words(&choice))
    };
    Markup(choices::<T>().into_iter().map(option).collect())
}

pub fn time(time: &Timestamp) -> Markup {
    Markup(format!(r#"<time datetime="{time:.0}">{}</time>"#, exact(*time)))
}

fn exact(time: Timestamp) -> impl fmt::Display {
    time.strftime("%-d %b %Y, %R UTC")
}

pub(super) fn deadline(time: Timestamp, now: Timestamp) -> Markup {
    Markup(format!("{} {}", if time <= now { "ended" } else { "ends" }, relative(time, now)))
}

pub(super) fn relative(time: Timestamp, now: Timestamp) -> Markup {
    let minutes = (time.as_second() - now.as_second()).abs() / 60;
    let span = match minutes {
        ..60 => format!("{minutes} min"),
        60..2880 => format!("{} h", minutes / 60),
        _ => format!("{} days", (minutes + 720) / 1440),
    };
    let phrase = match minutes {
        0 if time <= now => "just now".into(),
        0 => "in under a minute".into(),
        576_000.. => time.strftime("%-d %b %Y").to_string(),
        _ if time <= now => format!("{span} ago"),
        _ => format!("in {span}"),
    };
    Markup(format!(r#"<time datetime="{time:.0}" title="{}">{phrase}</time>"#, exact(time)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_in_threes() {
        assert_eq!([0, 999, 1000, 1_234_567].map(number), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([9999, 12_340, 999_999].map(compact), ["9,999", "12.3k", "1M"]);
    }

    #[test]
    fn markup_and_invisible_characters_are_shown() {
        let shown = text("<b>\u{202e}a\u{e0041}\u{fe0f}\u{a0} é\n").to_string();
        let marks: Vec<_> = shown.split("U+").skip(1).filter_map(|s| s.split('<').next()).collect();
        assert_eq!(marks, ["202E", "E0041", "FE0F", "00A0"]);
        assert!(shown.starts_with("&#60;b&#62;") && shown.ends_with(" é\n"), "{shown}");
    }

    #[test]
    fn a_diff_marks_only_the_words_that_changed() {
        let shown = diff("Reads one invoice", "Reads <every> invoice.").to_string();
        assert!(shown.contains("Reads <del>one</del> invoice"), "{shown}");
        assert!(shown.contains("Reads <ins>&#60;every&#62;</ins> invoice<ins>.</ins>"), "{shown}");
    }
}
