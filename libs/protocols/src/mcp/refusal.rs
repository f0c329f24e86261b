//! A refusal as a JSON-RPC error.

use http::{Response, StatusCode};
use remit_policy::refusal::{Code, Refusal};

use super::{Messages, message::member};
use crate::{
    json,
    refusal::{reply, rpc_error, status},
    request::invalid,
};

pub const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const HEADER_MISMATCH: i32 = -32020;
const MISSING_CAPABILITY: i32 = -32021;
const UNSUPPORTED_VERSION: i32 = -32022;

/// A refusal, with the error code that the protocol prescribes for it, if there is one.
#[derive(Debug, PartialEq)]
pub struct Rejection {
    pub refusal: Refusal,
    pub(crate) code: Option<i32>,
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        let code = (refusal.code == Code::RouteNotSupported).then_some(METHOD_NOT_FOUND);
        Self { refusal, code }
    }
}

impl Rejection {
    pub(super) fn header_mismatch(message: String) -> Self {
        Self { refusal: invalid(message), code: Some(HEADER_MISMATCH) }
    }

    pub fn unknown_task() -> Self {
        let refusal = Code::SessionNotFound
            .because("This key started no such task through this sidecar. Start it again.");
        Self { refusal, code: Some(INVALID_PARAMS) }
    }

    /// The error that answers the request with this id.
    pub fn error(&self, id: &str) -> String {
        let text = rpc_error(id, &self.refusal);
        let span = member(&text, "error").ok().flatten();
        let span = span.and_then(|error| member(error, "code").ok().flatten());
        json::splice(&text, span.zip(self.code.map(|code| code.to_string())))
    }

    /// The error for each request among the messages. A batch is refused whole.
    pub fn errors(&self, messages: &Messages) -> Option<String> {
        let errors: Vec<_> = messages.request_ids().map(|id| self.error(id)).collect();
        match messages {
            Messages::Batch(_) if !errors.is_empty() => Some(format!("[{}]", errors.join(","))),
            _ => errors.into_iter().next(),
        }
    }

    /// The status of a reply that carries an error for a request. Clients take any but 200 for a
    /// broken connection, so others are kept for that, and for malformed requests.
    pub(crate) fn request_status(&self) -> StatusCode {
        match self.refusal.code {
            Code::SessionNotFound if self.code.is_some() => StatusCode::OK,
            code @ (Code::InvalidKey
            | Code::InvalidRequest
            | Code::SessionNotFound
            | Code::SecretMissing
            | Code::UpstreamFailed) => status(code),
            _ => StatusCode::OK,
        }
    }

    pub fn response(&self, messages: Option<&Messages>) -> Response<Vec<u8>> {
        let Some(body) = messages.and_then(|messages| self.errors(messages)) else {
            return reply(status(self.refusal.code), self.error("null"), &self.refusal);
        };
        let status = match messages {
            Some(Messages::One(message))
                if message.is_stateless() && self.code == Some(METHOD_NOT_FOUND) =>
            {
                StatusCode::NOT_FOUND
            }
            _ => self.request_status(),
        };
        reply(status, body, &self.refusal)
    }
}

pub fn error_code(error: &str) -> Option<i32> {
    member(error, "code").ok()??.parse().ok()
}

/// The HTTP status that revisions without a handshake give to a server's error.
pub fn error_status(error: &str) -> StatusCode {
    match error_code(error) {
        Some(METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(INVALID_PARAMS | HEADER_MISMATCH | MISSING_CAPABILITY | UNSUPPORTED_VERSION) => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::OK,
    }
}
