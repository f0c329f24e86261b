//! What client commands print: tables for people, JSON for programs.

use std::io::{Write, stdout};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use tabwriter::TabWriter;

const MAX_COLUMNS: usize = 8;
/// In the order in which a table shows them.
const WELL_KNOWN: &str = "name at sequence application version revision environment upstream resource tool \
    verdict code action actor outcome protocol url min_tier kind roles target tier state status stage \
    certification run end_state calls passed author reason expires_at revoked_at lifted_at last_seen_at \
    created_by created_at";

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print JSON instead of a table
    #[arg(long, env = "REMIT_JSON", global = true, value_parser = clap::builder::FalseyValueParser::new())]
    pub json: bool,
}

impl Output {
    /// Prints a list (or `{items}`) as a table, and anything else as one field a line.
    /// `columns` are field names, dotted when nested; none means the most telling.
    pub fn print(self, value: &impl Serialize, columns: &[&str]) -> Result<()> {
        if self.json {
            return line(serde_json::to_string_pretty(value)?);
        }
        let value = serde_json::to_value(value)?;
        match value.get("items").unwrap_or(&value) {
            Value::Null => Ok(()),
            Value::Array(rows) if rows.is_empty() => line("none"),
            Value::Array(rows) => aligned(&table(rows, columns)),
            one => aligned(&fields("", one)),
        }
    }
}

/// `println!`, but a closed pipe is an error instead of a panic.
pub fn line(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(stdout(), "{text}")?)
}

/// A value on one line. Control and invisible characters are spelt out, so that what someone else
/// wrote cannot steer the terminal or hide from a reviewer.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => visible(text),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => visible(&other.to_string()),
    }
}

fn visible(text: &str) -> String {
    let escaped = text.escape_debug().to_string();
    let parts = escaped.split(r"\\").map(|part| part.replace("\\'", "'").replace("\\\"", "\""));
    parts.collect::<Vec<_>>().join("\\")
}

fn table(rows: &[Value], columns: &[&str]) -> String {
    let columns = if columns.is_empty() { &telling_columns(rows) } else { columns };
    let header: Vec<_> = columns.iter().map(|name| name.to_uppercase()).collect();
    let cells = |row: &Value| -> Vec<_> { columns.iter().map(|name| column(row, name)).collect() };
    [header].into_iter().chain(rows.iter().map(cells)).map(|row| row.join("\t") + "\n").collect()
}

/// Times are shown to the second.
fn column(row: &Value, name: &str) -> String {
    let text = cell(field(row, name).unwrap_or(&Value::Null));
    match text.parse::<Timestamp>() {
        Ok(time) if name.rsplit(['_', '.']).next() == Some("at") => format!("{time:.0}"),
        _ => text,
    }
}

/// By a dotted path, such as `items.0.id`.
pub fn field<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    value.pointer(&format!("/{}", path.replace('.', "/")))
}

/// The well-known fields that hold something, or failing those, any that fit in a cell.
fn telling_columns(rows: &[Value]) -> Vec<&str> {
    let is_telling =
        |name: &&str| rows.iter().any(|row| !row[name].is_null() && !is_nested(&row[name]));
    let mut columns: Vec<_> = WELL_KNOWN.split_whitespace().filter(is_telling).collect();
    if columns.len() < 2 {
        let others = rows[0].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
        let others: Vec<_> =
            others.filter(|name| is_telling(name) && !columns.contains(name)).collect();
        columns.extend(others);
    }
    // The id is what the next command takes, so there is always room for it.
    columns.retain(|name| *name != "id");
    columns.truncate(MAX_COLUMNS - 1);
    columns.extend(Some("id").filter(is_telling));
    columns
}

fn fields(path: &str, value: &Value) -> String {
    let under = |name: &str| {
        if path.is_empty() { visible(name) } else { format!("{path}.{}", visible(name)) }
    };
    match value {
        Value::Object(map) => map.iter().map(|(name, value)| fields(&under(name), value)).collect(),
        Value::Array(items) if is_nested(value) => {
            let items = items.iter().enumerate();
            items.map(|(index, item)| fields(&format!("{path}[{index}]"), item)).collect()
        }
        plain => format!("{path}\t{}\n", cell(plain)),
    }
}

fn is_nested(value: &Value) -> bool {
    value.is_object() || value.as_array().is_some_and(|items| items.iter().any(is_nested))
}

fn aligned(text: &str) -> Result<()> {
    let mut writer = TabWriter::new(stdout().lock());
    writer.write_all(text.as_bytes())?;
    Ok(writer.flush()?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn other_peoples_text_cannot_steer_the_terminal() {
        assert_eq!(cell(&json!("a\u{1b}[2J\n\t\u{202e}b")), r"a\u{1b}[2J\n\t\u{202e}b");
        assert_eq!(cell(&json!(r#"it's "é" in C:\'x"#)), r#"it's "é" in C:\'x"#);
    }

    #[test]
    fn a_table_shows_the_chosen_columns() {
        let rows = [json!({"name": "a", "gate": {"status": "passed"}}), json!({"name": "b"})];
        assert_eq!(table(&rows, &["name", "gate.status"]), "NAME\tGATE.STATUS\na\tpassed\nb\t-\n");
    }

    #[test]
    fn only_a_time_loses_its_fraction() {
        let row =
            json!({"placed_at": "2030-01-02T03:04:05.678Z", "name": "2030-01-02T03:04:05.678Z"});
        assert_eq!(column(&row, "placed_at"), "2030-01-02T03:04:05Z");
        assert_eq!(column(&row, "name"), "2030-01-02T03:04:05.678Z");
    }
}
