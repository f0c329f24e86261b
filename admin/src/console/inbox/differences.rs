//! A diff, arranged for someone who has a minute.

use remit_policy::governance::diff::{Change, Diff};
use serde_json::Value;

use crate::console::show;

/// Lists of names, whose changes fit on one line.
const GRANTS: &[&str] = &["models", "tools", "mcp_servers", "agents", "plugins", "upstreams"];
/// Lists in which a diff gives an edit as a removal and an addition.
const EDITABLE: &[&str] = &["instructions", "functions", "rules"];
/// The most that reads well on one line, beside its counterpart.
const SHORT: usize = 48;

/// All that changes about one thing.
#[derive(Debug)]
pub struct Difference {
    pub label: String,
    /// Which tool, rule or environment.
    pub name: String,
    pub widening: bool,
    /// For what is new, or gone, as a whole.
    pub event: Option<&'static str>,
    pub parts: Vec<Part>,
    /// Its parts are names that a list gains or loses.
    pub is_grant: bool,
}

/// A value, or one field of it. A side that has none is `None`.
#[derive(Debug, PartialEq)]
pub struct Part {
    pub key: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Part {
    fn new(key: &str, before: &Value, after: &Value) -> Self {
        // Text is shown bare, unless it could then be taken for a value of another type.
        let [before, after] = [before, after].map(|value| match value {
            Value::Null => None,
            Value::String(text) if !text.is_empty() && text.parse::<Value>().is_err() => {
                Some(text.clone())
            }
            other if other.to_string().len() <= SHORT => Some(other.to_string()),
            other => Some(format!("{other:#}")),
        });
        Self { key: key.into(), before, after }
    }

    pub fn is_short(&self) -> bool {
        self.before
            .iter()
            .chain(&self.after)
            .all(|text| text.len() <= SHORT && !text.contains('\n'))
    }

    /// The value of a part that has only one.
    pub fn only(&self) -> &str {
        self.after.as_ref().or(self.before.as_ref()).map_or("none", String::as_str)
    }

    /// A long schema can wait behind a click. A description cannot, since a model obeys it.
    pub fn folds(&self) -> bool {
        self.key.ends_with("Schema") || self.key == "parameters"
    }
}

impl Difference {
    fn of(Change { field, before, after, widening }: Change) -> Self {
        let is_grant = GRANTS.contains(&field.as_str());
        let is_editable = EDITABLE.contains(&field.as_str());
        let (label, mut name) = label(&field);
        let is_record = |value: &Value| value.is_object() || value.is_null();
        let mut parts = Vec::new();
        if is_record(&before) && is_record(&after) {
            let fields = Diff::of_fields(&before, &after).changes;
            parts.extend(fields.iter().map(|one| Part::new(&one.field, &one.before, &one.after)));
            parts.sort_by_key(|part| part.key != "description");
            // The heading names a tool, a function or a rule already.
            if (before.is_null() || after.is_null())
                && (is_editable || field.starts_with("pins.tool."))
            {
                parts.retain(|part| part.key != "name");
            }
        }
        if parts.is_empty() {
            parts.push(Part::new("", &before, &after));
        }
        if is_editable {
            name = show::plain(identity(if after.is_null() { &before } else { &after }));
        }
        let event = match (&before, &after) {
            _ if is_grant => None,
            (Value::Null, Value::Object(_) | Value::Array(_) | Value::String(_)) => Some("added"),
            (Value::Object(_) | Value::Array(_) | Value::String(_), Value::Null) => Some("removed"),
            _ => None,
        };
        Self { label, name, widening, event, parts, is_grant }
    }
}

/// What tells a function or a rule from its neighbours. Instructions have nothing.
fn identity(value: &Value) -> &Value {
    value.get("name").unwrap_or(&value["tool"])
}

fn label(field: &str) -> (String, String) {
    let (label, name) = match field.splitn(3, '.').collect::<Vec<_>>()[..] {
        ["pins", "tool", name] => ("tool definition", name),
        ["pins", "upstream", name] => ("upstream", name),
        ["pins", "profile", name] => ("instructions or card of", name),
        ["limits", name] => ("limit", name),
        ["record", name] => ("recording of", name),
        ["environments", ..] => field["environments.".len()..]
            .rsplit_once('.')
            .map_or((field, ""), |(environment, setting)| (setting, environment)),
        ["mcp_servers"] => ("MCP servers", ""),
        ["functions"] => ("function", ""),
        ["rules"] => ("rule", ""),
        _ => (field, ""),
    };
    let label = match label {
        "config" => "configuration",
        "min_tier" => "lowest tier that may call it",
        "eu_ai_act_risk_tier" => "EU AI Act risk tier",
        other => other,
    };
    (show::words(label), name.into())
}

/// The widenings, and the rest.
pub fn arrange(diff: &Diff) -> (Vec<Difference>, Vec<Difference>) {
    let mut changes: Vec<Change> = Vec::new();
    for change in &diff.changes {
        let edits = EDITABLE.contains(&change.field.as_str()) && change.before.is_null();
        let replaced = |old: &&mut Change| {
            old.field == change.field
                && old.after.is_null()
                && identity(&old.before) == identity(&change.after)
        };
        match edits.then(|| changes.iter_mut().find(replaced)).flatten() {
            Some(old) => {
                (old.after, old.widening) = (change.after.clone(), old.widening || change.widening)
            }
            None => changes.push(change.clone()),
        }
    }
    let mut differences: Vec<Difference> = Vec::new();
    for new in changes.into_iter().map(Difference::of) {
        let same_line =
            |old: &&mut Difference| old.label == new.label && old.widening == new.widening;
        match new.is_grant.then(|| differences.iter_mut().find(same_line)).flatten() {
            Some(old) => old.parts.extend(new.parts),
            None => differences.push(new),
        }
    }
    differences.into_iter().partition(|difference| difference.widening)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn part(key: &str, before: Option<&str>, after: Option<&str>) -> Part {
        Part { key: key.into(), before: before.map(Into::into), after: after.map(Into::into) }
    }

    #[test]
    fn grants_share_a_line_and_an_edit_is_one_difference() {
        let rule = |when| json!({"name": "ceiling", "tool": "erp.pay", "when": when});
        let (wider, rest) = arrange(&Diff::from_iter([
            Change::new("tools", "erp.old", (), false),
            Change::new("tools", (), "erp.pay", true),
            Change::new("tools", (), "erp.void", true),
            Change::new("rules", rule("a > 1"), (), true),
            Change::new("rules", (), json!({"name": "other"}), false),
            Change::new("rules", (), rule("a > 9"), false),
        ]));
        assert_eq!(
            wider[0].parts,
            [part("", None, Some("erp.pay")), part("", None, Some("erp.void"))]
        );
        assert_eq!(wider[1].parts, [part("when", Some("a > 1"), Some("a > 9"))]);
        assert_eq!((wider.len(), wider[1].name.as_str()), (2, "ceiling"));
        assert_eq!(Vec::from_iter(rest.iter().map(|one| one.event)), [None, Some("added")]);
    }

    #[test]
    fn no_change_is_lost_in_the_arranging() {
        let parts = |before: Value, after: Value| {
            arrange(&Diff::from_iter([Change::new("pins.tool.a.b", before, after, true)]))
                .0
                .remove(0)
                .parts
        };
        assert_eq!(
            parts(json!({"n": 1}), json!({"n": "1"})),
            [part("n", Some("1"), Some("\"1\""))]
        );
        assert_eq!(
            parts(json!({}), json!({"n": null})),
            [part("", Some("{}"), Some(r#"{"n":null}"#))]
        );
    }
}
