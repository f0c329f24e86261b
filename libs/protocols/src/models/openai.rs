//! OpenAI's API, which most providers also serve.

use super::{Found, Route, Run, body, unreadable};
use crate::{
    Dialect, Request,
    json::{Result, folds_to, utf8},
    multipart,
    reading::unescape,
    request::{invalid, quoted},
};

pub(super) fn route<'a>(method: &str, path: &[&'a str]) -> Option<Route<'a>> {
    match (method, path) {
        ("GET", ["models"]) => Some(Route::List),
        ("GET", ["models", id @ ..]) => {
            Some(Route::Describe(unescape(&id.join("/")).into_owned().into()))
        }
        _ => run(method, path).map(Route::Run),
    }
}

pub(super) fn run<'a>(method: &str, path: &[&str]) -> Option<Run<'a>> {
    let run = match path {
        ["chat", "completions"] | ["completions"] => Run::generating(Dialect::OpenAi),
        ["responses"] | ["responses", "compact"] => Run::generating(Dialect::Responses),
        ["responses", "input_tokens"] | ["moderations"] => Run::free(),
        ["embeddings"] | ["rerank"] => Run::embedding(Dialect::OpenAi),
        ["audio", "speech"] | ["images", "generations"] => Run::generating(Dialect::OpenAi),
        ["audio", "transcriptions" | "translations"]
        | ["images", "edits" | "variations"]
        | ["videos"] => Run { takes_files: true, ..Run::generating(Dialect::OpenAi) },
        _ => return None,
    };
    (method == "POST").then_some(run)
}

/// A body that carries files. Its `model` may come after them.
pub(super) fn form<'a>(found: &mut Found<'a>, request: &Request<'a>) -> Result {
    let mut has_model = false;
    for part in multipart::parts(request)? {
        // Frameworks read `a[b]` as a field of `a`.
        let mut words = part.name.split(['[', ']']).filter(|word| !word.is_empty());
        let outer = words.next().unwrap_or_default();
        match part.name {
            "model" if part.is_file || std::mem::replace(&mut has_model, true) => {
                return Err(invalid("The multipart body must give `model` once, as plain text."));
            }
            "model" => found.body_model(utf8(part.content)?.into())?,
            "svg[model]" => found.model(utf8(part.content)?.into())?,
            "prompt" | "background" | "n" | "moderation" => {}
            _ if part.name.starts_with("svg[") && !words.any(|word| folds_to(word, "model")) => {}
            _ if body::inspects(outer) || folds_to(outer, "_method") => {
                return Err(unreadable(&quoted(part.name), "it is in a multipart body"));
            }
            _ => {}
        }
    }
    Ok(())
}
