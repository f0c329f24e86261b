//! Projects, principals and tokens.

use axum::extract::State;
use remit_control::{
    Actor, Control, Page, Paging,
    principals::{
        self, CreatedPrincipal, IssuedToken, NewPrincipal, NewToken, Principal, PrincipalPatch,
        Token,
    },
    projects::{self, CreatedProject, NewProject, Project},
    sidecar_tokens::{self, IssuedSidecarToken, NewSidecarToken, SidecarToken},
};
use remit_policy::governance::TokenId;
use utoipa_axum::routes;

use crate::{
    Routes,
    extract::{Caller, Json, Path, Query},
    problem::{Reply, StatusReply, created},
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(me))
        .routes(routes!(list_projects, create_project))
        .routes(routes!(list_principals, create_principal))
        .routes(routes!(get_principal, update_principal))
        .routes(routes!(list_tokens, issue_token))
        .routes(routes!(revoke_token))
        .routes(routes!(list_sidecar_tokens, issue_sidecar_token))
        .routes(routes!(revoke_sidecar_token))
}

/// Who the token belongs to.
#[utoipa::path(get, path = "/v1/me", responses((status = 200, body = Actor)))]
async fn me(Caller(actor): Caller) -> Json<Actor> {
    Json(actor)
}

/// List the projects that the caller may read.
#[utoipa::path(get, path = "/v1/projects", params(Paging), responses((status = 200, body = Page<Project>)))]
async fn list_projects(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(paging): Query<Paging>,
) -> Reply<Page<Project>> {
    Ok(Json(projects::list(&control, &actor, &paging).await?))
}

/// Create a project and its first administrator.
#[utoipa::path(post, path = "/v1/projects", responses((status = 201, body = CreatedProject)))]
async fn create_project(
    State(control): State<Control>,
    Caller(actor): Caller,
    Json(new): Json<NewProject>,
) -> StatusReply<CreatedProject> {
    created(projects::create(&control, &actor, new).await?)
}

/// List principals by name.
#[utoipa::path(get, path = "/v1/principals", params(Paging), responses((status = 200, body = Page<Principal>)))]
async fn list_principals(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(paging): Query<Paging>,
) -> Reply<Page<Principal>> {
    Ok(Json(principals::list(&control, &actor, &paging).await?))
}

/// Create a principal and its first token.
#[utoipa::path(post, path = "/v1/principals", responses((status = 201, body = CreatedPrincipal)))]
async fn create_principal(
    State(control): State<Control>,
    Caller(actor): Caller,
    Json(new): Json<NewPrincipal>,
) -> StatusReply<CreatedPrincipal> {
    created(principals::create(&control, &actor, new).await?)
}

/// Read a principal, by id or name.
#[utoipa::path(get, path = "/v1/principals/{principal}", responses((status = 200, body = Principal)))]
async fn get_principal(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(principal): Path<String>,
) -> Reply<Principal> {
    Ok(Json(principals::get(&control, &actor, &principal).await?))
}

/// Change a principal's roles, or disable it.
#[utoipa::path(patch, path = "/v1/principals/{principal}", responses((status = 200, body = Principal)))]
async fn update_principal(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(principal): Path<String>,
    Json(patch): Json<PrincipalPatch>,
) -> Reply<Principal> {
    Ok(Json(principals::update(&control, &actor, &principal, patch).await?))
}

/// List a principal's tokens.
#[utoipa::path(get, path = "/v1/principals/{principal}/tokens", params(Paging), responses((status = 200, body = Page<Token>)))]
async fn list_tokens(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(principal): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Token>> {
    Ok(Json(principals::list_tokens(&control, &actor, &principal, &paging).await?))
}

/// Issue a token.
#[utoipa::path(post, path = "/v1/principals/{principal}/tokens", responses((status = 201, body = IssuedToken)))]
async fn issue_token(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(principal): Path<String>,
    Json(new): Json<NewToken>,
) -> StatusReply<IssuedToken> {
    created(principals::issue_token(&control, &actor, &principal, new).await?)
}

/// Revoke a token.
#[utoipa::path(delete, path = "/v1/principals/{principal}/tokens/{id}", responses((status = 200, body = Token)))]
async fn revoke_token(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path((principal, id)): Path<(String, TokenId)>,
) -> Reply<Token> {
    Ok(Json(principals::revoke_token(&control, &actor, &principal, id).await?))
}

/// List sidecar tokens.
#[utoipa::path(get, path = "/v1/sidecar-tokens", params(Paging), responses((status = 200, body = Page<SidecarToken>)))]
async fn list_sidecar_tokens(
    State(control): State<Control>,
    Caller(actor): Caller,
    Query(paging): Query<Paging>,
) -> Reply<Page<SidecarToken>> {
    Ok(Json(sidecar_tokens::list(&control, &actor, &paging).await?))
}

/// Issue a token for sidecars.
#[utoipa::path(post, path = "/v1/sidecar-tokens", responses((status = 201, body = IssuedSidecarToken)))]
async fn issue_sidecar_token(
    State(control): State<Control>,
    Caller(actor): Caller,
    Json(new): Json<NewSidecarToken>,
) -> StatusReply<IssuedSidecarToken> {
    created(sidecar_tokens::issue(&control, &actor, new).await?)
}

/// Revoke a sidecar token.
#[utoipa::path(delete, path = "/v1/sidecar-tokens/{id}", responses((status = 200, body = SidecarToken)))]
async fn revoke_sidecar_token(
    State(control): State<Control>,
    Caller(actor): Caller,
    Path(id): Path<TokenId>,
) -> Reply<SidecarToken> {
    Ok(Json(sidecar_tokens::revoke(&control, &actor, id).await?))
}
