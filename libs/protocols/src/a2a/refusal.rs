//! A refusal in the form of the binding that the request came by.

use std::borrow::Cow;

use http::Response;
use remit_policy::refusal::{Code, Refusal};

use crate::{
    mcp::Rejection,
    refusal::{Envelope, reply, status},
    sse,
};

const TASK_NOT_FOUND: i32 = -32001;

/// How a request came, and so how to refuse it.
#[derive(Clone, Debug, PartialEq)]
pub enum Wire<'a> {
    Rest,
    /// With the request's id, as JSON.
    JsonRpc(Cow<'a, str>),
}

impl Wire<'_> {
    pub fn to_static(&self) -> Wire<'static> {
        match self {
            Self::Rest => Wire::Rest,
            Self::JsonRpc(id) => Wire::JsonRpc(id.as_ref().to_owned().into()),
        }
    }

    pub fn refuse(&self, refusal: &Refusal) -> Response<Vec<u8>> {
        let status = match self {
            Self::Rest => status(refusal.code),
            Self::JsonRpc(_) => rejection(refusal).request_status(),
        };
        reply(status, self.error(refusal), refusal)
    }

    /// The event that ends a stream early.
    pub fn cut(&self, refusal: &Refusal) -> Vec<u8> {
        sse::event((*self == Self::Rest).then_some("error"), self.error(refusal).as_bytes())
    }

    fn error(&self, refusal: &Refusal) -> String {
        match self {
            Self::JsonRpc(id) => rejection(refusal).error(id),
            Self::Rest => {
                let body = Envelope::Google.body(status(refusal.code), refusal);
                if refusal.code != Code::SessionNotFound {
                    return body;
                }
                // Clients tell a missing task from a missing route by the reason, or in 0.3 the type.
                let mut body: serde_json::Value = serde_json::from_str(&body).unwrap_or_default();
                (body["type"], body["message"]) =
                    ("TaskNotFoundError".into(), refusal.message.clone().into());
                let detail = &mut body["error"]["details"][0];
                detail["reason"] = "TASK_NOT_FOUND".into();
                detail["domain"] = "a2a-protocol.org".into();
                body.to_string()
            }
        }
    }
}

fn rejection(refusal: &Refusal) -> Rejection {
    let mut rejection = Rejection::from(refusal.clone());
    if refusal.code == Code::SessionNotFound {
        rejection.code = Some(TASK_NOT_FOUND);
    }
    rejection
}
