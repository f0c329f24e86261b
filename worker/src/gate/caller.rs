//! One chat call through the sidecar, with the patience that each kind of failure deserves.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use remit_control::secret::Secret;
use remit_policy::{
    call::{Resource, Usage},
    evaluation::{Reply, Side, ToolCall, Trial},
    function::Function,
    limits::{Budget, price},
    manifest::Model,
    upstream::Upstream,
};
use remit_protocols::chat::{self, Role};
use reqwest::{
    Client, RequestBuilder,
    header::{HeaderMap, HeaderValue},
};
use tokio::time::{Instant, sleep, sleep_until};
use url::Url;

use super::exchange::{Fault, send};
use crate::Args;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// How long one call may be put off by rate limits, in all.
const RATE_LIMIT_PATIENCE: Duration = Duration::from_mins(5);
const MAX_RATE_LIMITS: u32 = 12;
const MAX_RETRIES: u32 = 2;
const MAX_SIDECAR_RETRIES: u32 = 5;

pub fn client(args: &Args) -> Result<Client> {
    let mut client = Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        .timeout(args.call_timeout);
    if args.sidecars().all(|url| url.scheme() == "http") {
        client = client.tls_certs_only([]);
    }
    Ok(client.build()?)
}

pub struct Question<'a> {
    model: &'a Model,
    pub key: &'a Secret,
    pub system: Option<String>,
    messages: Vec<(Role, &'a str)>,
    pub functions: &'a [Function],
    headers: HeaderMap,
}

impl<'a> Question<'a> {
    pub fn new(model: &'a Model, key: &'a Secret, messages: Vec<(Role, &'a str)>) -> Self {
        Self { model, key, system: None, messages, functions: &[], headers: HeaderMap::new() }
    }

    /// Tells an endpoint which release to run, and the key that it runs under.
    pub fn on_behalf_of(&mut self, side: Side, version: &str, key: &Secret) -> Result<()> {
        let mut key = HeaderValue::from_str(key.expose())?;
        key.set_sensitive(true);
        self.headers.insert("remit-gate-key", key);
        self.headers.insert("remit-gate-side", side.to_string().try_into()?);
        self.headers.insert("remit-gate-version", HeaderValue::from_bytes(version.as_bytes())?);
        Ok(())
    }
}

pub struct Caller<'a> {
    http: &'a Client,
    sidecar: &'a str,
    upstreams: &'a BTreeMap<String, Upstream>,
    /// One rate limit pauses all of the gate's calls.
    paused_until: Mutex<Instant>,
}

impl<'a> Caller<'a> {
    pub fn new(
        http: &'a Client,
        sidecar: &'a Url,
        upstreams: &'a BTreeMap<String, Upstream>,
    ) -> Self {
        let sidecar = sidecar.as_str().trim_end_matches('/');
        Self { http, sidecar, upstreams, paused_until: Mutex::new(Instant::now()) }
    }

    /// An ungraded trial, which holds the upstream's error if it gave one. Only a sidecar that
    /// cannot serve makes this fail.
    pub async fn ask(&self, question: Question<'_>) -> Result<Trial> {
        let Question { model, key, system, messages, functions, headers } = question;
        let upstream = self.upstreams.get(&model.upstream).context("an upstream is missing")?;
        let chat = chat::request(upstream, &model.name, system.as_deref(), &messages, functions);
        let url = format!("{}/{}{}", self.sidecar, upstream.name, chat.path);
        let request = self.http.post(url).headers(chat.headers).headers(headers);
        let request = request.headers(remit_telemetry::traces::headers());
        let request = request.bearer_auth(key.expose()).body(chat.body);
        let answer = self.persist(request).await?.and_then(|body| {
            chat::reply(upstream.protocol, &body).map_err(|why| format!("Not a chat reply: {why}."))
        });
        Ok(match answer {
            Err(why) => {
                Trial { error: Some(format!("{}: {why}", upstream.name)), ..Trial::default() }
            }
            Ok(chat::Reply { text, tool_calls, usage }) => {
                let call = |chat::ToolCall { name, arguments }| ToolCall { name, arguments };
                Trial {
                    reply: Reply { text, tool_calls: tool_calls.into_iter().map(call).collect() },
                    input_tokens: usage.input_tokens,
                    output_tokens: usage.output_tokens,
                    usd: cost(upstream, &model.name, usage),
                    ..Trial::default()
                }
            }
        })
    }

    async fn persist(&self, request: RequestBuilder) -> Result<Result<Vec<u8>, String>> {
        let (mut retries, mut limits, started) = (0, 0, Instant::now());
        let backoff = |count: u32| MAX_BACKOFF.min(FIRST_BACKOFF * (1 << count));
        loop {
            while let Some(until) = self.paused() {
                sleep_until(until).await;
            }
            match send(request.try_clone().context("the request is not valid")?).await {
                Ok(body) => return Ok(Ok(body)),
                Err(Fault::RateLimited(wait)) => {
                    let wait = wait.unwrap_or(backoff(limits));
                    limits += 1;
                    if limits > MAX_RATE_LIMITS
                        || started.elapsed().saturating_add(wait) > RATE_LIMIT_PATIENCE
                    {
                        return Ok(Err("Its rate limit (429) did not lift.".into()));
                    }
                    let mut until = self.paused_until.lock();
                    *until = (*until).max(Instant::now() + wait);
                    continue;
                }
                Err(Fault::Passing(_)) if retries < MAX_RETRIES => {}
                Err(Fault::Sidecar(_)) if retries < MAX_SIDECAR_RETRIES => {}
                Err(Fault::Final(why) | Fault::Passing(why)) => return Ok(Err(why)),
                Err(Fault::Sidecar(why)) => return Err(anyhow!("the worker's sidecar {why}")),
            }
            sleep(backoff(retries)).await;
            retries += 1;
        }
    }

    fn paused(&self) -> Option<Instant> {
        Some(*self.paused_until.lock()).filter(|until| *until > Instant::now())
    }
}

fn cost(upstream: &Upstream, model: &str, usage: Usage) -> f64 {
    let price = price(upstream, &[Resource::Model(model.into())]).ok();
    Budget::UsdPerMonth.cost(usage, price) as f64 / 1e9
}
