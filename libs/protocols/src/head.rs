//! A request's path, query and headers, for every protocol: whose key it carries, whether it has
//! one reading, and what must not go upstream.

use std::borrow::Cow;

use http::{
    HeaderMap, HeaderName, HeaderValue, Method,
    header::{ACCEPT_ENCODING, AUTHORIZATION, CONNECTION, CONTENT_LENGTH},
};
use percent_encoding::percent_decode_str;
use remit_policy::{
    refusal::{Code, Refusal},
    upstream::Protocol,
};
use url::form_urlencoded;

use crate::request::{Request, invalid, quoted};

fn carries_key(header: &str) -> bool {
    matches!(header, "authorization" | "x-api-key" | "api-key" | "x-goog-api-key")
}

/// The caller's key, from wherever any provider's SDK puts one. `?key=` counts only when no header
/// has a key, because to a plain HTTP tool it may be an ordinary parameter.
pub fn key<'a>(
    headers: &'a HeaderMap,
    query: Option<&'a str>,
) -> Result<Option<Cow<'a, str>>, Refusal> {
    let carriers = headers.iter().filter(|(name, _)| carries_key(name.as_str()));
    let in_headers = carriers.filter_map(|(name, value)| {
        let value = str::from_utf8(value.as_bytes()).ok()?.trim_ascii();
        if name == AUTHORIZATION { authorization(value) } else { Some(value) }.map(Cow::Borrowed)
    });
    match only_key(in_headers)? {
        Some(key) => Ok(Some(key)),
        None => {
            let parameters = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
            only_key(parameters.filter(|(name, _)| name == "key").map(|(_, value)| value))
        }
    }
}

/// A bearer token, or the access key id of an AWS signature, which cannot be relayed anyway.
fn authorization(value: &str) -> Option<&str> {
    let (scheme, rest) = value.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(rest.trim_ascii());
    }
    let credential = rest.strip_prefix("Credential=").filter(|_| scheme == "AWS4-HMAC-SHA256")?;
    credential.split('/').next()
}

fn only_key<'a>(keys: impl Iterator<Item = Cow<'a, str>>) -> Result<Option<Cow<'a, str>>, Refusal> {
    let mut keys = keys.filter(|key| !key.is_empty());
    let first = keys.next();
    if keys.any(|other| Some(&other) != first.as_ref()) {
        return Err(two_keys());
    }
    Ok(first)
}

pub(crate) fn two_keys() -> Refusal {
    invalid("The request carries two different keys. Send only the Remit key.")
}

/// Refuses a path, query or header that an upstream could read differently from Remit.
pub fn screen(request: &Request) -> Result<(), Refusal> {
    screen_path(request.path)?;
    for (name, _) in request.parameters() {
        let overrides = ["_method", "$httpMethod", "$fields", "$alt", "$ct"];
        if overrides.iter().any(|known| name.eq_ignore_ascii_case(known)) {
            return Err(overriding("query parameter", &name));
        }
    }
    if matches!(*request.method, Method::CONNECT | Method::TRACE) {
        return Err(Code::RouteNotSupported.because(format!(
            "{} is not supported: it would open a tunnel or echo the upstream's credential.",
            request.method
        )));
    }
    request.headers.iter().try_for_each(|(name, value)| screen_header(request, name, value))
}

fn screen_path(path: &str) -> Result<(), Refusal> {
    let refuse = |what: &str| {
        Err(invalid(format!("The path holds {what}, which an upstream may read as another route.")))
    };
    // Nearly every path is plain words, and needs no closer look.
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b':');
    let mut previous = "";
    let mut segments = path.strip_prefix('/').unwrap_or(path).split('/').peekable();
    while let Some(raw) = segments.next() {
        if raw.is_empty() && segments.peek().is_some() {
            return refuse("`//`");
        }
        if !raw.as_bytes().iter().all(plain) {
            let Ok(segment) = percent_decode_str(raw).decode_utf8() else {
                return refuse("an escape that is not UTF-8");
            };
            if let Some(mark) = segment.chars().find(|c| c.is_control() || "%\\;?#".contains(*c)) {
                return refuse(&format!("{mark:?}"));
            }
            if raw.contains("%2e") || raw.contains("%2E") {
                return refuse("an escaped dot");
            }
            if segment.contains('/') && !matches!(previous, "model" | "models") {
                return refuse("an escaped slash");
            }
            if segment.split('/').any(|part| matches!(part.trim(), "" | "." | "..")) {
                return refuse("a dot segment or a blank one");
            }
        }
        previous = raw;
    }
    Ok(())
}

/// Servers in the CGI tradition read `_` in a header's name as `-`.
fn dashed(name: &HeaderName) -> Cow<'_, str> {
    let name = name.as_str();
    if name.as_bytes().contains(&b'_') { name.replace('_', "-").into() } else { name.into() }
}

/// Headers that Remit reads and the upstream reads too.
fn is_inspected(header: &str) -> bool {
    matches!(header, "content-type" | "a2a-version" | "x-ms-oai-image-generation-deployment")
        || header.starts_with("mcp-")
}

fn screen_header(request: &Request, name: &HeaderName, value: &HeaderValue) -> Result<(), Refusal> {
    let header = dashed(name);
    if is_inspected(&header) || carries_key(name.as_str()) {
        if request.headers.get_all(name).iter().nth(1).is_some() {
            return Err(invalid(format!("The header {header} is repeated. Send it once.")));
        }
        if header != name.as_str() && !header.starts_with("mcp-param-") {
            return Err(invalid(format!("The header {name} could be taken for {header}.")));
        }
    }
    let text = || String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase();
    let is = |expected: &str| value.as_bytes().eq_ignore_ascii_case(expected.as_bytes());
    match &*header {
        "x-http-method-override"
        | "x-http-method"
        | "x-method-override"
        | "x-original-url"
        | "x-original-uri"
        | "x-rewrite-url" => Err(overriding("header", &header)),
        // Java's client offers h2c unasked, and carries on when the offer is ignored.
        "upgrade" if !is("h2c") => Err(Code::RouteNotSupported.because(
            "WebSocket and other upgrades are not supported: later frames could change the model, \
             tools or instructions unchecked. Use the HTTP form of this API.",
        )),
        "content-encoding" if !is("identity") => Err(Code::UnsupportedMediaType
            .because("A compressed body cannot be checked. Send it without Content-Encoding.")),
        "content-type" if !is("application/json") => screen_charset(&text()),
        "transfer-encoding" if !is("chunked") || request.headers.contains_key(CONTENT_LENGTH) => {
            Err(invalid("Frame the body with either Content-Length or plain chunks."))
        }
        "connection" if !is("keep-alive") && text().split(',').any(|h| is_inspected(h.trim())) => {
            Err(invalid("Connection names a header that the upstream must see."))
        }
        _ => Ok(()),
    }
}

pub(crate) fn screen_charset(content_type: &str) -> Result<(), Refusal> {
    let parameters = content_type.split(';').filter_map(|parameter| parameter.split_once('='));
    for (_, charset) in parameters.filter(|(name, _)| name.trim().starts_with("charset")) {
        if !matches!(charset.trim().trim_matches('"'), "utf-8" | "utf8" | "us-ascii") {
            return Err(Code::UnsupportedMediaType.because(format!(
                "The charset {} is not supported. Send UTF-8.",
                quoted(charset)
            )));
        }
    }
    Ok(())
}

pub(crate) fn overriding(what: &str, name: &str) -> Refusal {
    invalid(format!(
        "The {what} {} can change how the upstream reads or answers the request. Leave it out.",
        quoted(name)
    ))
}

fn stays_here(header: &str) -> bool {
    let hop_by_hop = matches!(
        header,
        "connection"
            | "keep-alive"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
            | "http2-settings"
            | "proxy-authorization"
            | "proxy-connection"
            | "expect"
            | "host"
    );
    let picks_account = matches!(
        header,
        "cookie"
            | "openai-organization"
            | "openai-project"
            | "anthropic-workspace-id"
            | "x-goog-user-project"
            | "x-goog-iam-authorization-token"
            | "x-goog-iam-authority-selector"
            | "ocp-apim-subscription-key"
            | "x-amz-security-token"
            | "x-amz-date"
            | "x-amz-content-sha256"
    );
    let picks_route = matches!(header, "forwarded" | "x-forwarded-host" | "x-forwarded-prefix");
    hop_by_hop
        || picks_account
        || picks_route
        || carries_key(header)
        || header.starts_with("x-remit-")
}

/// Removes what must not reach an upstream, and asks for a reply that Remit can read.
pub fn strip(headers: &mut HeaderMap) {
    let listed = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed = listed.flat_map(|names| names.split(',')).map(str::trim);
    let doomed: Vec<HeaderName> =
        (headers.keys().filter(|name| stays_here(&dashed(name))).cloned())
            .chain(listed.filter(|name| !stays_here(name)).filter_map(|name| name.parse().ok()))
            .collect();
    for name in doomed {
        headers.remove(name);
    }
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
}

/// The query as it was sent, less the caller's key. To a model API, any `key` is a credential.
pub fn strip_query<'a>(
    protocol: Protocol,
    query: Option<&'a str>,
    key: &str,
) -> Option<Cow<'a, str>> {
    let is_key = |pair: &&str| {
        form_urlencoded::parse(pair.as_bytes())
            .any(|(name, value)| name == "key" && (protocol.serves_models() || value == key))
    };
    let query = query?;
    if !query.split('&').any(|pair| is_key(&pair)) {
        return Some(query.into());
    }
    let rest: Vec<_> = query.split('&').filter(|pair| !is_key(pair)).collect();
    (!rest.is_empty()).then(|| rest.join("&").into())
}

/// The header in which a protocol expects its credential, and what comes before the secret.
pub fn credential_header(protocol: Protocol) -> (HeaderName, &'static str) {
    match protocol {
        Protocol::Anthropic => (HeaderName::from_static("x-api-key"), ""),
        Protocol::Azure => (HeaderName::from_static("api-key"), ""),
        Protocol::Gemini => (HeaderName::from_static("x-goog-api-key"), ""),
        _ => (AUTHORIZATION, "Bearer "),
    }
}
