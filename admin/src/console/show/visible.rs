//! Text in which nothing can hide.

use std::{fmt::Write, sync::LazyLock};

use regex::Regex;
use serde::Serialize;

use super::{Markup, escaped, plain};

/// What draws nothing, or looks like a space, or reorders its neighbours.
static HIDDEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[[\p{Other}\p{Separator}\p{Default_Ignorable_Code_Point}\u2800]--[ \n\t]]")
        .expect("the pattern is valid")
});

/// Someone else's text, with each invisible character spelt out.
pub fn text(value: impl Serialize) -> Markup {
    let (text, mut html, mut done) = (plain(value), String::new(), 0);
    for hidden in HIDDEN.find_iter(&text) {
        let code = hidden.as_str().chars().next().map_or(0, u32::from);
        let before = escaped(&text[done..hidden.start()]);
        write!(html, r#"{before}<mark class="hidden-character">U+{code:04X}</mark>"#).ok();
        done = hidden.end();
    }
    write!(html, "{}", escaped(&text[done..])).ok();
    Markup(html)
}

/// One of Remit's own messages, with what it puts between backticks set as code.
pub fn message(message: impl Serialize) -> Markup {
    let message = plain(message);
    if !message.matches('`').count().is_multiple_of(2) {
        return text(message);
    }
    let parts = message.split('`').enumerate().map(|(at, part)| match at % 2 {
        0 => text(part).0,
        _ => format!("<code>{}</code>", text(part)),
    });
    Markup(parts.collect())
}
