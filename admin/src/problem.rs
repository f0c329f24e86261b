//! Errors on the wire, as RFC 9457 problems.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use remit_control::{Denial, Error};
use remit_policy::governance::denial::{Kind, Requirement};
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::extract::Json;

pub const MEDIA_TYPE: &str = "application/problem+json";

/// What a handler answers with 200.
pub type Reply<T> = Result<Json<T>, Problem>;
/// What a handler answers with another status.
pub type StatusReply<T> = Result<(StatusCode, Json<T>), Problem>;

pub fn created<T>(resource: T) -> StatusReply<T> {
    Ok((StatusCode::CREATED, Json(resource)))
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Problem {
    r#type: &'static str,
    pub(crate) title: &'static str,
    status: u16,
    /// Stable, unlike `detail`.
    pub(crate) code: &'static str,
    pub(crate) detail: Box<str>,
    /// Every unmet requirement of a refused step, each with its fix.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    #[schema(value_type = Vec<Requirement>)]
    pub(crate) missing: Box<[Requirement]>,
    #[serde(flatten)]
    facts: Map<String, Value>,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<Box<str>>) -> Self {
        Self {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            code,
            detail: detail.into(),
            missing: Box::default(),
            facts: Map::new(),
        }
    }

    pub(crate) fn no_database() -> Self {
        let detail = "The database did not answer. Try again.";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "database_unavailable", detail)
    }
}

impl From<Denial> for Problem {
    fn from(Denial { kind, code, message, missing, facts }: Denial) -> Self {
        let status = match kind {
            Kind::Invalid => StatusCode::BAD_REQUEST,
            Kind::Unauthenticated => StatusCode::UNAUTHORIZED,
            Kind::Forbidden => StatusCode::FORBIDDEN,
            Kind::NotFound => StatusCode::NOT_FOUND,
            Kind::Conflict => StatusCode::CONFLICT,
        };
        Self { missing: missing.into(), facts, ..Self::new(status, code, message) }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let unavailable = match &error {
            Error::Denied(denial) => return Denial::clone(denial).into(),
            Error::Pool(_) => true,
            // These codes are for a server that is starting, stopping or being restored, and a busy lock.
            Error::Database(error) => {
                error.is_closed()
                    || error.code().is_some_and(|code| {
                        code.code().starts_with("57P") || code.code() == "55P03"
                    })
            }
            Error::Internal(_) => false,
        };
        tracing::error!(%error, "a request failed");
        if unavailable {
            Self::no_database()
        } else {
            Self::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "internal",
                "Something failed. Admin's log has the cause.",
            )
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response =
            (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], Json(&self)).into_response();
        // The console shows it as a page instead.
        response.extensions_mut().insert(self);
        if status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
