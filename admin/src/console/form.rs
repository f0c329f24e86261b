//! Reading a form.

use axum::{
    body::Body,
    extract::{FromRequest, FromRequestParts, RawForm, Request},
    http::{Method, header, request::Parts},
};
use remit_control::{Denial, Paging};
use serde::de::DeserializeOwned;

use crate::{extract::Query, problem::Problem};

const ROWS: u32 = 50;

/// The page of a list that the query's `after` asks for.
pub struct After(pub Paging);

impl<S: Sync> FromRequestParts<S> for After {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Query(Paging { after, .. }) = Query::from_request_parts(parts, state).await?;
        Ok(Self(Paging { limit: Some(ROWS), after }))
    }
}

/// The fields of a POST's body or a GET's query. A blank one is `None`, and a repeated one a `Vec`.
pub struct Form<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Form<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let invalid = |cause: &dyn std::fmt::Display| Denial::invalid(cause.to_string());
        let RawForm(bytes) =
            RawForm::from_request(request, state).await.map_err(|cause| invalid(&cause))?;
        if url::form_urlencoded::parse(&bytes).any(|(_, value)| value.contains('\0')) {
            return Err(invalid(&"Text must not hold the character U+0000.").into());
        }
        let checked = Request::builder()
            .method(Method::POST)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(Body::from(bytes))
            .map_err(|cause| invalid(&cause))?;
        let form = axum_extra::extract::Form::from_request(checked, state).await;
        Ok(Self(form.map_err(|cause| invalid(&cause))?.0))
    }
}
