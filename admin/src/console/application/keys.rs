//! An application's keys.

use askama::Template;
use axum::{
    extract::State,
    routing::{get, post},
};
use remit_control::{
    Control,
    keys::{self, IssuedKey, Key, NewKey},
};
use remit_policy::ids::KeyId;

use super::{Item, Subject};
use crate::{
    console::{Action, After, Form, Page, Routes, Viewer, done, render, show},
    extract::Path,
};

pub fn routes() -> Routes {
    Routes::new().route("/keys", get(list).post(issue)).route("/keys/{id}/revoke", post(revoke))
}

#[derive(Template)]
#[template(path = "console/application/keys.html")]
struct Keys {
    viewer: Viewer,
    app: Subject,
    page: remit_control::Page<Key>,
}

impl Keys {
    fn state(&self, key: &Key) -> &'static str {
        match key.expires_at {
            _ if key.revoked_at.is_some() => "revoked",
            Some(end) if end <= self.viewer.now => "expired",
            _ => "valid",
        }
    }
}

async fn list(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    After(paging): After,
) -> Page {
    let page = keys::list(&control, &viewer.actor, &app.name, &paging).await?;
    render(Keys { viewer, app, page })
}

#[derive(Template)]
#[template(path = "console/application/issued.html")]
struct Issued {
    app: Subject,
    issued: IssuedKey,
}

async fn issue(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    Form(new): Form<NewKey>,
) -> Page {
    render(Issued { issued: keys::issue(&control, &viewer.actor, &app.name, new).await?, app })
}

async fn revoke(
    State(control): State<Control>,
    viewer: Viewer,
    app: Subject,
    Path(Item { id }): Path<Item<KeyId>>,
) -> Action {
    let key = keys::revoke(&control, &viewer.actor, &app.name, id).await?;
    done(format!("The key {} is revoked.", key.name))
}
