//! Opens a connection: TCP, through the egress proxy if there is one, then TLS.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use http::{HeaderValue, Uri};
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::Matcher,
};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;
use tower_service::Service;

use crate::{Args, tls, watched::Watched};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Finds peers that vanished in the middle of a quiet stream.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub struct Connector {
    tcp: HttpConnector,
    proxies: Matcher,
    tls: Watched<Arc<ClientConfig>>,
}

impl Connector {
    pub fn for_upstreams(args: &Args) -> Result<Self> {
        let proxies = match &args.egress_proxy {
            Some(proxy) => {
                let builder =
                    Matcher::builder().all(proxy).no(args.no_proxy.clone().unwrap_or_default());
                builder
                    .build_strict()
                    .map_err(|_| anyhow!("--egress-proxy is not a proxy's URL"))?
            }
            None => Matcher::from_env(),
        };
        Ok(Self::new(proxies, tls::client_config(args, &["h2", "http/1.1"])?))
    }

    /// Admin is reached directly, and over HTTP/1.1, which the link's WebSocket needs.
    pub fn for_admin(args: &Args) -> Result<Self> {
        Ok(Self::new(Matcher::builder().build_lossy(), tls::client_config(args, &["http/1.1"])?))
    }

    fn new(proxies: Matcher, tls: Watched<Arc<ClientConfig>>) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_keepalive_interval(Some(KEEPALIVE));
        Self { tcp, proxies, tls }
    }

    /// Plain HTTP is handed to a proxy request by request, with the proxy's credentials if any.
    pub fn forwarding_proxy(&self, origin: &Uri) -> Option<Option<HeaderValue>> {
        let proxy = self.proxies.intercept(origin).filter(|_| !is_tls(origin))?;
        Some(proxy.basic_auth().cloned())
    }

    pub async fn connect(&self, origin: &Uri) -> Result<Stream> {
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, self.open(origin)).await;
        connected.with_context(|| format!("no connection within {CONNECT_TIMEOUT:?}"))?
    }

    async fn open(&self, origin: &Uri) -> Result<Stream> {
        let mut tcp = self.tcp.clone();
        let stream = match self.proxies.intercept(origin) {
            None => tcp.call(origin.clone()).await?,
            Some(proxy) if is_tls(origin) => {
                let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                if let Some(credentials) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(credentials.clone());
                }
                tunnel.call(origin.clone()).await.context("the egress proxy")?
            }
            Some(proxy) => tcp.call(proxy.uri().clone()).await.context("the egress proxy")?,
        };
        if !is_tls(origin) {
            return Ok(Either::Left(stream.into_inner()));
        }
        let host = origin.host().unwrap_or_default().trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned())?;
        let secured = TlsConnector::from(self.tls.get()?).connect(name, stream.into_inner()).await;
        Ok(Either::Right(Box::new(secured.context("TLS")?)))
    }
}

fn is_tls(origin: &Uri) -> bool {
    origin.scheme_str() == Some("https")
}
