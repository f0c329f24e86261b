//! promptfoo's assertions, as Remit's.

use remit_policy::evaluation::{Assertion, AssertionKind::*};
use serde_json::{Value, json};

/// promptfoo's other types. A cell that starts with one must not be mistaken for expected text.
const UNSUPPORTED: &[&str] = &[
    "agent-rubric",
    "answer-relevance",
    "bleu",
    "classifier",
    "contains-html",
    "contains-json",
    "contains-sql",
    "contains-xml",
    "context-faithfulness",
    "context-recall",
    "context-relevance",
    "conversation-relevance",
    "cost",
    "eval",
    "factuality",
    "file",
    "finish-reason",
    "fn",
    "g-eval",
    "gleu",
    "guardrails",
    "is-html",
    "is-refusal",
    "is-sql",
    "is-valid-function-call",
    "is-valid-openai-function-call",
    "is-valid-openai-tools-call",
    "is-xml",
    "javascript",
    "latency",
    "levenshtein",
    "max-score",
    "meteor",
    "model-graded-factuality",
    "moderation",
    "perplexity",
    "perplexity-score",
    "pi",
    "python",
    "rouge-n",
    "ruby",
    "search-rubric",
    "select-best",
    "similar",
    "skill-used",
    "tool-call-f1",
    "trace-error-spans",
    "trace-span-count",
    "trace-span-duration",
    "trajectory",
    "webhook",
    "word-count",
];

/// `None` for a type that Remit has no counterpart for. Remit's own names are read too.
fn plain(kind: &str) -> Option<Assertion> {
    let base = kind.strip_prefix("not-").unwrap_or(kind);
    let assertion = Assertion::new(
        match base {
            "equals" => Equals,
            "contains" | "contains-all" | "contains-any" => Contains,
            "icontains" | "icontains-all" | "icontains-any" => Contains,
            "regex" | "starts-with" => Regex,
            "numeric" => Numeric,
            "is-json" | "json_schema" => JsonSchema,
            "tool_call" => ToolCall,
            "llm-rubric" | "model-graded-closedqa" | "grade" | "judge" => Judge,
            _ => return None,
        },
        Value::Null,
    );
    Some(Assertion {
        not: base != kind,
        ignore_case: base.starts_with("icontains"),
        any: base.ends_with("-any"),
        ..assertion
    })
}

pub fn translate(kind: &str, value: Value) -> Result<Assertion, String> {
    let assertion = plain(kind).ok_or_else(|| format!("Remit has no `{kind}` assertion"))?;
    let listed = kind.ends_with("-all") || kind.ends_with("-any");
    let value = match value {
        Value::String(text) if text.starts_with("file://") => {
            return Err(format!("`{text}` is in another file; write its contents here"));
        }
        Value::Null if assertion.kind == JsonSchema => json!({}),
        Value::Null => return Err(format!("`{kind}` needs a value")),
        Value::String(text) if assertion.kind == JsonSchema => serde_saphyr::from_str(&text)
            .map_err(|_| format!("the schema of `{kind}` is neither JSON nor YAML"))?,
        Value::String(text) if listed => list(&text)?.into(),
        Value::String(text) if kind.ends_with("starts-with") => {
            format!("^{}", regex::escape(&text)).into()
        }
        _ if kind.ends_with("starts-with") => return Err(format!("`{kind}` needs text")),
        // Remit would read a list as alternatives, where promptfoo means one JSON array.
        list @ Value::Array(_) if assertion.kind == Equals => {
            let exactly = Assertion::new(JsonSchema, json!({"const": list}));
            return Ok(Assertion { not: assertion.not, ..exactly });
        }
        other => other,
    };
    Ok(Assertion { value, ..assertion })
}

/// The type and value in a cell: `type: value`, a bare type, or else the text to equal.
pub fn in_cell(cell: &str) -> (String, Value) {
    let (head, value) = cell.split_once(':').unwrap_or((cell, ""));
    // `similar(0.8)` carries a threshold.
    let kind = head.split('(').next().unwrap_or(head).trim();
    let known = |kind: &str| {
        plain(kind).is_some() || UNSUPPORTED.contains(&kind.strip_prefix("not-").unwrap_or(kind))
    };
    // A bare word is more likely an answer, such as `python`, than a type that needs no value.
    let typed = match cell.contains(':') {
        // Spreadsheets capitalise `contains:`, but `Grade: A` and `Cost: 5` are answers.
        true => known(kind) || plain(&kind.to_lowercase()).is_some_and(|one| one.kind != Judge),
        false => known(kind) && (kind.contains('-') || head.contains('(')),
    };
    match value.trim() {
        _ if !typed => ("equals".into(), cell.into()),
        "" => (kind.to_lowercase(), Value::Null),
        value => (kind.to_lowercase(), value.into()),
    }
}

/// Values between commas. One in double quotes may hold commas, and `\"` or `""` for a quote.
fn list(text: &str) -> Result<Vec<String>, String> {
    let (mut values, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        let Some(quoted) = rest.strip_prefix('"') else {
            let (value, after) = rest.split_once(',').unwrap_or((rest, ""));
            values.extend(Some(value.trim().to_owned()).filter(|value| !value.is_empty()));
            rest = after.trim_start();
            continue;
        };
        let (mut value, mut chars) = (String::new(), quoted.chars());
        loop {
            match chars.next().ok_or_else(|| format!("a quote is not closed in `{text}`"))? {
                '\\' if chars.as_str().starts_with(['"', '\\']) => value.extend(chars.next()),
                '"' if chars.as_str().starts_with('"') => value.extend(chars.next()),
                '"' => break,
                other => value.push(other),
            }
        }
        values.push(value);
        rest = match chars.as_str().trim_start() {
            "" => "",
            after => (after.strip_prefix(',').map(str::trim_start))
                .ok_or_else(|| format!("a comma must follow a quoted value in `{text}`"))?,
        };
    }
    Ok(values)
}
