//! An upstream's secret: where it is found, and how it goes on a request.

use std::{path::Path, sync::Arc, time::SystemTime};

use anyhow::{Context, Result, bail, ensure};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4,
};
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Uri};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use remit_policy::upstream::{Credential, Protocol};
use remit_protocols::head;

use crate::watched::Watched;

/// Anything shorter is a placeholder, and hiding it would only garble replies.
const SHORTEST_SECRET: usize = 6;

pub struct Secret {
    pub text: String,
    carrier: Carrier,
    /// Each spelling in which an upstream might echo it.
    spellings: Vec<String>,
}

enum Carrier {
    Header(HeaderName, HeaderValue),
    /// `name=value`, encoded.
    Query(String),
    SigV4 {
        region: String,
        keys: aws_credential_types::Credentials,
    },
}

/// The part of a variable's name that stands for a secret or an upstream.
pub fn variable_suffix(name: &str) -> String {
    name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

pub fn watch(
    protocol: Protocol,
    credential: &Credential,
    dir: Option<&Path>,
) -> Watched<Arc<Secret>> {
    let (credential, name) = (credential.clone(), credential.secret.clone());
    let variable = format!("REMIT_SECRET_{}", variable_suffix(&name));
    let set = std::env::var(&variable).ok();
    // The name comes from admin, and must not reach outside the folder.
    let plain = !name.contains('/') && !name.starts_with('.');
    let file = dir.filter(|_| plain && set.is_none()).map(|dir| dir.join(&name));
    Watched::new(file.clone(), move || {
        let text = set.clone().or_else(|| std::fs::read_to_string(file.as_ref()?).ok());
        let Some(text) = text.as_deref().map(str::trim).filter(|text| !text.is_empty()) else {
            bail!(
                "this sidecar has no secret {name}. Set {variable}, or put a file {name} in --secrets-dir"
            );
        };
        let secret = Secret::new(protocol, &credential, text);
        secret.map(Arc::new).with_context(|| format!("the secret {name} is unusable"))
    })
}

impl Secret {
    fn new(protocol: Protocol, credential: &Credential, text: &str) -> Result<Self> {
        let encode = |text| utf8_percent_encode(text, QUERY_ESCAPES).to_string();
        let mut spellings = vec![text.to_owned(), encode(text)];
        let carrier = if let Some(region) = &credential.aws_region {
            let parts: Vec<_> = text.splitn(3, ':').collect();
            ensure!(parts.len() > 1, "expected KEY_ID:SECRET_KEY[:SESSION_TOKEN]");
            spellings = parts[1..].iter().map(ToString::to_string).collect();
            let session = parts.get(2).map(ToString::to_string);
            let keys =
                aws_credential_types::Credentials::new(parts[0], parts[1], session, None, "remit");
            Carrier::SigV4 { region: region.clone(), keys }
        } else if let Some(parameter) = &credential.query {
            Carrier::Query(format!("{}={}", encode(parameter), encode(text)))
        } else {
            let (name, prefix) = match credential.header.as_deref().map(str::parse).transpose()? {
                None => head::credential_header(protocol),
                // A secret with a space in it brings its own scheme, such as `Basic`.
                Some(http::header::AUTHORIZATION) if !text.contains(' ') => {
                    (http::header::AUTHORIZATION, "Bearer ")
                }
                Some(name) => (name, ""),
            };
            let mut value = HeaderValue::try_from([prefix, text].concat())?;
            value.set_sensitive(true);
            Carrier::Header(name, value)
        };
        spellings.retain(|spelling| spelling.len() >= SHORTEST_SECRET);
        spellings.dedup();
        Ok(Self { text: text.to_owned(), carrier, spellings })
    }

    pub fn query(&self) -> Option<&str> {
        match &self.carrier {
            Carrier::Query(pair) => Some(pair),
            _ => None,
        }
    }

    /// Adds the headers. The request is otherwise final, since a signature covers it.
    pub fn authorise(&self, origin: &Uri, request: &mut Request<Bytes>) -> Result<()> {
        match &self.carrier {
            Carrier::Query(_) => {}
            Carrier::Header(name, value) => drop(request.headers_mut().insert(name, value.clone())),
            Carrier::SigV4 { region, keys } => {
                let identity = keys.clone().into();
                let params = v4::SigningParams::builder()
                    .identity(&identity)
                    .region(region)
                    .name("bedrock")
                    .time(SystemTime::now())
                    .settings(SigningSettings::default())
                    .build()?;
                let url = format!("{}{}", origin.to_string().trim_end_matches('/'), request.uri());
                let headers = (request.headers().iter())
                    .filter(|(name, _)| {
                        *name == "content-type" || name.as_str().starts_with("x-amz")
                    })
                    .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
                let body = SignableBody::Bytes(request.body());
                let signable = SignableRequest::new(request.method().as_str(), url, headers, body)?;
                sign(signable, &params.into())?.into_parts().0.apply_to_request_http1x(request);
            }
        }
        Ok(())
    }

    /// How many of the last bytes could be the start of the secret.
    pub fn unfinished(&self, bytes: &[u8]) -> usize {
        let started = |spelling: &String| {
            (1..spelling.len())
                .rev()
                .find(|&length| bytes.ends_with(&spelling.as_bytes()[..length]))
        };
        self.spellings.iter().filter_map(started).max().unwrap_or(0)
    }

    /// `bytes` with the secret masked, if it is there. The length stays the same.
    pub fn mask(&self, bytes: &[u8]) -> Option<Bytes> {
        let mut masked = None;
        for spelling in &self.spellings {
            for at in memchr::memmem::find_iter(bytes, spelling) {
                masked.get_or_insert_with(|| bytes.to_vec())[at..at + spelling.len()].fill(b'*');
            }
        }
        masked.map(Bytes::from)
    }
}

const QUERY_ESCAPES: &percent_encoding::AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
