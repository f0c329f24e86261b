//! The usual starting point: one approved agent, a sidecar, a model and a tool server.

use serde_json::{Value, json};

use crate::{
    Api, App, Remit, Sidecar,
    mock::{McpMock, Mock, tool},
};

pub struct Scene {
    /// Calls through the sidecar with the application's key.
    pub agent: Api,
    /// Called `billing`.
    pub app: App,
    pub sidecar: Sidecar,
    /// Behind the upstreams `openai` and `anthropic`, whose paths start with `/v1`.
    pub model: Mock,
    /// Behind the upstream `erp`, with the tools `read` and `wipe`.
    pub tools: McpMock,
    pub remit: Remit,
}

impl Scene {
    /// The agent may use the models `gpt-*` and `claude-*`, and the tool `erp.read`.
    pub async fn start() -> Self {
        Self::with(json!({"models": ["gpt-*", "claude-*"], "tools": ["erp.read"]})).await
    }

    /// The application has these fields, and no other grants.
    pub async fn with(fields: Value) -> Self {
        Self::on(Remit::start().await, fields).await
    }

    pub async fn on(remit: Remit, fields: Value) -> Self {
        let model = Mock::model().await;
        let tools = [tool("read", "Reads an invoice"), tool("wipe", "Deletes every invoice")];
        let tools = McpMock::start(tools).await;
        remit.upstream("openai", "openai", &model.url).await;
        remit.upstream("anthropic", "anthropic", &model.url).await;
        remit.upstream("erp", "mcp", &tools.url).await;
        let sidecar = remit.sidecar().await;
        let app = remit.application("billing", fields).await;
        Self { agent: sidecar.agent(&app.key), app, sidecar, model, tools, remit }
    }
}
