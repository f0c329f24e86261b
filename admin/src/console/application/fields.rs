//! An application as the texts in a form, and back.

use std::collections::BTreeMap;

use remit_control::{
    Denial,
    applications::{ApplicationBody, Fields},
    input,
};
use serde_json::{Value, json};

use crate::console::show;

const SINGLE: [&str; 10] = [
    "name",
    "kind",
    "tier",
    "description",
    "business_owner",
    "technical_owner",
    "intended_use",
    "out_of_scope_use",
    "eu_ai_act_risk_tier",
    "liveness",
];
const COMMA_LISTS: [&str; 3] = ["environments", "owners", "data_classes"];
const LINE_LISTS: [&str; 5] = ["models", "tools", "mcp_servers", "agents", "plugins"];
/// Holds, as JSON, every field that has no box of its own.
const REST: &str = "rest";

pub type Texts = BTreeMap<String, String>;

pub fn texts(body: &ApplicationBody) -> Texts {
    let (mut texts, mut rest) = (Texts::new(), Fields::new());
    let (Value::Object(fields), unset) = (json!(body), json!(ApplicationBody::default())) else {
        return texts;
    };
    for (name, value) in fields {
        if LINE_LISTS.contains(&name.as_str()) {
            let lines: Vec<_> = value.as_array().into_iter().flatten().map(show::plain).collect();
            texts.insert(name, lines.join("\n"));
        } else if SINGLE.contains(&name.as_str()) || COMMA_LISTS.contains(&name.as_str()) {
            texts.insert(name, show::plain(value));
        } else if value != unset[&name] {
            rest.insert(name, value);
        }
    }
    let rest = if rest.is_empty() { String::new() } else { format!("{:#}", Value::Object(rest)) };
    texts.insert(REST.into(), rest);
    texts
}

/// Only what the person changed, so that someone else's edit of another field is kept.
pub fn changed(before: &Texts, after: &Texts) -> Result<Fields, Denial> {
    let mut fields = Fields::new();
    for (name, text) in after.iter().filter(|(name, text)| before.get(*name) != Some(text)) {
        let list = |separator| {
            json!(Vec::from_iter(text.split(separator).map(str::trim).filter(|it| !it.is_empty())))
        };
        let value = match name.as_str() {
            REST => {
                let (mut was, now) = (rest(before)?, rest(after)?);
                for (name, value) in now {
                    if was.remove(&name).as_ref() != Some(&value) {
                        fields.insert(name, value);
                    }
                }
                fields.extend(was.into_iter().map(|(removed, _)| (removed, Value::Null)));
                continue;
            }
            name if COMMA_LISTS.contains(&name) => list(','),
            name if LINE_LISTS.contains(&name) => list('\n'),
            _ => json!(Some(text.trim()).filter(|text| !text.is_empty())),
        };
        fields.insert(name.clone(), value);
    }
    Ok(fields)
}

fn rest(texts: &Texts) -> Result<Fields, Denial> {
    let parsed = input::parse(texts.get(REST).map_or("", String::as_str).as_bytes());
    parsed.map_err(|denial| Denial::invalid(format!("Other settings: {denial}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changes_are_sent_and_what_was_cleared_becomes_null() {
        let mut before = texts(&ApplicationBody::default());
        assert_eq!((before["environments"].as_str(), before[REST].as_str()), ("dev", ""));
        before.insert("description".into(), "Pays".into());
        before.insert(REST.into(), r#"{"mode": "observe", "overlap": "5m"}"#.into());
        let mut after = before.clone();
        let typed = [
            ("description", " "),
            ("environments", "dev, prod,"),
            ("tools", "erp.GET /a,b\r\n\n erp.read"),
            (REST, r#"{"overlap": "5m", "limits": {"calls_per_run": 9}}"#),
        ];
        after.extend(typed.map(|(name, text)| (name.into(), text.into())));
        let expected = json!({
            "description": null, "environments": ["dev", "prod"], "mode": null,
            "tools": ["erp.GET /a,b", "erp.read"], "limits": {"calls_per_run": 9},
        });
        assert_eq!(json!(changed(&before, &after).unwrap()), expected);
    }
}
