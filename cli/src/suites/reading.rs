//! What reading a file of tests gives: its cases, and what has to be said about its lines.

use std::{collections::HashSet, fmt::Display};

use anyhow::{Result, bail};
use remit_policy::evaluation::Case;
use serde_json::Value;

use crate::output::cell;

const MAX_ID_CHARS: usize = 80;

#[derive(Debug, Default)]
pub struct Reading {
    pub cases: Vec<Case>,
    pub notes: Vec<String>,
    problems: Vec<String>,
    ids: HashSet<String>,
}

impl Reading {
    /// Something that was read, but not quite as its own tool would.
    pub fn note(&mut self, line: usize, what: impl Display) {
        self.notes.push(at(line, what));
    }

    /// Something that cannot be used. One of these stops the import.
    pub fn problem(&mut self, line: usize, what: impl Display) {
        self.problems.push(at(line, what));
    }

    /// A case without an id is named after its input, so that adding a row renames no other.
    pub fn add(&mut self, line: usize, mut case: Case) {
        let source = if case.id.trim().is_empty() { &case.input } else { &case.id };
        let words = source.split(|c: char| c.is_whitespace() || c.is_control());
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let name: String = words.join(" ").chars().take(MAX_ID_CHARS).collect();
        if name.is_empty() {
            return self.problem(line, "has no input");
        }
        case.id = name.clone();
        // Cases that begin alike are told apart by the rest, and identical ones by their order.
        if !self.ids.insert(case.id.clone()) {
            let digest = remit_policy::digest::Digest::of(&case.input);
            case.id = format!("{name} #{}", &digest.to_string()[..8]);
            if !self.ids.insert(case.id.clone()) {
                case.id = format!("{name} #{}", self.cases.len() + 1);
            }
        }
        if serde_json::json!(case).to_string().replace(r"\\", "").contains(r"\u0000") {
            return self.problem(line, "holds the character U+0000");
        }
        match case.validate() {
            Err(why) => self.problem(line, why),
            Ok(()) if !case.is_scored() => {
                self.note(line, "has no assertion, so it is not run and counts toward no score");
            }
            Ok(()) => {}
        }
        self.cases.push(case);
    }

    pub fn finish(self) -> Result<Self> {
        if !self.problems.is_empty() {
            bail!("nothing was imported, because of:\n  {}", self.problems.join("\n  "));
        }
        Ok(self)
    }
}

fn at(line: usize, what: impl Display) -> String {
    format!("line {line}: {}", cell(&Value::String(what.to_string())))
}
