//! What is sent, what the upstream answers, and what the application is granted.

pub mod payloads;
mod protocols;

use std::time::Duration;

use bytes::Bytes;
use payloads::{conversation, functions, image, prose};
use serde_json::{Value, json};

pub const MODEL: &str = "large-1";

#[derive(Clone)]
pub struct Workload {
    /// Of its upstream, and of its application.
    pub name: String,
    pub protocol: &'static str,
    pub path: String,
    pub body: Bytes,
    pub grants: Value,
    /// The reply's body, one piece an event.
    pub reply: Vec<Vec<u8>>,
    /// The media type of a streamed reply.
    pub stream: Option<&'static str>,
    /// The pause between events.
    pub gap: Option<Duration>,
    /// Calls a second. Without one, as many as the proxy takes.
    pub rate: Option<u32>,
    pub connections: Option<usize>,
}

fn message(role: &str, text: String) -> Value {
    json!({"role": role, "content": text})
}

impl Workload {
    fn sending(self, body: &Value) -> Self {
        Self { body: body.to_string().into(), ..self }
    }

    pub fn chat(bytes: usize) -> Self {
        let mut messages = vec![message("system", prose(80, 4))];
        messages.extend(conversation(bytes - 200, message));
        protocols::chat(None)
            .sending(&json!({"model": MODEL, "messages": messages, "temperature": 0.2}))
    }

    pub fn steady(rate: u32) -> Self {
        Self { rate: Some(rate), ..Self::chat(1 << 10) }
    }

    pub fn messages() -> Self {
        protocols::anthropic(None)
    }

    pub fn mcp() -> Self {
        protocols::mcp(None)
    }

    pub fn image() -> Self {
        Self { connections: Some(16), ..Self::with_image(1 << 20) }
    }

    pub fn largest() -> Self {
        Self::with_image((128 << 20) - 1024)
    }

    fn with_image(bytes: usize) -> Self {
        let picture = json!({"type": "image_url", "image_url": {"url": image(bytes)}});
        let content = json!([{"type": "text", "text": prose(80, 0)}, picture]);
        let body = json!({"model": MODEL, "messages": [{"role": "user", "content": content}]});
        protocols::chat(None).sending(&body)
    }

    pub fn pinned() -> Self {
        let instructions =
            |customer: &str| format!("{}You serve {customer}. {}", prose(2000, 0), prose(1000, 3));
        let mut messages = vec![message("system", instructions("Ms Okafor"))];
        messages.extend(conversation(800, message));
        let tool = |function| json!({"type": "function", "function": function});
        let tools: Vec<_> = functions("parameters").into_iter().map(tool).collect();
        let mut workload = protocols::chat(None)
            .sending(&json!({"model": MODEL, "messages": messages, "tools": tools}));
        workload.grants["instructions"] = instructions("{{customer}}").into();
        workload.grants["functions"] = functions("parameters").into();
        workload
    }

    /// Paced, so that the proxy reads each event by itself, as it would from a model.
    pub fn events() -> Self {
        let gap = Some(Duration::from_millis(8));
        Self { gap, connections: Some(256), ..protocols::chat(Some(100)) }
    }

    /// A stream that stays open after its first event.
    pub fn held() -> Self {
        Self {
            gap: Some(Duration::from_secs(3600)),
            connections: Some(10_000),
            ..protocols::chat(Some(1))
        }
    }

    /// The same call without and with ten rules and four limits. Two of the rules are on the tool
    /// that is called. Neither holds and no limit is reached, so all of them are evaluated.
    pub fn controlled(plain: fn() -> Self) -> [Self; 2] {
        let mut controlled = plain();
        controlled.name += "-controlled";
        let name = &controlled.name;
        let rule = |tool: &str, when, then| json!({"tool": format!("{name}.{tool}"), "when": when, "then": then});
        let mut rules: Vec<_> = (0..8)
            .map(|other| rule(&format!("other_{other}*"), "args.amount > 0", "deny"))
            .collect();
        rules.push(rule("*", "args.amount > 10000 || !(args.currency in ['EUR', 'USD'])", "deny"));
        rules.push(rule("*", "!args.account.matches('^[A-Z]-[0-9]+$')", "approve"));
        controlled.grants["rules"] = rules.into();
        controlled.grants["limits"] = json!({
            "requests_per_minute": 100_000_000, "calls_per_run": 100_000_000,
            "tokens_per_day": 1_000_000_000_000_u64, "usd_per_month": 100_000_000,
        });
        if let Some(tools) = controlled.grants.get_mut("tools") {
            *tools = json!([format!("{name}.*")]);
        }
        [plain(), controlled]
    }

    /// The same conversation and answer in each protocol, OpenAI's first.
    pub fn protocols(streamed: bool) -> Vec<Self> {
        protocols::ALL.iter().map(|workload| workload(streamed.then_some(20))).collect()
    }
}
