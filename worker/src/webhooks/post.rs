//! One signed POST, to no address that the worker's operator has not allowed.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use remit_control::webhooks::{
    DeliveryId,
    address::{self, Reach},
    queue::{Attempt, Letter},
};
use remit_policy::glob::Glob;
use reqwest::{
    Client, Proxy, Response,
    dns::{Addrs, Name, Resolve, Resolving},
    header::{CONTENT_TYPE, RETRY_AFTER},
    redirect::Policy,
};
use tokio::sync::OnceCell;
use url::Url;

use super::signature;
use crate::retry_after;

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, clap::Args)]
#[group(id = "webhooks")]
pub struct Args {
    /// Hosts that webhooks may reach though they are private or lack TLS, each as HOST or
    /// HOST:PORT, in which * is any text
    #[arg(long, env = "REMIT_WEBHOOK_ALLOW_HOST", value_name = "HOST", value_delimiter = ',')]
    webhook_allow_host: Vec<String>,
    /// A proxy for webhooks to all other hosts. It then judges the addresses that names lead to
    #[arg(long, env = "REMIT_WEBHOOK_PROXY", value_name = "URL", hide_env_values = true)]
    webhook_proxy: Option<String>,
}

pub struct Post {
    allowed: Vec<Glob>,
    proxy: Option<Proxy>,
    /// Built when first needed, since a worker without webhooks needs no root certificates.
    to_allowed: OnceCell<Client>,
    to_others: OnceCell<Client>,
}

impl Post {
    pub fn new(args: &Args) -> Result<Self> {
        let hosts = args.webhook_allow_host.iter();
        let proxy = args.webhook_proxy.as_deref().filter(|url| !url.is_empty());
        let proxy = proxy.map(|url| Proxy::all(url).ok().context("--webhook-proxy is not a URL"));
        Ok(Self {
            allowed: hosts.map(|host| Glob::new(&host.trim().to_ascii_lowercase())).collect(),
            proxy: proxy.transpose()?,
            to_allowed: OnceCell::new(),
            to_others: OnceCell::new(),
        })
    }

    /// The reply's body is never read, so a webhook cannot be used to see what a server says.
    pub async fn send(&self, letter: &Letter, id: DeliveryId, body: String) -> Attempt {
        let response = match self.request(letter, id, body).await {
            Ok(response) => response,
            Err(error) => {
                return Attempt {
                    error: Some(error.root_cause().to_string()),
                    ..Attempt::default()
                };
            }
        };
        let status = response.status();
        let error = match status.as_u16() {
            200..300 => None,
            300..400 => Some(format!("it answered {status}, and redirects are not followed")),
            _ => Some(format!("it answered {status}")),
        };
        let wait = response.headers().get(RETRY_AFTER).filter(|_| error.is_some());
        let retry_after = wait.and_then(|wait| retry_after::parse(wait.to_str().ok()?));
        Attempt { status: Some(status.as_u16()), error, retry_after }
    }

    async fn request(&self, letter: &Letter, id: DeliveryId, body: String) -> Result<Response> {
        let url = Url::parse(letter.url.expose())?;
        let (id, now) = (id.to_string(), Timestamp::now().as_second());
        let request = (self.client(self.reach(&url)?).await?.post(url))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-signature", signature::of(&letter.secrets, &id, now, &body)?)
            .header("webhook-id", id)
            .header("webhook-timestamp", now);
        match request.body(body).send().await {
            Err(error) if error.is_timeout() => bail!("it did not answer within {TIMEOUT:?}"),
            sent => Ok(sent.map_err(reqwest::Error::without_url)?),
        }
    }

    /// How far a post to this URL may reach, unless the URL alone rules it out.
    fn reach(&self, url: &Url) -> Result<Reach> {
        let host = url.host_str().unwrap_or_default();
        let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        let is_allowed =
            self.allowed.iter().any(|one| one.matches(host) || one.matches(&with_port));
        let reach = if is_allowed { Reach::Private } else { Reach::Public };
        check(reach, address::literal(url))?;
        if !is_allowed && url.scheme() != "https" {
            bail!("the URL is not https, and its host is not in the worker's --webhook-allow-host");
        }
        Ok(reach)
    }

    async fn client(&self, reach: Reach) -> reqwest::Result<&Client> {
        let build = || async move {
            let client = Client::builder()
                .user_agent(concat!("remit/", env!("CARGO_PKG_VERSION")))
                .redirect(Policy::none())
                .timeout(TIMEOUT);
            match self.proxy.clone().filter(|_| reach == Reach::Public) {
                Some(proxy) => client.proxy(proxy).build(),
                None => client.no_proxy().dns_resolver(Within(reach)).build(),
            }
        };
        let client = if reach == Reach::Public { &self.to_others } else { &self.to_allowed };
        client.get_or_try_init(build).await
    }
}

fn check(reach: Reach, addresses: impl IntoIterator<Item = IpAddr>) -> Result<()> {
    match addresses.into_iter().map(Reach::of).max().filter(|&needed| needed > reach) {
        None => Ok(()),
        Some(Reach::Never) => bail!("no webhook may reach a link-local or metadata address"),
        Some(_) => bail!("the host is private, and not in the worker's --webhook-allow-host"),
    }
}

/// Checks the very addresses that are then connected to, so a name cannot change in between.
struct Within(Reach);

impl Resolve for Within {
    fn resolve(&self, name: Name) -> Resolving {
        let reach = self.0;
        Box::pin(async move {
            let found: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            check(reach, found.iter().map(|address| address.ip()))?;
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_that_the_operator_names_may_be_private_or_plain() {
        let hosts = ["*.Corp.example", "10.0.0.7:8443", "169.254.169.254"].map(String::from);
        let post = Post::new(&Args { webhook_allow_host: hosts.into(), webhook_proxy: None });
        let post = post.unwrap();
        for (url, expected) in [
            ("https://hooks.example/x", Some(Reach::Public)),
            ("http://hooks.example/x", None),
            ("http://CHAT.corp.example/x", Some(Reach::Private)),
            ("https://chat.corp.example.other.example/", Some(Reach::Public)),
            ("https://chat.corp.example@10.0.0.8/", None),
            ("https://10.0.0.7:8443/", Some(Reach::Private)),
            ("https://10.0.0.7:5432/", None),
            ("https://127.0.0.1/", None),
            ("http://169.254.169.254/", None),
        ] {
            assert_eq!(post.reach(&url.parse().unwrap()).ok(), expected, "{url}");
        }
    }

    #[test]
    fn a_name_is_judged_by_the_worst_of_its_addresses() {
        let passes = |reach, addresses: [&str; 2]| {
            check(reach, addresses.map(|address| address.parse().unwrap())).is_ok()
        };
        assert!(passes(Reach::Public, ["8.8.8.8", "2606:4700::1"]));
        assert!(!passes(Reach::Public, ["8.8.8.8", "10.0.0.1"]));
        assert!(passes(Reach::Private, ["8.8.8.8", "10.0.0.1"]));
        assert!(!passes(Reach::Private, ["10.0.0.1", "169.254.169.254"]));
    }
}
