//! How client commands find admin and speak to it.

use std::{
    fmt,
    io::{Write, stdout},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

use crate::{
    dev::{Folder, Session},
    output::{Output, cell},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// The flags of every client command. They are global, so they may follow nested subcommands.
#[derive(Clone, clap::Args)]
#[group(id = "connection")]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Admin's address [default: that of `remit dev`]
    #[arg(
        id = "admin_url",
        long = "admin-url",
        env = "REMIT_URL",
        global = true,
        value_name = "URL"
    )]
    url: Option<Url>,
    /// Your token [default: one from `remit dev`]
    #[arg(long, env = "REMIT_TOKEN", global = true, hide_env_values = true)]
    token: Option<String>,
    /// With `remit dev`, act in this role [default: the one that the command needs]
    #[arg(long = "as", id = "as_role", env = "REMIT_AS", global = true, value_name = "ROLE")]
    role: Option<String>,
    /// As a platform administrator, read this project instead of your own
    #[arg(long, env = "REMIT_PROJECT", global = true, value_name = "PROJECT")]
    in_project: Option<String>,
    #[command(flatten)]
    folder: Folder,
    #[command(flatten)]
    pub output: Output,
}

impl Connection {
    pub fn client(&self) -> Result<Client> {
        self.client_as("admin")
    }

    /// `role` picks among the tokens of `remit dev`. A token that the user gave is used as it is.
    pub fn client_as(&self, role: &str) -> Result<Client> {
        Ok(Client { project: self.in_project.clone(), ..self.sign_in(role)? })
    }

    fn sign_in(&self, role: &str) -> Result<Client> {
        if let (Some(url), Some(token)) = (&self.url, &self.token) {
            return Client::new(url.clone(), token.clone());
        }
        // The local tokens go to the local admin only.
        if let Some(url) = self.url.as_ref().filter(|_| !self.is_for_dev()) {
            bail!("no token for {url}: set REMIT_TOKEN");
        }
        let session =
            self.session().context("set REMIT_URL and REMIT_TOKEN, or start `remit dev`")?;
        let token = match &self.token {
            Some(token) => token,
            None => session.token(self.role.as_deref().unwrap_or(role))?,
        };
        Client::new(session.admin_url.parse()?, token.into())
    }

    /// The running `remit dev`, if that is what commands go to.
    pub fn dev(&self) -> Option<Session> {
        self.session().ok().filter(|session| self.url.as_ref().is_none_or(|url| session.is_at(url)))
    }

    /// Whether commands go to `remit dev`, now or once it runs.
    pub fn is_for_dev(&self) -> bool {
        self.url.is_none() || self.dev().is_some()
    }

    fn session(&self) -> Result<Session> {
        Session::read(&self.folder.path()?)
    }
}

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
    let local = url.host_str().is_some_and(remit_proxy::is_loopback);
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

/// A refusal from admin.
#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    pub body: Value,
}

impl Problem {
    pub fn of(error: &anyhow::Error) -> Option<&Self> {
        error.downcast_ref()
    }
}

impl std::error::Error for Problem {}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { status, body } = self;
        if !body["code"].is_string() {
            return write!(f, "the server answered {status}; is this admin's address?");
        }
        let detail = match *status {
            // Admin's own words are for someone who writes the headers.
            StatusCode::UNAUTHORIZED => {
                "The token is unknown, expired or revoked. Check REMIT_TOKEN.".into()
            }
            _ => cell(&body["detail"]),
        };
        write!(f, "{detail} ({})", cell(&body["code"]))?;
        body["missing"]
            .as_array()
            .into_iter()
            .flatten()
            .try_for_each(|one| f.write_str(&bullet(one)))
    }
}

/// What a change request's checklist still lacks, one item a line.
pub fn unmet(request: &Value) -> String {
    let items = request["checklist"].as_array().into_iter().flatten();
    items.filter(|one| one["satisfied"] == false).map(bullet).collect()
}

/// A requirement with its fix, on a new line.
fn bullet(item: &Value) -> String {
    let parts = ["description", "fix"].into_iter().filter_map(|field| item.get(field));
    format!("\n  - {}", parts.map(cell).collect::<Vec<_>>().join(". "))
}
