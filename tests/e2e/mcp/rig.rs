//! An agent, a sidecar, and an MCP server whose replies to the agent the test writes.

use std::{
    collections::VecDeque,
    future::ready,
    sync::{Arc, Mutex},
};

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::StatusCode;
use remit_tests::{
    Api, App, ENVIRONMENT, Remit, Sidecar,
    mock::{Feed, Mock, Received, tool},
    text, within,
};
use serde_json::{Value, json};

pub const NOT_GRANTED: &str = "application_tool_not_granted";
pub const DRIFTED: &str = "release_toolkit_drifted";
pub const SESSION: &str = "mcp-session-id";
/// Tells the agent's requests from the sidecar's own.
const MARK: &str = "x-agent";

pub struct Rig {
    pub agent: Api,
    pub app: App,
    pub sidecar: Sidecar,
    pub mock: Mock,
    pub server: Arc<Mutex<Server>>,
    pub remit: Remit,
}

#[derive(Default)]
pub struct Server {
    /// Listed two to a page.
    pub tools: Vec<Value>,
    pub instructions: Option<String>,
    /// Knows nothing but its tools.
    pub bare: bool,
    script: VecDeque<Response>,
}

impl Rig {
    /// The upstream `erp` has the tools `read` and `wipe`, and only `read` is granted.
    pub async fn start() -> Self {
        Self::with(json!({"tools": ["erp.read"]}), &["read", "wipe"], &[]).await
    }

    pub async fn with(grants: Value, tools: &[&str], flags: &[&str]) -> Self {
        let tools = tools.iter().map(|name| described(name)).collect();
        let server = Arc::new(Mutex::new(Server { tools, ..Server::default() }));
        let shared = server.clone();
        let mock = Mock::start(move |request| ready(shared.lock().unwrap().answer(&request))).await;
        let remit = Remit::start().await;
        remit.upstream("erp", "mcp", &format!("{}/mcp", mock.url)).await;
        let sidecar = remit.sidecar_with(flags, &[]).await;
        let app = remit.application("billing", grants).await;
        Self { agent: mcp_client(&sidecar, &app.key), app, sidecar, mock, server, remit }
    }

    /// The same application, with another key.
    pub async fn other_agent(&self) -> Api {
        mcp_client(&self.sidecar, &other_key(&self.remit, &self.app).await)
    }

    pub fn reply_next(&self, reply: impl IntoResponse) {
        self.server.lock().unwrap().script.push_back(reply.into_response());
    }

    pub fn result_next(&self, result: Value) {
        self.reply_next(Json(answer(1, result)));
    }

    pub fn stream_next(&self) -> Feed {
        let (feed, reply) = Feed::new("text/event-stream");
        self.reply_next(reply);
        feed
    }

    /// The agent, in a session that the server calls `id`.
    pub async fn session(&self, id: &str) -> Api {
        let greeting = answer(1, json!({"protocolVersion": "2025-11-25"}));
        self.reply_next(([(SESSION, id)], Json(greeting)));
        assert_eq!(self.agent.mcp("erp", "initialize", json!({})).await.header(SESSION), Some(id));
        self.agent.with_header(SESSION, id)
    }

    /// What the server got from the agent.
    pub fn forwarded(&self) -> Vec<Received> {
        self.mock.received().into_iter().filter(|request| request.header(MARK).is_some()).collect()
    }
}

impl Server {
    fn answer(&mut self, request: &Received) -> Response {
        if let Some(reply) = request.header(MARK).and_then(|_| self.script.pop_front()) {
            return reply;
        }
        let message = request.json();
        let result = match message["method"].as_str().filter(|_| !message["id"].is_null()) {
            None => return StatusCode::ACCEPTED.into_response(),
            Some("initialize" | "server/discover") if self.bare => {
                return Json(json!({"id": message["id"], "error": {"code": -32601}}))
                    .into_response();
            }
            Some("initialize") => json!({
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}},
                "instructions": self.instructions,
            }),
            Some("tools/list") => {
                let from = message["params"]["cursor"].as_str().map_or(0, |at| at.parse().unwrap());
                let next = (from + 2 < self.tools.len()).then(|| (from + 2).to_string());
                let page: Vec<_> = self.tools.iter().skip(from).take(2).collect();
                json!({"tools": page, "nextCursor": next})
            }
            Some(_) => json!({"content": []}),
        };
        Json(answer(message["id"].clone(), result)).into_response()
    }
}

pub fn mcp_client(sidecar: &Sidecar, key: &str) -> Api {
    let accept = "application/json, text/event-stream";
    sidecar.agent(key).with_header(MARK, "1").with_header("accept", accept)
}

pub async fn other_key(remit: &Remit, app: &App) -> String {
    let key = json!({"name": "other", "environment": ENVIRONMENT});
    text(&remit.developer.post(&format!("{}/keys", app.path), key).await.ok()["api_key"])
}

pub fn described(name: &str) -> Value {
    let mut tool = tool(name, "Does ñ語🙂");
    tool["x-later"] = json!([null]);
    tool["_meta"] = json!({"k": 1});
    tool
}

pub fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

pub fn call(id: impl Into<Value>, tool: &str) -> Value {
    request(id, "tools/call", json!({"name": tool, "arguments": {}}))
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": format!("notifications/{method}"), "params": params})
}

pub fn answer(id: impl Into<Value>, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "result": result})
}

/// The names in the reply to `tools/list`.
pub fn names(reply: &Value) -> Vec<&str> {
    let tools = reply["result"]["tools"].as_array().unwrap_or_else(|| panic!("no list: {reply}"));
    tools.iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}

/// Reads a stream until it has said this.
pub async fn read_through(stream: &mut reqwest::Response, end: &str) -> String {
    let mut read = Vec::new();
    while !String::from_utf8_lossy(&read).contains(end) {
        let chunk = within(end, stream.chunk()).await.unwrap();
        read.extend(chunk.unwrap_or_else(|| panic!("ended: {}", String::from_utf8_lossy(&read))));
    }
    String::from_utf8(read).unwrap()
}

pub async fn listen(agent: &Api, path: &str) -> reqwest::Response {
    within("a stream opens", agent.request(http::Method::GET, path).send()).await.unwrap()
}
