//! Extractors that refuse with a problem. Use these in place of axum's own.

use std::sync::LazyLock;

use axum::{
    body::Bytes,
    extract::{FromRef, FromRequest, FromRequestParts, MatchedPath, Request},
    http::{StatusCode, Uri, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use remit_control::{
    Actor, Control, Denial, Paging, input, principals, projects,
    secret::{self, Secret},
    sidecar_tokens::{self, SidecarToken},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::problem::Problem;

/// Lets a platform administrator read another project.
const PROJECT_HEADER: &str = "x-remit-project";

/// The principal whose token the request carries.
pub struct Caller(pub Actor);

/// The sidecar token that the request carries.
pub struct Sidecar(pub SidecarToken);

fn bearer(parts: &Parts) -> Result<Secret, Problem> {
    let text = |name: &str| parts.headers.get(name)?.to_str().ok();
    let authorization =
        text(header::AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
    let token = authorization
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token);
    let token = token.or_else(|| text("x-api-key")).ok_or_else(secret::unauthenticated)?;
    Ok(token.trim().to_owned().into())
}

impl<S: Sync> FromRequestParts<S> for Caller
where
    Control: FromRef<S>,
{
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let control = Control::from_ref(state);
        let actor = principals::authenticate(&control, &bearer(parts)?).await?;
        let Some(project) = parts.headers.get(PROJECT_HEADER) else { return Ok(Self(actor)) };
        let home = actor.project;
        let actor =
            projects::enter(&control, actor, &String::from_utf8_lossy(project.as_bytes())).await?;
        if actor.project != home && !parts.method.is_safe() {
            return Err(Denial::forbidden(
                "forbidden",
                "Only a project's own principals can change it.",
            )
            .into());
        }
        Ok(Self(actor))
    }
}

impl<S: Sync> FromRequestParts<S> for Sidecar
where
    Control: FromRef<S>,
{
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        Ok(Self(sidecar_tokens::authenticate(&Control::from_ref(state), &bearer(parts)?).await?))
    }
}

/// A JSON body. An empty one reads as `{}`.
pub struct Json<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let bytes =
            Bytes::from_request(request, state).await.map_err(|rejection| {
                match rejection.status() {
                    status @ StatusCode::PAYLOAD_TOO_LARGE => Problem::new(
                        status,
                        "request_too_large",
                        format!("A body has at most {} MiB.", crate::MAX_BODY_BYTES >> 20),
                    ),
                    _ => Denial::invalid(rejection.body_text()).into(),
                }
            })?;
        Ok(Self(input::parse(&bytes)?))
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        refuse_nul(&parts.uri)?;
        // Text that is no id names nothing, just as an unknown id does.
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|rejection| Denial::not_found("not_found", rejection.body_text()).into())
    }
}

/// Query parameters. `Query<Paging>` reads those that page, and any other type the rest.
pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned + 'static> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        refuse_nul(&parts.uri)?;
        let paging = std::any::TypeId::of::<T>() == std::any::TypeId::of::<Paging>();
        let wanted = |pair: &&str| {
            Paging::NAMES.contains(&pair.split('=').next().unwrap_or_default()) == paging
        };
        let pairs: Vec<_> =
            parts.uri.query().unwrap_or_default().split('&').filter(wanted).collect();
        let uri = format!("/?{}", pairs.join("&"))
            .parse()
            .map_err(|_| Denial::invalid("The query is not valid."))?;
        let query = axum::extract::Query::try_from_uri(&uri);
        query
            .map(|query| Self(query.0))
            .map_err(|rejection| Denial::invalid(rejection.body_text()).into())
    }
}

/// A route with no [`Query`] of its own would ignore a filter, or act in spite of `dry_run`.
pub(crate) async fn refuse_unread_query(
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    static API: LazyLock<Value> = LazyLock::new(|| json!(crate::openapi()));
    let pairs = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let pages = |name: &str| Paging::NAMES.contains(&name);
    if let Some(name) = pairs.map(|(name, _)| name).find(|name| !pages(name)) {
        let operation = &API["paths"][route.as_str()][request.method().as_str().to_lowercase()];
        let mut known = operation["parameters"].as_array().into_iter().flatten();
        let is_own = |one: &Value| one["in"] == "query" && !one["name"].as_str().is_some_and(pages);
        if operation.is_object() && !known.any(is_own) {
            return Err(
                Denial::invalid(format!("{name}: not a query parameter of this route")).into()
            );
        }
    }
    Ok(next.run(request).await)
}

fn refuse_nul(uri: &Uri) -> Result<(), Denial> {
    if uri.path_and_query().is_some_and(|target| target.as_str().contains("%00")) {
        return Err(Denial::invalid("A URL must not hold the character U+0000."));
    }
    Ok(())
}
