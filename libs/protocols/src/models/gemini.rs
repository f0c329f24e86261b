//! The Gemini API and Vertex AI. Their JSON is protobuf's, so each field has two spellings.

use std::borrow::Cow;

use super::{Found, Route, Run, anthropic, messages, openai, tools, unreadable};
use crate::{
    Dialect,
    json::{Kind, Result, Scanner},
    reading::unescape,
};

pub(super) fn route<'a>(method: &str, mut path: &[&'a str]) -> Option<Route<'a>> {
    while let ["projects" | "locations" | "publishers", _, rest @ ..] = path {
        path = rest;
    }
    let run = match (method, path) {
        ("GET", ["models" | "tunedModels"]) => return Some(Route::List),
        (
            "GET",
            [kind @ ("models" | "tunedModels"), id] | [kind @ "models", id, "operations", _],
        ) => {
            return Some(Route::Describe(name(kind, id)));
        }
        ("POST", [kind @ ("models" | "tunedModels" | "endpoints"), action]) => {
            let (id, verb) = action.rsplit_once(':').or_else(|| action.rsplit_once("%3A"))?;
            run(verb, id)?.named(kind, id)
        }
        (_, ["endpoints", "openapi", rest @ ..]) => openai::run(method, rest)?,
        (_, ["endpoints", id, rest @ ..]) => openai::run(method, rest)?.of(name("endpoints", id)),
        ("POST", ["cachedContents"]) => Run::embedding(Dialect::Gemini).read_by(request),
        ("POST", ["interactions"]) => Run::generating(Dialect::Interactions).read_by(interaction),
        _ => return anthropic::route(method, path),
    };
    Some(Route::Run(run))
}

fn run<'a>(verb: &str, id: &str) -> Option<Run<'a>> {
    Some(match verb {
        "generateContent" | "streamGenerateContent" | "predict" => {
            Run::generating(Dialect::Gemini).read_by(request)
        }
        "batchGenerateContent" | "predictLongRunning" => Run::deferred().read_by(request),
        "embedContent" | "batchEmbedContents" | "asyncBatchEmbedContent" => {
            Run::embedding(Dialect::Gemini).read_by(request)
        }
        "countTokens" | "computeTokens" | "fetchPredictOperation" => Run::free().read_by(request),
        // These carry the body of another vendor, whose models Vertex also serves.
        "rawPredict" if id == COUNT_TOKENS => Run::free(),
        "rawPredict" | "streamRawPredict" => Run::generating(Dialect::Anthropic),
        _ => return None,
    })
}

/// Stands where a model would in the path for counting Claude's tokens; the body names the model.
const COUNT_TOKENS: &str = "count-tokens";

impl<'a> Run<'a> {
    fn named(self, kind: &str, id: &'a str) -> Self {
        if id == COUNT_TOKENS { self } else { self.of(name(kind, id)) }
    }
}

fn name<'a>(kind: &str, id: &'a str) -> Cow<'a, str> {
    if kind == "models" { unescape(id) } else { [kind, "/", &unescape(id)].concat().into() }
}

/// A model's resource name as a grant gives it: `gemini-pro`, `tunedModels/x` or `endpoints/1`.
pub(super) fn short_name(name: Cow<'_, str>) -> Cow<'_, str> {
    let mut short = &*name;
    for parent in ["projects/", "locations/", "publishers/"] {
        let inside = short.strip_prefix(parent).and_then(|rest| rest.split_once('/'));
        short = inside.map_or(short, |(_, inside)| inside);
    }
    short = short.strip_prefix("models/").unwrap_or(short);
    if short.len() == name.len() { name } else { short.to_owned().into() }
}

#[rustfmt::skip]
const FIELDS: &[&str] = &[
    "contents", "model", "systemInstruction", "tools", "generationConfig", "cachedContent",
    "generateContentRequest", "requests", "request", "batch", "inputConfig", "fileName",
];

/// A request, or any of the wrappers in which a batch or a token count holds requests.
fn request<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    json.proto_fields(FIELDS, |json, name| match name {
        "contents" => repeated(json, |json| content(found, json)),
        "model" => found.main_model(json.string()?),
        "systemInstruction" => messages::instruction(found, json.skip()?),
        "tools" => repeated(json, |json| tool(found, json)),
        "generationConfig" => generation_config(found, json),
        "cachedContent" => {
            found.hidden(name);
            Ok(())
        }
        "request" => found.batch_item(json, request, true),
        "fileName" => {
            found.hidden(name);
            found.plugin("batches")
        }
        _ => repeated(json, |json| request(found, json)),
    })
}

/// Google takes a lone value where a list belongs.
fn repeated<'a>(
    json: &mut Scanner<'a>,
    mut each: impl FnMut(&mut Scanner<'a>) -> Result,
) -> Result {
    if json.kind() == Kind::Array { json.array(each) } else { each(json) }
}

fn content<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    let (mut instructs, mut parts) = (false, None);
    json.fields(&["role", "parts"], |json, name| match name {
        "role" => json.string().map(|role| {
            instructs = !role.is_empty() && !messages::is_conversational(&role);
        }),
        _ => json.skip().map(|text| parts = Some(text)),
    })?;
    parts.filter(|_| instructs).map_or(Ok(()), |parts| messages::instruction(found, parts))
}

/// One entry of `tools`, in which every key but the functions' names a hosted tool.
pub(super) fn tool<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    let mut seen = Vec::new();
    json.members(|json, key| {
        let name = camel_case(key);
        if seen.contains(&name) {
            return Err(unreadable(&name, "it is given in both of its spellings"));
        }
        match &*name {
            _ if json.kind() == Kind::Null => return Ok(()),
            "type" => {}
            "functionDeclarations" => {
                repeated(json, |json| json.skip().map(|f| found.function(f)))?
            }
            "mcpServers" => repeated(json, |json| tools::mcp_server(found, json))?,
            _ => found.plugin(name.clone())?,
        }
        seen.push(name);
        Ok(())
    })
}

fn camel_case(key: &str) -> String {
    let mut words = key.split('_');
    let mut camel = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        camel.extend(
            letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters),
        );
    }
    camel
}

fn generation_config<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    const FIELDS: &[&str] = &[
        "maxOutputTokens",
        "candidateCount",
        "routingConfig",
        "manualMode",
        "modelName",
        "autoMode",
    ];
    json.proto_fields(FIELDS, |json, name| match name {
        "maxOutputTokens" => found.cap(json),
        "candidateCount" => found.choices(json),
        "modelName" => found.model(json.string()?),
        "autoMode" => Err(unreadable(name, "it lets Google choose the model. Name one instead")),
        _ => generation_config(found, json),
    })
}

/// An interaction is shaped like OpenAI's calls, but its fields too have a second spelling.
fn interaction<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    const FIELDS: &[&str] = &[
        "model",
        "agent",
        "input",
        "tools",
        "environment",
        "systemInstruction",
        "generationConfig",
        "previousInteractionId",
        "background",
        "cachedContent",
    ];
    json.proto_fields(FIELDS, |json, name| match name {
        "model" | "agent" => found.main_model(json.string()?),
        "input" => messages::input(found, json),
        "tools" => tools::list(found, json),
        "environment" => found.plugin(name),
        "background" => found.background(json),
        "systemInstruction" => messages::instruction(found, json.skip()?),
        "generationConfig" => generation_config(found, json),
        _ => {
            found.hidden(name);
            Ok(())
        }
    })
}
