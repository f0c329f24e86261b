//! Ollama's own API.

use super::{Found, Route, Run};
use crate::{
    Dialect,
    json::{Result, Scanner},
};

pub(super) fn route<'a>(method: &str, path: &[&str]) -> Option<Route<'a>> {
    Some(match (method, path) {
        ("POST", ["chat" | "generate"]) => Route::Run(Run::generating(Dialect::Ollama)),
        ("POST", ["embed"]) => Route::Run(Run::embedding(Dialect::Ollama)),
        ("POST", ["show"]) => Route::Run(Run::free().read_by(show)),
        ("GET", ["tags" | "ps"]) => Route::List,
        ("GET" | "HEAD", ["version"] | []) => Route::Ping,
        _ => return None,
    })
}

fn show<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    json.fields(&["model", "name"], |json, _| match json.string()? {
        // Ollama's own client sends both fields, one of them empty.
        name if name.is_empty() => Ok(()),
        name => found.main_model(name),
    })
}

/// Whether a local Ollama would hand this model's calls to its makers' cloud.
pub(super) fn leaves_the_host(model: &str) -> bool {
    let tag = model.rsplit_once(':').map(|(_, tag)| tag.to_ascii_lowercase());
    tag.is_some_and(|tag| tag == "cloud" || tag.ends_with("-cloud"))
}
