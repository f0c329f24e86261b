//! An MCP server over streamable HTTP, of revisions 2025-03-26 to 2025-11-25, whose tools can change.

use std::{
    collections::HashSet,
    future::ready,
    ops::Deref,
    sync::{Arc, Mutex},
};

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{Method, StatusCode};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Feed, Mock, Received, event, event_stream};

const REVISIONS: [&str; 3] = ["2025-11-25", "2025-06-18", "2025-03-26"];

/// A tool's definition.
pub fn tool(name: &str, description: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"id": {"type": "string"}}});
    json!({"name": name, "description": description, "inputSchema": schema})
}

/// A call answers with the text `NAME(ARGUMENTS)`. It issues sessions, but serves callers without one.
pub struct McpMock {
    http: Mock,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    tools: Vec<Value>,
    streams: bool,
    sessions: HashSet<String>,
    listeners: Vec<Feed>,
}

impl McpMock {
    pub async fn start(tools: impl IntoIterator<Item = Value>) -> Self {
        let tools = tools.into_iter().collect();
        let state = Arc::new(Mutex::new(State { tools, ..State::default() }));
        let shared = state.clone();
        let mut http = Mock::start(move |call| ready(shared.lock().unwrap().answer(&call))).await;
        http.url += "/mcp";
        Self { http, state }
    }

    /// Tells nobody; see [`Self::announce_change`].
    pub fn set_tools(&self, tools: impl IntoIterator<Item = Value>) {
        self.state.lock().unwrap().tools = tools.into_iter().collect();
    }

    /// Sends `list_changed` on every open `GET` stream.
    pub fn announce_change(&self) {
        let change = json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"});
        self.state.lock().unwrap().listeners.iter().for_each(|feed| feed.event(&change));
    }

    /// Answers with event streams from now on, instead of JSON.
    pub fn stream_replies(&self) {
        self.state.lock().unwrap().streams = true;
    }

    /// The names of the tools that were called, in order.
    pub fn called(&self) -> Vec<String> {
        let messages = self.received().into_iter().map(|request| request.json());
        let calls = messages.filter(|message| message["method"] == "tools/call");
        calls.map(|call| call["params"]["name"].as_str().unwrap().into()).collect()
    }
}

impl Deref for McpMock {
    type Target = Mock;

    fn deref(&self) -> &Mock {
        &self.http
    }
}

impl State {
    fn answer(&mut self, request: &Received) -> Response {
        let session = request.header("mcp-session-id");
        if session.is_some_and(|id| !self.sessions.contains(id)) {
            return StatusCode::NOT_FOUND.into_response();
        }
        let message = request.json();
        match request.method {
            Method::GET => {
                let (feed, reply) = Feed::new("text/event-stream");
                feed.send(": open\n\n");
                self.listeners.push(feed);
                reply
            }
            Method::DELETE => {
                self.sessions.remove(session.unwrap_or_default());
                StatusCode::OK.into_response()
            }
            _ if message["id"].is_null() || message["method"].is_null() => {
                StatusCode::ACCEPTED.into_response()
            }
            _ => self.respond(&message),
        }
    }

    fn respond(&mut self, message: &Value) -> Response {
        let mut reply = json!({"jsonrpc": "2.0", "id": message["id"]});
        match self.result(message["method"].as_str().unwrap(), &message["params"]) {
            Some(result) => reply["result"] = result,
            None => reply["error"] = json!({"code": -32601, "message": "Method not found"}),
        }
        let mut reply = if self.streams {
            event_stream(vec![event(&reply)])
        } else {
            Json(reply).into_response()
        };
        if message["method"] == "initialize" {
            let id = Uuid::new_v4().to_string();
            reply.headers_mut().insert("mcp-session-id", id.parse().unwrap());
            self.sessions.insert(id);
        }
        reply
    }

    fn result(&self, method: &str, params: &Value) -> Option<Value> {
        Some(match method {
            "initialize" => {
                let revision =
                    REVISIONS.into_iter().find(|known| params["protocolVersion"] == *known);
                json!({
                    "protocolVersion": revision.unwrap_or(REVISIONS[0]),
                    "capabilities": {"tools": {"listChanged": true}},
                    "serverInfo": {"name": "mock", "version": "1"},
                })
            }
            "ping" => json!({}),
            "tools/list" => json!({"tools": self.tools}),
            "tools/call" => {
                let text = format!("{}({})", params["name"].as_str()?, params["arguments"]);
                json!({"content": [{"type": "text", "text": text}]})
            }
            _ => return None,
        })
    }
}
