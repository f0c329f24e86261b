//! Admin's refusals, and what they say to do.

use std::fmt;

use reqwest::StatusCode;
use serde_json::Value;

use crate::output::cell;

/// A refusal from admin.
#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    pub body: Value,
}

impl Problem {
    pub fn of(error: &anyhow::Error) -> Option<&Self> {
        error.downcast_ref()
    }
}

impl std::error::Error for Problem {}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { status, body } = self;
        if !body["code"].is_string() {
            return write!(f, "the server answered {status}; is this admin's address?");
        }
        let detail = match *status {
            // Admin's own words are for someone who writes the headers.
            StatusCode::UNAUTHORIZED => {
                "The token is unknown, expired or revoked. Check REMIT_TOKEN.".into()
            }
            _ => cell(&body["detail"]),
        };
        write!(f, "{detail} ({})", cell(&body["code"]))?;
        body["missing"]
            .as_array()
            .into_iter()
            .flatten()
            .try_for_each(|one| f.write_str(&bullet(one)))
    }
}

/// What a change request's checklist still lacks, one item a line.
pub fn unmet(request: &Value) -> String {
    let items = request["checklist"].as_array().into_iter().flatten();
    items.filter(|one| one["satisfied"] == false).map(bullet).collect()
}

/// A requirement with its fix, on a new line.
fn bullet(item: &Value) -> String {
    let parts = ["description", "fix"].into_iter().filter_map(|field| item.get(field));
    format!("\n  - {}", parts.map(cell).collect::<Vec<_>>().join(". "))
}
