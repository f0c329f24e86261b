//! Azure OpenAI, where a deployment's name stands for the model.

use http::HeaderMap;

use super::{Found, Route, openai};
use crate::{
    json::{Result, utf8},
    reading::unescape,
};

pub(super) fn route<'a>(method: &str, path: &[&'a str]) -> Option<Route<'a>> {
    match (method, path) {
        ("GET", ["deployments"]) => Some(Route::List),
        ("GET", ["deployments", name]) => Some(Route::Describe(unescape(name))),
        (_, ["deployments", name, rest @ ..]) => {
            Some(Route::Run(openai::run(method, rest)?.of(unescape(name))))
        }
        _ => None,
    }
}

/// The deployment behind the `image_generation` tool is named in a header.
pub(super) fn image_deployment<'a>(found: &mut Found<'a>, headers: &'a HeaderMap) -> Result {
    let deployment = headers.get("x-ms-oai-image-generation-deployment");
    deployment.map_or(Ok(()), |name| found.model(utf8(name.as_bytes())?.into()))
}
