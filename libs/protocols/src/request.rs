//! A request as it reached the sidecar.

use std::borrow::Cow;

use http::{HeaderMap, Method, header::CONTENT_TYPE};
use remit_policy::refusal::{Code, Refusal};

pub(crate) const FORM: &str = "application/x-www-form-urlencoded";

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub method: &'a Method,
    /// What follows `/<upstream>`, still percent-encoded. It may be empty.
    pub path: &'a str,
    pub query: Option<&'a str>,
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

impl<'a> Request<'a> {
    /// The query's names and values, decoded.
    pub fn parameters(&self) -> impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)> + use<'a> {
        url::form_urlencoded::parse(self.query.unwrap_or_default().as_bytes())
    }

    pub fn is_json(&self) -> bool {
        self.is("application/json") || media_type(self.headers).ends_with("+json")
    }

    /// Whether the body is declared as this media type.
    pub fn is(&self, media: &str) -> bool {
        media_type(self.headers).eq_ignore_ascii_case(media)
    }
}

/// The `Content-Type` without its parameters; empty if there is none.
pub(crate) fn media_type(headers: &HeaderMap) -> &str {
    let value = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    value.and_then(|value| value.split(';').next()).unwrap_or_default().trim()
}

#[cold]
pub(crate) fn invalid(message: impl Into<String>) -> Refusal {
    Code::InvalidRequest.because(message)
}

/// A caller's text, quoted and cut short enough for a message and the ledger.
pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(80)])
}
