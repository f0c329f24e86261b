//! A caller with a token or a key, for admin and for a sidecar alike.

use std::{fmt, ops::Index};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method};
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

use crate::within;

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: String,
    http: reqwest::Client,
    headers: HeaderMap,
}

impl Api {
    /// With an empty token, it sends no `Authorization`.
    pub fn new(url: &str, token: &str) -> Self {
        crate::prepare();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let http = http.redirect(reqwest::redirect::Policy::none()).build().unwrap();
        Self { url: url.into(), token: token.into(), http, headers: HeaderMap::new() }
    }

    /// The same caller at another server.
    pub fn at(&self, url: &str) -> Self {
        Self { url: url.into(), ..self.clone() }
    }

    /// The same caller, sending this header too.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.insert(HeaderName::try_from(name).unwrap(), value.parse().unwrap());
        api
    }

    /// For what the shorthands cannot say. Finish it with [`Reply::of`], or `send` it to stream.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        let request =
            if self.token.is_empty() { request } else { request.bearer_auth(&self.token) };
        request.headers(self.headers.clone())
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::GET, path)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::DELETE, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        Reply::of(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Reply {
        Reply::of(self.request(Method::PUT, path).json(&body)).await
    }

    pub async fn patch(&self, path: &str, body: Value) -> Reply {
        Reply::of(self.request(Method::PATCH, path).json(&body)).await
    }

    /// Posts these exact bytes as JSON.
    pub async fn post_bytes(&self, path: &str, body: impl Into<reqwest::Body>) -> Reply {
        let request = self.request(Method::POST, path).header("content-type", "application/json");
        Reply::of(request.body(body)).await
    }

    /// Posts, and returns as soon as the reply's head has come.
    pub async fn open(&self, path: &str, body: Value) -> Response {
        within(path, self.request(Method::POST, path).json(&body).send()).await.unwrap()
    }

    /// Says hello to a model on the upstream `openai`.
    pub async fn chat(&self, model: &str) -> Reply {
        self.post(CHAT, chat(model)).await
    }

    /// One JSON-RPC request to an MCP upstream.
    pub async fn mcp(&self, upstream: &str, method: &str, params: Value) -> Reply {
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let caller = self.with_header("accept", "application/json, text/event-stream");
        caller.post(&format!("/{upstream}"), message).await
    }

    pub async fn call_tool(&self, upstream: &str, tool: &str, arguments: Value) -> Reply {
        self.mcp(upstream, "tools/call", json!({"name": tool, "arguments": arguments})).await
    }
}

pub const CHAT: &str = "/openai/v1/chat/completions";

/// The smallest chat request.
pub fn chat(model: &str) -> Value {
    json!({"model": model, "messages": [{"role": "user", "content": "hello"}]})
}

/// A whole reply. Index it to read its JSON.
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub bytes: Bytes,
    /// The body, or the last JSON event of a stream, or `null`.
    pub json: Value,
}

impl Reply {
    pub async fn of(request: RequestBuilder) -> Self {
        let reply = within("a reply", request.send()).await.unwrap();
        let (status, headers) = (reply.status().as_u16(), reply.headers().clone());
        let bytes = within("the reply's end", reply.bytes()).await.unwrap();
        let mut reply = Self { status, headers, bytes, json: Value::Null };
        let json = serde_json::from_slice(&reply.bytes).ok().or_else(|| reply.events().pop());
        reply.json = json.unwrap_or_default();
        reply
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into()
    }

    /// The JSON `data` lines of an event stream.
    pub fn events(&self) -> Vec<Value> {
        let data = |line: &str| serde_json::from_str(line.strip_prefix("data:")?).ok();
        self.text().lines().filter_map(data).collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The code of a refusal by the sidecar or by admin.
    pub fn code(&self) -> Option<&str> {
        self.header("x-remit-reason").or(self["code"].as_str().filter(|_| self.status >= 400))
    }

    /// Asserts success, and gives the body.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!((200..300).contains(&self.status) && self.code().is_none(), "{self:?}");
        self.json
    }

    /// Asserts this refusal, and gives the body.
    #[track_caller]
    pub fn refused(self, status: u16, code: &str) -> Value {
        assert_eq!((self.status, self.code()), (status, Some(code)), "{self:?}");
        self.json
    }
}

impl Index<&str> for Reply {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.json[field]
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:.4000}", self.status, self.text())
    }
}

/// A string field, such as an id, for use in a path.
#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}")).into()
}
