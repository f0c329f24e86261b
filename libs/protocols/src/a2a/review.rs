//! What an agent's replies may show to a client.

use super::Operation;
use crate::{
    json::{self, Kind, Result, Scanner},
    mcp::{Edit, is_noise, member, unreadable},
};

/// Decides for one caller, and hears what the agent says.
pub trait Guard {
    fn owns_task(&mut self, id: &str) -> bool;
    fn started_task(&mut self, id: &str);
    fn started_context(&mut self, id: &str);
    /// The extended card as the caller may see it.
    fn publish(&mut self, card: &str) -> Result<String>;
    fn failed(&mut self);
}

/// Reviews the body, or an event's data, of a reply with a successful status.
pub fn review(
    operation: Operation,
    is_rest: bool,
    bytes: &[u8],
    guard: &mut impl Guard,
) -> Result<Edit> {
    if is_noise(bytes) {
        return Ok(Edit::Keep);
    }
    let mut replacement = None;
    let mut read = |json: &mut Scanner<'_>, guard: &mut _, text: &str| {
        if operation == Operation::Send {
            return note_started(json, guard, true);
        }
        let result = json.skip()?;
        let new = match operation {
            Operation::ListTasks => own_tasks(result, guard)?,
            Operation::ExtendedCard => Guard::publish(guard, result)?,
            _ => return Ok(()),
        };
        replacement = (new != result).then(|| json::splice(text, [(result, new)]));
        Ok(())
    };
    let scanned = json::utf8(bytes).and_then(|text| {
        json::scan_str(text, |json| match is_rest {
            true => read(json, guard, text),
            false => json.fields(&["result", "error"], |json, name| match name {
                "result" => read(json, guard, text),
                _ => {
                    guard.failed();
                    Ok(())
                }
            }),
        })
    });
    scanned.map_err(unreadable)?;
    Ok(replacement.map_or(Edit::Keep, Edit::Replace))
}

/// A task, message or update comes bare in 0.3, and wrapped in 1.0.
fn note_started(json: &mut Scanner, guard: &mut impl Guard, is_task: bool) -> Result {
    const NAMES: &[&str] =
        &["id", "taskId", "contextId", "task", "message", "msg", "statusUpdate", "artifactUpdate"];
    if json.kind() != Kind::Object {
        return Ok(());
    }
    json.proto_fields(NAMES, |json, name| {
        match name {
            "id" if !is_task => {}
            "id" | "taskId" => guard.started_task(&json.string()?),
            "contextId" => guard.started_context(&json.string()?),
            _ => note_started(json, guard, name == "task")?,
        }
        Ok(())
    })
}

fn own_tasks(result: &str, guard: &mut impl Guard) -> Result<String> {
    let Some(tasks) = member(result, "tasks")?.or(result.starts_with('[').then_some(result)) else {
        return Ok(result.to_owned());
    };
    let kept = json::retain(tasks, |task| match member(task, "id")? {
        Some(id) => Ok(guard.owns_task(&json::decode(id)?)),
        None => Ok(false),
    })?;
    Ok(json::splice(result, [(tasks, kept)]))
}
