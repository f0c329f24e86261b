//! A refusal on the wire, in the error format that the caller's SDK raises.

use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use remit_policy::{
    refusal::{Code, Refusal},
    upstream::Protocol,
};
use serde_json::{Value, json};

/// SDKs ignore a longer `Retry-After` and retry at once.
const LONGEST_RETRY_SECONDS: u32 = 60;

pub fn status(code: Code) -> StatusCode {
    match code {
        Code::InvalidRequest => StatusCode::BAD_REQUEST,
        Code::InvalidKey => StatusCode::UNAUTHORIZED,
        Code::ApplicationSuspended
        | Code::OriginNotAllowed
        | Code::RouteNotSupported
        | Code::ApplicationToolNotGranted
        | Code::RuleDenied
        | Code::ApprovalRequired => StatusCode::FORBIDDEN,
        Code::UpstreamNotFound | Code::SessionNotFound => StatusCode::NOT_FOUND,
        Code::AgentCertificationLapsed
        | Code::ReleaseToolkitDrifted
        | Code::ReleaseInstructionsDrifted => StatusCode::CONFLICT,
        Code::RequestTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::UnsupportedMediaType => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        Code::LimitExceeded => StatusCode::TOO_MANY_REQUESTS,
        Code::SecretMissing | Code::UpstreamFailed => StatusCode::BAD_GATEWAY,
        Code::PolicyUnavailable | Code::LedgerUnavailable | Code::Overloaded => {
            StatusCode::SERVICE_UNAVAILABLE
        }
    }
}

/// Whether trying again soon is pointless.
fn is_final(refusal: &Refusal) -> bool {
    match refusal.code {
        Code::LimitExceeded => refusal.retry_after.is_none_or(|wait| wait > LONGEST_RETRY_SECONDS),
        Code::SecretMissing => true,
        code => status(code).is_client_error(),
    }
}

/// The whole reply. `protocol` is `None` when the upstream is unknown.
pub fn refuse(protocol: Option<Protocol>, path: &str, refusal: &Refusal) -> Response<Vec<u8>> {
    let envelope = Envelope::expected(protocol, path);
    let mut status = status(refusal.code);
    // These clients retry by status alone.
    let retried = match (envelope, status.as_u16()) {
        (Envelope::Google, 409 | 429) => path.contains("/interactions"),
        (Envelope::Bedrock, 429) => true,
        _ => false,
    };
    if retried && is_final(refusal) {
        status = StatusCode::FORBIDDEN;
    }
    let mut response = reply(status, envelope.body(status, refusal), refusal);
    if envelope == Envelope::Bedrock {
        let exception = HeaderValue::from_static(bedrock_exception(status));
        response.headers_mut().insert("x-amzn-errortype", exception);
    }
    response
}

/// A JSON reply with the headers that every refusal carries.
pub fn reply(status: StatusCode, body: String, refusal: &Refusal) -> Response<Vec<u8>> {
    let mut response = Response::new(body.into_bytes());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert("x-remit-reason", HeaderValue::from_static(refusal.code.into()));
    if is_final(refusal) {
        headers.insert("x-should-retry", HeaderValue::from_static("false"));
    }
    if let Some(seconds) = refusal.retry_after {
        headers.insert(RETRY_AFTER, seconds.into());
    }
    if let Some(id) = refusal.approval.and_then(|id| id.to_string().try_into().ok()) {
        headers.insert("x-remit-approval", id);
    }
    response
}

/// A JSON-RPC error for the request whose id is the JSON text `id`. Its code is -31000 less the
/// HTTP status, which is outside the range that JSON-RPC, MCP and A2A reserve.
pub fn rpc_error(id: &str, refusal: &Refusal) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{}}}"#, rpc_object(refusal))
}

fn rpc_object(refusal: &Refusal) -> Value {
    let code = -31000 - i32::from(status(refusal.code).as_u16());
    let data = with_approval(json!({"reason": refusal.code, "code": refusal.code}), refusal);
    json!({"code": code, "message": coded_message(refusal), "data": data})
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Envelope {
    OpenAi,
    Anthropic,
    Google,
    Bedrock,
    Ollama,
    JsonRpc,
}

impl Envelope {
    /// Providers also serve each other's APIs, so the path says more than the protocol does.
    fn expected(protocol: Option<Protocol>, path: &str) -> Self {
        match protocol {
            Some(Protocol::Mcp) => Self::JsonRpc,
            Some(Protocol::A2a) if path.contains("/message:") || path.contains("/tasks") => {
                Self::Google
            }
            Some(Protocol::A2a) => Self::JsonRpc,
            Some(Protocol::Http) => Self::OpenAi,
            _ if path.contains("/v1/messages") => Self::Anthropic,
            _ if path.contains("/openai/") || path.ends_with("/completions") => Self::OpenAi,
            Some(Protocol::OpenAi | Protocol::Azure) => Self::OpenAi,
            Some(Protocol::Anthropic) => Self::Anthropic,
            Some(Protocol::Gemini) => Self::Google,
            Some(Protocol::Bedrock) => Self::Bedrock,
            Some(Protocol::Ollama) | None if path.starts_with("/api/") => Self::Ollama,
            None if path.starts_with("/model/") => Self::Bedrock,
            None if path.starts_with("/v1beta") || path.contains(':') => Self::Google,
            Some(Protocol::Ollama) | None => Self::OpenAi,
        }
    }

    pub fn body(self, status: StatusCode, refusal: &Refusal) -> String {
        self.value(status, refusal).to_string()
    }

    pub(crate) fn value(self, status: StatusCode, refusal: &Refusal) -> Value {
        let Refusal { code, message, .. } = refusal;
        let (kind, google_status) = match status.as_u16() {
            401 => ("authentication_error", "UNAUTHENTICATED"),
            403 => ("permission_error", "PERMISSION_DENIED"),
            404 => ("not_found_error", "NOT_FOUND"),
            409 => ("permission_error", "FAILED_PRECONDITION"),
            413 => ("request_too_large", "INVALID_ARGUMENT"),
            429 => ("rate_limit_error", "RESOURCE_EXHAUSTED"),
            500.. => ("api_error", "UNAVAILABLE"),
            _ => ("invalid_request_error", "INVALID_ARGUMENT"),
        };
        let error = with_approval(json!({"type": kind, "code": code, "message": message}), refusal);
        match self {
            Self::OpenAi => {
                let mut error = error;
                error["param"] = Value::Null;
                json!({"error": error})
            }
            Self::Anthropic => json!({"type": "error", "error": error}),
            Self::Google => json!({"error": {
                "code": status.as_u16(),
                "message": message,
                "status": google_status,
                "details": [{
                    "@type": "type.googleapis.com/google.rpc.ErrorInfo",
                    "reason": code,
                    "domain": "remit",
                    "metadata": with_approval(json!({}), refusal),
                }],
            }}),
            Self::Bedrock => json!({"message": coded_message(refusal)}),
            Self::Ollama => json!({"error": coded_message(refusal), "code": code}),
            Self::JsonRpc => json!({"jsonrpc": "2.0", "id": null, "error": rpc_object(refusal)}),
        }
    }
}

fn with_approval(mut object: Value, refusal: &Refusal) -> Value {
    if let Some(id) = refusal.approval {
        object["approval_id"] = id.to_string().into();
    }
    object
}

/// For clients that show the message and nothing else.
fn coded_message(refusal: &Refusal) -> String {
    format!("{}: {}", refusal.code, refusal.message)
}

fn bedrock_exception(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 | 403 | 409 => "AccessDeniedException",
        404 => "ResourceNotFoundException",
        429 => "ThrottlingException",
        500.. => "ServiceUnavailableException",
        _ => "ValidationException",
    }
}
