//! The model APIs. Each provider's module knows its routes; what a body can name is shared,
//! because providers and gateways serve each other's formats.

mod anthropic;
mod azure;
mod bedrock;
mod body;
mod found;
mod gemini;
mod list;
mod messages;
mod ollama;
mod openai;
mod other;
mod tools;
mod toolsets;

use std::borrow::Cow;

use found::{Found, call_to_model};
pub use list::{ModelList, filter_models};
use remit_policy::{
    call::{Call, Resource},
    refusal::{Code, Refusal},
    upstream::Protocol,
};

use crate::{
    Dialect, Reading, Reply, Request, head,
    json::{self, Result, Scanner, folds_to},
    multipart,
    request::{FORM, invalid, media_type, quoted},
};

/// Reads one kind of JSON body.
type Reader = for<'a> fn(&mut Found<'a>, &mut Scanner<'a>) -> Result;

enum Route<'a> {
    /// Puts a model to work.
    Run(Run<'a>),
    List,
    /// Describes one model.
    Describe(Cow<'a, str>),
    /// Says nothing about any model, such as the server's version.
    Ping,
}

struct Run<'a> {
    /// The model, if the path names it. Otherwise the body must.
    model: Option<Cow<'a, str>>,
    reader: Reader,
    takes_files: bool,
    reply: Reply,
    generates: bool,
}

impl<'a> Run<'a> {
    fn generating(dialect: Dialect) -> Self {
        let reply = Reply::Metered(dialect);
        Self { model: None, reader: body::read, takes_files: false, reply, generates: true }
    }

    /// Answers with a receipt, and generates later, where no reply shows how much.
    fn deferred() -> Self {
        Self { reply: Reply::Opaque, ..Self::generating(Dialect::OpenAi) }
    }

    /// Spends input tokens only.
    fn embedding(dialect: Dialect) -> Self {
        Self { generates: false, ..Self::generating(dialect) }
    }

    /// Spends no tokens.
    fn free() -> Self {
        Self { reply: Reply::Opaque, ..Self::embedding(Dialect::OpenAi) }
    }

    fn of(self, model: impl Into<Cow<'a, str>>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    fn read_by(self, reader: Reader) -> Self {
        Self { reader, ..self }
    }
}

pub fn read(protocol: Protocol, request: Request<'_>) -> Result<Reading<'_>> {
    screen_head(&request)?;
    let segments: Vec<_> = request.path.split('/').filter(|part| !part.is_empty()).collect();
    let (method, path) = (request.method.as_str(), unmounted(&segments));
    let own = match protocol {
        Protocol::Azure => azure::route(method, path),
        Protocol::Gemini => gemini::route(method, path),
        Protocol::Bedrock => bedrock::route(method, path),
        Protocol::Ollama => ollama::route(method, path),
        _ => None,
    };
    let route =
        own.or_else(|| openai::route(method, path)).or_else(|| anthropic::route(method, path));
    let plain = |call, reply| Ok(Reading { call, reply, max_output_tokens: Some(0) });
    match route {
        Some(Route::Run(run)) => read_run(protocol, &request, run),
        Some(Route::List) => {
            plain(Call::to(Resource::Discovery), Reply::ModelList(ModelList(protocol)))
        }
        Some(Route::Describe(model)) => plain(call_to_model(protocol, model)?, Reply::Opaque),
        Some(Route::Ping) => plain(Call::to(Resource::Discovery), Reply::Opaque),
        None => other::read(protocol, &request, path),
    }
}

/// The path without its versions and the like, any of which the upstream's URL may hold instead.
/// Routes are matched whole from there: `threads/{id}/messages` is not `messages`.
fn unmounted<'p, 'a>(path: &'p [&'a str]) -> &'p [&'a str] {
    let is_mount = |segment: &&&str| {
        matches!(**segment, "openai" | "anthropic" | "api") || is_version(segment)
    };
    &path[path.iter().take_while(is_mount).count()..]
}

pub fn is_version(segment: &str) -> bool {
    matches!(segment.as_bytes(), [b'v', b'0'..=b'9', ..])
}

/// What would choose another model or account, or hide the usage, on a model API alone.
fn screen_head(request: &Request) -> Result {
    if request.headers.contains_key("x-goog-fieldmask") {
        return Err(head::overriding("header", "x-goog-fieldmask"));
    }
    for (name, value) in request.parameters() {
        let overrides = ["model", "fields", "callback", "access_token", "userProject"];
        if name.starts_with('$')
            || overrides.iter().any(|known| folds_to(&name, known))
            || (name == "alt" && !matches!(&*value, "sse" | "json" | "media"))
        {
            return Err(head::overriding("query parameter", &name));
        }
        if name == "key" && head::key(request.headers, None)?.is_some_and(|key| key != value) {
            return Err(head::two_keys());
        }
    }
    Ok(())
}

fn read_run<'a>(protocol: Protocol, request: &Request<'a>, run: Run<'a>) -> Result<Reading<'a>> {
    let mut found = Found::new(protocol);
    if let Some(model) = run.model {
        found.path_model(model)?;
    }
    if run.takes_files && request.is(multipart::MEDIA_TYPE) {
        openai::form(&mut found, request)?;
    } else {
        screen_media_type(request)?;
        json::scan(request.body, |json| (run.reader)(&mut found, json))?;
    }
    found.require_model()?;
    if protocol == Protocol::Azure {
        azure::image_deployment(&mut found, request.headers)?;
    }
    let max_output_tokens = if run.generates { found.max_output_tokens() } else { Some(0) };
    let reply = match run.reply {
        // Even a streamed one goes on generating after its client leaves.
        Reply::Metered(Dialect::Responses | Dialect::Interactions) if found.in_background => {
            Reply::Opaque
        }
        reply => reply,
    };
    Ok(Reading { call: found.into_call(), reply, max_output_tokens })
}

/// The route chooses our parser, but the media type may choose the upstream's.
fn screen_media_type(request: &Request) -> Result {
    let harmless = || {
        ["", "text/plain", "application/octet-stream"].iter().any(|media| request.is(media))
            // This is curl's default, so it passes unless the body could be taken for a form.
            || (request.is(FORM)
                && !url::form_urlencoded::parse(request.body).any(|(name, _)| body::inspects(&name)))
    };
    if request.is_json() || harmless() {
        return Ok(());
    }
    Err(Code::UnsupportedMediaType.because(format!(
        "This route takes JSON, not {}. Send Content-Type: application/json.",
        quoted(media_type(request.headers))
    )))
}

fn unreadable(field: &str, why: &str) -> Refusal {
    invalid(format!("`{field}` cannot be checked: {why}."))
}
