//! Keeps pages in a browser from using the sidecar, directly or by DNS rebinding.

use http::{Request, Uri, header, uri::Authority};
use remit_host::is_loopback;
use remit_policy::refusal::{Code, Refusal};

use crate::Args;

pub fn check<B>(args: &Args, request: &Request<B>) -> Result<(), Refusal> {
    let headers = request.headers();
    let allowed = |host: &str| {
        is_loopback(host) || args.allow_host.iter().any(|name| name.eq_ignore_ascii_case(host))
    };
    let foreign = |header: &str| {
        let message =
            format!("This sidecar does not serve that {header}. Name it in --allow-host.");
        Err(Code::OriginNotAllowed.because(message))
    };
    for origin in headers.get_all(header::ORIGIN) {
        if !Uri::try_from(origin.as_bytes()).is_ok_and(|origin| origin.host().is_some_and(allowed))
        {
            return foreign("Origin");
        }
    }
    // A page has no key, so the rest matters only where none is needed.
    if args.key.is_none() {
        return Ok(());
    }
    // A page's GET carries no Origin.
    let cross_site = headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site");
    if cross_site && !headers.contains_key(header::ORIGIN) {
        return foreign("Origin");
    }
    let named =
        headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    match request.uri().authority().or(named.as_ref()) {
        Some(host) if allowed(host.host()) || args.listen.starts_with("unix:") => Ok(()),
        _ => foreign("Host"),
    }
}
