//! Sending a request to an upstream, with its credential. Nothing here decides or records.

pub mod connect;
pub mod credential;
mod http1;
mod masked;
pub mod origin;

use std::{cell::RefCell, sync::Arc, time::Duration};

use anyhow::bail;
use bytes::Bytes;
use foldhash::HashMap;
use http::{HeaderMap, HeaderName, Request, Response, Uri, header};
use remit_policy::{
    digest::Digest,
    refusal::{Code, Refusal},
    snapshot::KnownUpstream,
    upstream::{Protocol, Upstream},
};
use remit_protocols::head;

use self::{credential::Secret, masked::Masked, origin::Origin};
use crate::{Sidecar, watched::Watched};

const SWEEP_EVERY: Duration = Duration::from_secs(2);

pub type Body = Masked<origin::Body>;

thread_local! {
    /// By configuration. A connection belongs to the thread that opened it, so threads share none.
    static KNOWN: RefCell<HashMap<Digest, Arc<Known>>> = RefCell::default();
}

struct Known {
    origin: Arc<Origin>,
    secret: Option<Watched<Arc<Secret>>>,
}

/// An upstream that is ready to be called: its secret has been found.
pub struct Route {
    upstream: Arc<Upstream>,
    origin: Arc<Origin>,
    secret: Option<Arc<Secret>>,
}

impl Route {
    pub fn to(sidecar: &'static Sidecar, upstream: &KnownUpstream) -> Result<Self, Refusal> {
        let config = &upstream.config;
        let known = KNOWN.with_borrow_mut(|known| match known.get(&upstream.digest) {
            Some(known) => Ok(known.clone()),
            None => {
                let dir = sidecar.args.secrets_dir.as_deref();
                let secret = config.credential.as_ref();
                let secret = secret.map(|named| credential::watch(config.protocol, named, dir));
                let origin = Origin::new(&sidecar.connector, &config.url)?;
                tokio::spawn(forget_when_unused(upstream.digest));
                Ok(known
                    .entry(upstream.digest)
                    .or_insert(Arc::new(Known { origin, secret }))
                    .clone())
            }
        });
        let known = known.map_err(|error| failed(&config.name, &error))?;
        let secret = known.secret.as_ref().map(Watched::get).transpose().map_err(|error| {
            Code::SecretMissing.because(format!("{} cannot be called: {error:#}.", config.name))
        })?;
        Ok(Self { upstream: config.clone(), origin: known.origin.clone(), secret })
    }

    /// Sends a request to the upstream's URL plus `path`, with the query of the request's own URI.
    /// The caller's key and the headers that belong to one hop are removed in both directions.
    pub async fn send(
        &self,
        path: &str,
        request: &mut Request<Bytes>,
    ) -> Result<Response<Body>, Refusal> {
        let response = match self.prepare(path, request) {
            Ok(()) => self.origin.send(request).await.and_then(|response| self.screen(response)),
            Err(error) => Err(error),
        };
        response.map_err(|error| failed(&self.upstream.name, &error))
    }

    fn prepare(&self, path: &str, request: &mut Request<Bytes>) -> anyhow::Result<()> {
        *request.uri_mut() = self.target(path, request.uri().query())?;
        head::strip(request.headers_mut());
        self.secret.as_ref().map_or(Ok(()), |secret| secret.authorise(self.origin.uri(), request))
    }

    fn screen(&self, mut response: Response<origin::Body>) -> anyhow::Result<Response<Body>> {
        strip_reply(response.headers_mut());
        let (status, protocol) = (response.status(), self.upstream.protocol);
        // An SDK would follow a redirect, with its key and around Remit.
        if status.is_redirection()
            && protocol != Protocol::Http
            && response.headers().contains_key(header::LOCATION)
        {
            bail!("it redirects ({status}). Set its `url` to where it has moved");
        }
        // Errors like to quote the request, and an API's links may. A model never sees the secret,
        // and the MCP and A2A readers mask each message themselves.
        let may_quote = !status.is_success() || protocol == Protocol::Http;
        let secret = self.secret.as_ref().filter(|secret| may_quote || secret.query().is_some());
        if let Some(secret) = secret {
            for value in response.headers_mut().values_mut() {
                if let Some(masked) = secret.mask(value.as_bytes()) {
                    *value = http::HeaderValue::from_maybe_shared(masked)?;
                }
            }
        }
        Ok(response.map(|body| Masked::new(body, secret.filter(|_| may_quote).cloned())))
    }

    fn target(&self, path: &str, query: Option<&str>) -> anyhow::Result<Uri> {
        let url = &self.upstream.url;
        let base = if path.is_empty() { url.path() } else { url.path().trim_end_matches('/') };
        let mut target = [base, path].concat();
        let secret = self.secret.as_ref().and_then(|secret| secret.query());
        // A caller's parameter of the credential's name could take its place.
        let name = |pair: &str| {
            url::form_urlencoded::parse(pair.as_bytes()).next().map(|(name, _)| name.into_owned())
        };
        let harmless = |pair: &&str| secret.is_none_or(|secret| name(pair) != name(secret));
        let callers = query.into_iter().flat_map(|query| query.split('&')).filter(harmless);
        for (index, pair) in url.query().into_iter().chain(callers).chain(secret).enumerate() {
            target.extend([if index == 0 { "?" } else { "&" }, pair]);
        }
        Ok(target.try_into()?)
    }
}

/// Errors from this layer name no URL, so they cannot carry a secret from a query.
pub fn failed(upstream: &str, error: &anyhow::Error) -> Refusal {
    Code::UpstreamFailed.because(format!("The upstream {upstream} failed: {error:#}."))
}

/// Removes what belongs to one hop, and what would let an agent deal with the upstream directly.
fn strip_reply(headers: &mut HeaderMap) {
    let named: Vec<HeaderName> = (headers.get_all(header::CONNECTION).iter())
        .filter(|value| *value != "keep-alive")
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
        .filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok())
        .collect();
    let unwanted = |name: &&HeaderName| {
        matches!(
            name.as_str(),
            "connection"
                | "keep-alive"
                | "transfer-encoding"
                | "trailer"
                | "upgrade"
                | "proxy-authenticate"
                | "www-authenticate"
                | "set-cookie"
                | "alt-svc"
                | "x-remit-reason"
                | "x-remit-approval"
        ) || named.contains(name)
    };
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    while let Some(name) = headers.keys().find(unwanted).cloned() {
        headers.remove(name);
    }
}

async fn forget_when_unused(config: Digest) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let in_use =
            |known: &Arc<Known>| known.origin.sweep() || Arc::strong_count(&known.origin) > 1;
        if !KNOWN.with_borrow(|known| known.get(&config).is_some_and(in_use)) {
            KNOWN.with_borrow_mut(|known| known.remove(&config));
            return;
        }
    }
}
