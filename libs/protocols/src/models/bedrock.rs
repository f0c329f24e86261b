//! Amazon Bedrock's runtime API. `invoke` carries the body of the model's own vendor.

use super::{Found, Route, Run, body, tools};
use crate::{
    Dialect,
    json::{Result, Scanner},
    reading::unescape,
};

pub(super) fn route<'a>(method: &str, path: &[&'a str]) -> Option<Route<'a>> {
    Some(Route::Run(match (method, path) {
        ("POST", ["model", id, verb]) => match *verb {
            "converse" | "converse-stream" | "invoke" | "invoke-with-response-stream" => {
                Run::generating(Dialect::Bedrock).of(unescape(id))
            }
            "count-tokens" => Run::free().of(unescape(id)),
            _ => return None,
        },
        ("POST", ["async-invoke"]) => Run::deferred().read_by(async_invoke),
        _ => return None,
    }))
}

fn async_invoke<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    json.fields(&["modelId", "modelInput"], |json, name| match name {
        "modelId" => found.main_model(json.string()?),
        _ => body::nested(found, json),
    })
}

pub(super) fn tool_config<'a>(found: &mut Found<'a>, json: &mut Scanner<'a>) -> Result {
    json.fields(&["tools"], |json, _| tools::list(found, json))
}
