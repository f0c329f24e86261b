//! What admin says is deployed, and calling as it.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use remit_policy::manifest::Manifest;
use reqwest::Method;
use serde_json::{Value, json};
use url::Url;

use super::{application_path, list};
use crate::{
    client::{Client, segment},
    output::cell,
};

/// An application's deployments that are in force, under a hold or not.
pub fn live(application: &Value) -> impl Iterator<Item = &Value> {
    let in_force = |one: &&Value| matches!(one["status"].as_str(), Some("active" | "suspended"));
    list(&application["deployments"]).iter().filter(in_force)
}

pub async fn released(client: &Client, name: &str, version: &str) -> Result<Option<Manifest>> {
    let path = format!("{}/releases/{}", application_path(name), segment(version));
    let release = client.find(&path).await?;
    Ok(release.map(|mut release| serde_json::from_value(release["manifest"].take())).transpose()?)
}

/// The upstreams that a deployment reaches, with their settings in its environment.
pub async fn upstreams(client: &Client, deployment: &Value) -> Result<Vec<(String, Value)>> {
    let mut reached = Vec::new();
    for name in deployment["pins"].as_object().into_iter().flat_map(|pins| pins.keys()) {
        let Some(upstream) = client.find(&format!("/v1/upstreams/{name}")).await? else { continue };
        let own = upstream["environments"].get(cell(&deployment["environment"]));
        reached.push((name.clone(), own.unwrap_or(&upstream).clone()));
    }
    Ok(reached)
}

/// The base URL for an upstream's usual SDK. OpenAI's expects `/v1` to be part of it.
pub fn base_url(sidecar: &str, name: &str, settings: &Value) -> String {
    let url = settings["url"].as_str().and_then(|url| Url::parse(url).ok());
    let is_bare = url.is_some_and(|url| url.path() == "/");
    format!(
        "{sidecar}/{name}{}",
        if settings["protocol"] == "openai" && is_bare { "/v1" } else { "" }
    )
}

/// Runs `work` with a key that is revoked afterwards, and that expires even if we are killed.
pub async fn with_key<T>(
    client: &Client,
    deployment: &Value,
    (name, life): (&str, SignedDuration),
    work: impl AsyncFnOnce(&str) -> Result<T>,
) -> Result<T> {
    let keys = format!("{}/keys", application_path(&cell(&deployment["application_id"])));
    let expires_at = Timestamp::now().checked_add(life)?;
    let new =
        json!({"name": name, "environment": deployment["environment"], "expires_at": expires_at});
    let key: Value = client.post(&keys, new).await?;
    let outcome = work(&cell(&key["api_key"])).await;
    let revoke = client.request(Method::DELETE, &format!("{keys}/{}", cell(&key["id"])));
    if let Err(error) = client.send(revoke).await {
        eprintln!("warning: the key was not revoked, and lasts until {expires_at:.0}: {error:#}");
    }
    outcome
}
