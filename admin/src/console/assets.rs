//! Styles, scripts and images, built into the binary.

use std::sync::LazyLock;

use axum::{
    http::header,
    response::{IntoResponse, Response},
    routing::get,
};
use remit_policy::digest::Digest;

use super::Routes;

macro_rules! assets {
    ($($name:literal: $media_type:literal,)*) => {
        &[$(($name, $media_type, include_bytes!(concat!("../../assets/", $name)))),*]
    };
}

const ASSETS: &[(&str, &str, &[u8])] = assets! {
    "chevron.svg": "image/svg+xml",
    "console.css": "text/css",
    "console.js": "text/javascript",
    "icon.svg": "image/svg+xml",
    "icons.svg": "image/svg+xml",
    "inbox.css": "text/css",
    "pages.css": "text/css",
    "vendor/htmx-4.0.2.min.js": "text/javascript",
    "vendor/inter-latin.woff2": "font/woff2",
};

pub fn routes() -> Routes {
    ASSETS.iter().fold(Routes::new(), |routes, &(name, media_type, bytes)| {
        routes
            .route(&format!("/console/assets/{name}"), get(async move || serve(media_type, bytes)))
    })
}

fn serve(media_type: &'static str, bytes: &'static [u8]) -> Response {
    let headers = [(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, "max-age=86400")];
    (headers, bytes).into_response()
}

/// The address changes with the assets, so a browser never pairs a new page with an old style.
pub fn url(name: &str) -> String {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        Digest::of(ASSETS.iter().map(|asset| asset.2).collect::<Vec<_>>().concat()).to_string()
    });
    format!("/console/assets/{name}?v={}", &VERSION[VERSION.len() - 8..])
}
