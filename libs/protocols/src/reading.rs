//! What a request to a model API or a plain HTTP tool asks for.

use std::borrow::Cow;

use http::Method;
use percent_encoding::percent_decode_str;
use remit_policy::{
    call::{Call, Resource},
    refusal::Refusal,
    upstream::Protocol,
};

use crate::{Dialect, ModelList, Request, models, request::invalid, tool};

#[derive(Clone, Debug, PartialEq)]
pub struct Reading<'a> {
    pub call: Call<'a>,
    pub reply: Reply,
    /// The most that it can generate, over all its choices or batch items, if it says.
    pub max_output_tokens: Option<u64>,
}

/// What to do with a successful reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Metered(Dialect),
    ModelList(ModelList),
    /// Pass it on unread. If the call may generate, as a batch does later, charge its worst case.
    Opaque,
}

/// Reads a request that has passed [`screen`](crate::head::screen).
pub fn read(protocol: Protocol, request: Request<'_>) -> Result<Reading<'_>, Refusal> {
    if !request.body.is_empty() && matches!(*request.method, Method::GET | Method::HEAD) {
        return Err(invalid(format!("A {} request cannot have a body.", request.method)));
    }
    if protocol.serves_models() { models::read(protocol, request) } else { tool::read(request) }
}

/// `METHOD /path`, as a grant names it.
pub(crate) fn route(request: &Request) -> Result<Resource<'static>, Refusal> {
    let path = if request.path.is_empty() { "/".into() } else { unescape(request.path) };
    let name = [request.method.as_str(), " ", &path].concat();
    crate::json::check_name(&name)?;
    Ok(Resource::Route(name.into()))
}

pub(crate) fn unescape(path: &str) -> Cow<'_, str> {
    if path.contains('%') { percent_decode_str(path).decode_utf8_lossy() } else { path.into() }
}
