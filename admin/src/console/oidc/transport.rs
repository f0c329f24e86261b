//! Requests to the identity provider.

use std::{io, time::Duration};

use futures_util::future::BoxFuture;
use openidconnect::{AsyncHttpClient, HttpRequest, HttpResponse};
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1 << 20;

/// Whether what is sent there stays private: it goes over TLS, or never leaves the machine.
pub fn is_private(url: &Url) -> bool {
    let loopback = url.host_str().is_some_and(remit_host::is_loopback);
    url.scheme() == "https" || (url.scheme() == "http" && loopback)
}

pub struct Transport(reqwest::Client);

impl Transport {
    pub fn new(issuer: &Url) -> reqwest::Result<Self> {
        // A redirect would carry the client's secret to wherever it points.
        let client =
            reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if issuer.scheme() == "http" { client.no_proxy() } else { client }.build().map(Self)
    }

    async fn send(&self, request: HttpRequest) -> anyhow::Result<HttpResponse> {
        let request = reqwest::Request::try_from(request)?;
        anyhow::ensure!(is_private(request.url()), "{} is not an https URL", request.url());
        let mut reply = self.0.execute(request).await?;
        let mut response = HttpResponse::default();
        (*response.status_mut(), *response.headers_mut()) =
            (reply.status(), reply.headers().clone());
        while let Some(chunk) = reply.chunk().await? {
            response.body_mut().extend(chunk);
            anyhow::ensure!(response.body().len() <= MAX_REPLY_BYTES, "the reply is over 1 MiB");
        }
        Ok(response)
    }
}

impl<'c> AsyncHttpClient<'c> for Transport {
    type Error = io::Error;
    type Future = BoxFuture<'c, io::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async { self.send(request).await.map_err(io::Error::other) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_private_only_on_loopback() {
        let private = |url: &str| is_private(&url.parse().unwrap());
        assert!(
            ["https://id.example", "http://localhost:1", "http://[::1]"].into_iter().all(private)
        );
        assert!(
            !["http://id.example", "http://localhost.example", "ftp://localhost"]
                .into_iter()
                .any(private)
        );
    }
}
