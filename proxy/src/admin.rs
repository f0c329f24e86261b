//! The sidecar's requests to admin.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::{HeaderValue, Request, header};
use http_body_util::{BodyExt, Limited};
use remit_policy::{ids::SidecarSecret, link};
use serde::{Serialize, de::DeserializeOwned};
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{self, client::IntoClientRequest, protocol::WebSocketConfig},
};
use url::{Position, Url};

use crate::{
    Args,
    upstream::{
        connect::{Connector, Stream},
        origin::Origin,
    },
    watched::Watched,
};

const MAX_REPLY_BYTES: usize = 1 << 20;
/// Room for a whole snapshot of a very large project.
const MAX_MESSAGE_BYTES: usize = 1 << 30;

pub type Socket = WebSocketStream<Stream>;

pub struct Admin {
    url: Url,
    connector: &'static Connector,
    origin: Arc<Origin>,
    authorization: Watched<HeaderValue>,
    secret: SidecarSecret,
}

impl Admin {
    pub fn new(args: &Args, secret: SidecarSecret) -> Result<Self> {
        let url = args.admin_url.clone();
        let local = url.scheme() == "http" && url.host_str().is_some_and(remit_host::is_loopback);
        ensure!(
            local || url.scheme() == "https",
            "--admin-url must be https, unless it is http on this machine: the link carries the token and the policy"
        );
        let (file, token) = (args.token_file.clone(), args.token.clone());
        let authorization = Watched::new(file.clone(), move || {
            let token = match &file {
                Some(file) => std::fs::read_to_string(file).context("cannot read --token-file")?,
                None => token.clone().unwrap_or_default(),
            };
            ensure!(!token.trim().is_empty(), "the sidecar token is empty");
            let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim()))
                .context("the sidecar token holds a character that no token has")?;
            value.set_sensitive(true);
            Ok(value)
        });
        authorization.get()?;
        let connector = Box::leak(Box::new(Connector::for_admin(args)?));
        Ok(Self { origin: Origin::new(connector, &url)?, url, connector, authorization, secret })
    }

    fn path(&self, route: &str) -> String {
        [self.url.path().trim_end_matches('/'), route].concat()
    }

    pub async fn open_link(&self) -> Result<Socket> {
        let host = &self.url[Position::BeforeHost..Position::AfterPort];
        let mut request =
            format!("ws://{host}{}", self.path(link::SOCKET_PATH)).into_client_request()?;
        request.headers_mut().insert(header::AUTHORIZATION, self.authorization.get()?);
        let stream = self.connector.connect(self.origin.uri()).await?;
        let config = WebSocketConfig::default()
            .read_buffer_size(16 << 10)
            .max_frame_size(Some(MAX_MESSAGE_BYTES))
            .max_message_size(Some(MAX_MESSAGE_BYTES));
        match client_async_with_config(request, stream, Some(config)).await {
            Ok((socket, _)) => Ok(socket),
            Err(tungstenite::Error::Http(reply)) => {
                Err(refused(reply.status(), reply.body().as_deref().unwrap_or_default()))
            }
            Err(error) => Err(error.into()),
        }
    }

    pub async fn ask<T: DeserializeOwned>(
        &self,
        route: &str,
        question: &impl Serialize,
        patience: Duration,
    ) -> Result<T> {
        let body = serde_json::to_vec(question)?.into();
        Ok(serde_json::from_slice(&self.post(route, "application/json", body, patience).await?)?)
    }

    pub async fn post(
        &self,
        route: &str,
        kind: &str,
        body: Bytes,
        patience: Duration,
    ) -> Result<Bytes> {
        let mut request = Request::post(self.path(route))
            .header(header::AUTHORIZATION, self.authorization.get()?)
            .header(header::CONTENT_TYPE, kind)
            .header(link::SIDECAR_HEADER, self.secret.to_string())
            .body(body)?;
        let exchange = async {
            let (head, body) = self.origin.send(&mut request).await?.into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
            let body = body.map_err(|error| anyhow!(error))?.to_bytes();
            if head.status.is_success() { Ok(body) } else { Err(refused(head.status, &body)) }
        };
        tokio::time::timeout(patience, exchange).await.context("admin did not answer in time")?
    }

    pub fn close_idle_connections(&self) {
        self.origin.sweep();
    }
}

fn refused(status: http::StatusCode, problem: &[u8]) -> anyhow::Error {
    let problem: serde_json::Value = serde_json::from_slice(problem).unwrap_or_default();
    anyhow!("admin answered {status} {}", problem["detail"].as_str().unwrap_or_default())
}
