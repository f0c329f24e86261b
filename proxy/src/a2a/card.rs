//! Fetching an agent's card, and where to tell clients that the agent is.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Request, header};
use http_body_util::{BodyExt, Limited};
use remit_policy::{
    catalog::{Catalog, Definition},
    refusal::Refusal,
    snapshot::KnownUpstream,
    upstream::Upstream,
};
use remit_protocols::{
    a2a::{CARD_PATHS, Card},
    json,
};

use crate::{
    caller::Caller,
    catalogs::{Listed, MAX_CATALOG_BYTES, Peer},
    upstream::Route,
};

pub async fn list(peer: &Peer) -> Result<Listed, Refusal> {
    let url = &peer.upstream.config.url;
    let mut text = public_card(peer).await?;
    let mut card = Card::read(&text, url)?;
    if let Some((method, path, version, body)) = card.extended_request() {
        let mut request = Request::new(body.into());
        *request.method_mut() = method;
        let headers = request.headers_mut();
        headers.insert("a2a-version", HeaderValue::from_static(version));
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Ok(reply) = fetch(peer, &peer.upstream, &path, request).await? {
            text = Card::with_extended(&text, &reply)?;
            card = Card::read(&text, url)?;
        }
    }
    let catalog = Catalog { profile: Some(Definition::new(&text)), ..Catalog::default() };
    Ok(Listed { catalog, card: Some(card) })
}

/// The card is under the upstream's URL or, if that is only the agent's endpoint, at its origin.
async fn public_card(peer: &Peer) -> Result<String, Refusal> {
    let mut config = Upstream::clone(&peer.upstream.config);
    config.url.set_path("/");
    let origin = KnownUpstream { config: Arc::new(config), ..peer.upstream.clone() };
    let mut first_status = None;
    for upstream in [&peer.upstream, &origin] {
        for path in CARD_PATHS {
            match fetch(peer, upstream, path, Request::default()).await? {
                Ok(card) => return Ok(card),
                Err(status) => first_status.get_or_insert(status),
            };
        }
    }
    let status = first_status.unwrap_or_default();
    Err(peer.failed(format!("it answered {status} when asked for {}", CARD_PATHS[0])))
}

/// The body, or the status with which the agent says that there is none to have.
async fn fetch(
    peer: &Peer,
    upstream: &KnownUpstream,
    path: &str,
    mut request: Request<Bytes>,
) -> Result<Result<String, http::StatusCode>, Refusal> {
    let response = Route::to(peer.sidecar, upstream)?.send(path, &mut request).await?;
    match response.status() {
        status if status.is_success() => {}
        status if status.is_client_error() && status != 429 => return Ok(Err(status)),
        status => return Err(peer.failed(format!("it answered {status} when asked for its card"))),
    }
    let body = Limited::new(response.into_body(), MAX_CATALOG_BYTES / 2).collect().await;
    let body = body.map_err(|error| peer.failed(error))?.to_bytes();
    Ok(Ok(json::utf8(&body)?.to_owned()))
}

/// The upstream's URL at the sidecar, as this caller addressed it.
pub fn public_url(caller: &Caller, request: &Request<Bytes>) -> String {
    let text = |name: &str| request.headers().get(name).and_then(|value| value.to_str().ok());
    let host = request.uri().authority().map(|authority| authority.as_str()).or(text("host"));
    let secure =
        caller.sidecar.args.tls_cert.is_some() || text("x-forwarded-proto") == Some("https");
    let scheme = if secure { "https" } else { "http" };
    format!("{scheme}://{}/{}", host.unwrap_or("localhost"), caller.upstream.config.name)
}
