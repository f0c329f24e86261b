//! How client commands speak to admin.

mod connection;
mod problem;

use std::{
    fmt,
    io::{Write, stdout},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
pub use connection::Connection;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub use problem::{Problem, unmet};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: Url,
    token: String,
    project: Option<String>,
}

impl Client {
    pub fn new(url: Url, token: String) -> Result<Self> {
        if !matches!(url.scheme(), "http" | "https") {
            bail!("{url}: admin's address starts with https:// or http://");
        }
        let http = http_client(&url)?;
        Ok(Self { http, url, token: token.trim().into(), project: None })
    }

    /// `path` starts with `/v1`. Put names in it with [`segment`].
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}{path}", self.url.as_str().trim_end_matches('/'));
        let request = self.http.request(method, url).bearer_auth(&self.token);
        match &self.project {
            Some(project) => request.header("x-remit-project", project),
            None => request,
        }
    }

    /// Any reply but a success becomes a [`Problem`].
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let reply = request.send().await.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            let advice = match self.url.scheme() {
                "https" => "Check REMIT_URL and, for a private authority, SSL_CERT_FILE",
                _ => "Check REMIT_URL, and that admin is running",
            };
            anyhow!("cannot reach admin at {}: {cause}. {advice}", self.url)
        })?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        Err(Problem { status, body: reply.json().await.unwrap_or_default() }.into())
    }

    /// An empty reply reads as `null`.
    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let body = self.send(request).await?.bytes().await?;
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body })
            .with_context(|| format!("unexpected reply from {}", self.url))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.json(self.request(Method::GET, path)).await
    }

    /// `None` if admin has no such thing.
    pub async fn find(&self, path: &str) -> Result<Option<Value>> {
        let is_absent = |problem: &Problem| {
            problem.status == StatusCode::NOT_FOUND && problem.body["code"].is_string()
        };
        match self.get(path).await {
            Err(error) if Problem::of(&error).is_some_and(is_absent) => Ok(None),
            found => found.map(Some),
        }
    }

    /// The items of every page of a list.
    pub async fn all(&self, path: &str) -> Result<Vec<Value>> {
        let (mut items, mut after) = (Vec::new(), None::<String>);
        loop {
            let page = self.request(Method::GET, path).query(&[("after", after)]);
            let mut page: Value = self.json(page).await?;
            items.extend(page["items"].as_array_mut().map(std::mem::take).unwrap_or_default());
            after = page["next"].as_str().map(String::from);
            if after.is_none() {
                return Ok(items);
            }
        }
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: impl Serialize) -> Result<T> {
        self.json(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn put<T: DeserializeOwned>(&self, path: &str, body: impl Serialize) -> Result<T> {
        self.json(self.request(Method::PUT, path).json(&body)).await
    }
}

/// A client for one of Remit's own servers.
pub fn http_client(url: &Url) -> Result<reqwest::Client> {
    let mut http = reqwest::Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none());
    if url.scheme() == "http" {
        // Loading the system's roots would take longer than the request.
        http = http.tls_certs_only([]);
    }
    let local = url.host_str().is_some_and(remit_host::is_loopback);
    Ok(if local { http.no_proxy() } else { http }.build()?)
}

/// Passes a reply to standard output as it comes.
pub async fn print_body(mut reply: Response) -> Result<()> {
    while let Some(piece) = reply.chunk().await.context("the reply broke off")? {
        stdout().write_all(&piece)?;
    }
    Ok(stdout().flush()?)
}

/// A name as one segment of a path.
pub fn segment(name: &str) -> impl fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(name, RESERVED)
}
