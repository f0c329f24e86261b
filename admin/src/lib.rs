//! The admin service: the HTTP API and the sidecar link. It keeps no state, so run several.

mod calls;
mod console;
mod evidence;
pub mod extract;
mod gates;
mod ledger;
mod link;
mod monitor;
pub mod problem;
mod registry;
mod server;
mod webhooks;

use std::sync::Arc;

use axum::{
    Router,
    extract::{DefaultBodyLimit, FromRef, State},
    http::StatusCode,
    middleware,
    routing::get,
};
use remit_control::{Control, census};
use tokio_util::sync::CancellationToken;
use utoipa::{
    OpenApi,
    openapi::{
        self, ContentBuilder, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use crate::problem::Problem;
pub use crate::server::{Args, Server, run};

const MAX_BODY_BYTES: usize = 8 << 20;

type Routes = utoipa_axum::router::OpenApiRouter<App>;

#[derive(Clone)]
struct App {
    control: Control,
    evidence: evidence::State,
    oidc: Option<Arc<console::oidc::Provider>>,
    shutdown: CancellationToken,
}

impl FromRef<App> for Control {
    fn from_ref(app: &App) -> Self {
        app.control.clone()
    }
}

impl FromRef<App> for evidence::State {
    fn from_ref(app: &App) -> Self {
        app.evidence.clone()
    }
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Remit", description = "The registry, approvals and evidence of governed agents."),
    components(schemas(Problem)),
    security(("token" = []))
)]
struct Api;

fn routes() -> Routes {
    Routes::with_openapi(Api::openapi())
        .merge(registry::routes())
        .merge(calls::routes())
        .merge(evidence::routes())
        .merge(gates::routes())
        .merge(ledger::routes())
        .merge(link::routes())
        .merge(webhooks::routes())
}

/// The description of the API, as `/v1/openapi.json` serves it.
pub fn openapi() -> openapi::OpenApi {
    let mut api = routes().into_openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme("token", bearer);
    let problem = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
    let refusal = ResponseBuilder::new()
        .description("A refusal")
        .content(problem::MEDIA_TYPE, problem)
        .build();
    for (path, item) in &mut api.paths.paths {
        let methods = [
            ("get", &mut item.get),
            ("put", &mut item.put),
            ("post", &mut item.post),
            ("patch", &mut item.patch),
            ("delete", &mut item.delete),
        ];
        for (method, operation) in methods {
            let Some(operation) = operation else { continue };
            operation.responses.responses.insert("default".into(), refusal.clone().into());
            // Handlers in different files share names, and ids must be unique.
            let words = path
                .split(|c: char| !c.is_alphanumeric())
                .filter(|word| !matches!(*word, "" | "v1"));
            operation.operation_id =
                Some(words.fold(method.to_owned(), |id, word| id + "_" + word));
        }
    }
    api
}

fn router(app: App) -> Router {
    let no_route = || {
        Problem::new(
            StatusCode::NOT_FOUND,
            "route_not_found",
            "No such route. See /v1/openapi.json.",
        )
    };
    let no_method = || {
        Problem::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "method_not_allowed",
            "This route does not take that method.",
        )
    };
    Router::from(routes())
        .route_layer(middleware::from_fn(extract::refuse_unread_query))
        .route("/v1/openapi.json", get(async || axum::Json(openapi())))
        .route("/-/ready", get(ready))
        .fallback(async move || no_route())
        .method_not_allowed_fallback(async move || no_method())
        .merge(console::routes(&app))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(app)
}

async fn ready(State(control): State<Control>) -> Result<&'static str, Problem> {
    let reached = census::reach(&control).await;
    reached
        .inspect_err(|error| tracing::warn!(%error, "not ready"))
        .or(Err(Problem::no_database()))?;
    Ok("ready\n")
}
