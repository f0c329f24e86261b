//! A provider's routes that are not a call to a model, such as files and stored responses.

use http::Method;
use remit_policy::{call::Resource, refusal::Code, upstream::Protocol};

use super::{Found, body, openai};
use crate::{
    Dialect, Reading, Reply, Request,
    json::{self, Result},
    multipart,
    reading::{route, unescape},
    request::quoted,
};

/// Wherever one of these is in a path, the reply lets its holder go around Remit.
#[rustfmt::skip]
const MINTING: &[&str] = &[
    "realtime", "live", "chatkit", "auth_tokens", "authtokens", "client_secrets", "oauth", "key",
    "keys", "api_keys", "organization", "organizations", "invoke-with-bidirectional-stream",
];

/// Writing to one of these runs models and tools that the request does not show, or changes what a
/// name stands for. A route grant alone, which may be a wide glob, does not open them.
#[rustfmt::skip]
const UNCHECKED: &[&str] = &[
    "batches", "batchpredictionjobs", "assistants", "threads", "agents", "sessions", "deployments",
    "evals", "fine_tuning", "tuningjobs", "tunedmodels", "reasoningengines", "triggers", "vaults",
    "webhooks", "webhook_endpoints", "tunnels", "pull", "push", "create", "copy", "delete", "blobs",
    "experimental", "endpoints",
];

pub(super) fn read<'a>(
    protocol: Protocol,
    request: &Request<'a>,
    path: &[&'a str],
) -> Result<Reading<'a>> {
    let word = |segment: &&str| {
        unescape(segment).split(':').next().unwrap_or_default().to_ascii_lowercase()
    };
    let words: Vec<_> = path.iter().map(word).collect();
    let among = |list: &[&'static str]| {
        words.iter().find_map(|word| list.iter().copied().find(|known| known == word))
    };
    if among(MINTING).is_some() {
        return Err(Code::RouteNotSupported.because(format!(
            "The route {} cannot be granted: it hands out credentials or opens a channel that would bypass Remit.",
            quoted(request.path)
        )));
    }
    let mut found = Found::new(protocol);
    if let Some(family) = among(UNCHECKED).filter(|_| !request.method.is_safe()) {
        // The items of Anthropic's batches were checked when they were sent.
        if words[0] != "messages" {
            found.plugin(family)?;
        }
    }
    // A route that Remit does not know may still name a model.
    for (word, next) in words.iter().zip(path.iter().skip(1)) {
        let is_deployment = protocol == Protocol::Azure && word == "deployments";
        if is_deployment || matches!(&**word, "model" | "models" | "engines") {
            let id = next.rsplit_once(':').filter(|_| protocol == Protocol::Gemini);
            found.model(unescape(id.map_or(*next, |(id, _)| id)))?;
        }
    }
    let is_upload = among(&["upload", "blobs"]).is_some();
    if request.is(multipart::MEDIA_TYPE) {
        openai::form(&mut found, request)?;
    } else if !request.body.is_empty() && !is_upload {
        super::screen_media_type(request)?;
        json::scan(request.body, |json| body::read(&mut found, json))?;
    }
    let (max_output_tokens, mut call) = (found.max_output_tokens(), found.into_call());
    call.uses.insert(0, route(request)?);
    // Posting to a model may spend tokens, by whatever route.
    let names_model = call.uses.iter().any(|used| matches!(used, Resource::Model(_)));
    Ok(if names_model && request.method == Method::POST {
        Reading { call, reply: Reply::Metered(Dialect::OpenAi), max_output_tokens }
    } else {
        Reading { call, reply: Reply::Opaque, max_output_tokens: Some(0) }
    })
}
