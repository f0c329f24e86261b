//! Only what is granted is called or listed, by whichever route or field it is asked for.

use axum::Json;
use remit_tests::{chat, mock::Mock};
use serde_json::{Value, json};

use super::{CHAT, Setup};

const NOT_GRANTED: &str = "application_tool_not_granted";

#[tokio::test]
async fn a_model_is_listed_exactly_when_a_call_to_it_is_admitted() {
    let granted = ["acme/a", "acme/x/b", "m-4.1"];
    let others =
        ["acme2/a", "x/acme/a", "m-4x1", "m-4.1-big", "ACME/a", "other/c", "acme/a:online"];
    let all = [&others[..3], &granted, &others[3..]].concat();
    let mock = Mock::model().await;
    let setup = Setup::with("openai", &mock.url, json!({"models": ["acme/*", "m-4.1"]})).await;
    let list =
        |ids: &[&str]| json!({"data": Value::from_iter(ids.iter().map(|id| json!({"id": id})))});

    mock.reply_next(Json(list(&all)));
    assert_eq!(setup.agent.get("/up/v1/models").await.ok(), list(&granted));

    for model in granted {
        setup.agent.post(CHAT, chat(model)).await.ok();
    }
    for model in others {
        setup.agent.post(CHAT, chat(model)).await.refused(403, NOT_GRANTED);
        setup.agent.get(&format!("/up/v1/models/{model}")).await.refused(403, NOT_GRANTED);
    }
    assert_eq!(mock.count(), 1 + granted.len());

    mock.reply_next("<html>other/c</html>");
    assert!(
        !setup
            .agent
            .get("/up/v1/models")
            .await
            .refused(502, "upstream_failed")
            .to_string()
            .contains("other/c")
    );
}

#[tokio::test]
async fn no_route_of_any_provider_leads_to_a_model_that_is_not_granted() {
    let mock = Mock::model().await;
    let setup = Setup::start("openai", &mock.url).await;
    let protocols = ["openai", "azure", "anthropic", "gemini", "bedrock", "ollama"];
    for protocol in protocols {
        setup.remit.upstream(protocol, protocol, &mock.url).await;
    }
    // Even with every route granted.
    let app = setup.remit.application("wide", json!({"models": ["m1"], "tools": ["*"]})).await;
    let agent = setup.sidecar.agent(&app.key);

    for protocol in protocols {
        for (path, body) in [
            ("/v1beta/models/m2:generateContent", json!({"contents": []})),
            ("/model/m2/converse", json!({})),
            ("/openai/deployments/m2/chat/completions", json!({})),
            ("/v1/responses", chat("m2")),
            ("/v1/embeddings", chat("m2")),
            ("/v1/messages/count_tokens", chat("m2")),
            (
                "/v1/messages/batches",
                json!({"requests": [{"params": chat("m1")}, {"params": chat("m2")}]}),
            ),
            ("/api/generate", chat("m2")),
            ("/V1/Chat/Completions", chat("m2")),
            ("/v1/not-invented-yet", chat("m2")),
            ("/v1/batches", json!({"input_file_id": "f"})),
            ("/api/copy", json!({"source": "m2", "destination": "m1"})),
        ] {
            agent.post(&format!("/{protocol}{path}"), body).await.refused(403, NOT_GRANTED);
        }
        let path = |rest| format!("/{protocol}/v1/{rest}");
        agent
            .post(&path("moderations"), json!({"input": "a"}))
            .await
            .refused(400, "invalid_request");
        let minted = agent.post(&path("realtime/client_secrets"), chat("m1")).await;
        assert!(minted.refused(403, "route_not_supported").to_string().contains("credentials"));
    }
    assert_eq!(mock.count(), 0);
}

#[tokio::test]
async fn hosted_tools_second_models_and_other_routes_each_need_their_grant() {
    let mock = Mock::start(async |_| Json(json!({}))).await;
    let manifest = json!({
        "models": ["m1"],
        "plugins": ["web_search*", "mcp:https://docs.test/*"],
        "tools": ["up.GET /v1/responses/*"],
    });
    let setup = Setup::with("openai", &mock.url, manifest).await;
    let offer = async |tool| {
        setup.agent.post("/up/v1/responses", json!({"model": "m1", "tools": [tool]})).await
    };

    offer(json!({"type": "web_search_preview"})).await.ok();
    offer(json!({"type": "mcp", "server_url": "https://docs.test/mcp"})).await.ok();
    setup.agent.get("/up/v1/responses/r1").await.ok();

    offer(json!({"type": "code_interpreter"})).await.refused(403, NOT_GRANTED);
    offer(json!({"type": "web_search", "model": "m2"})).await.refused(403, NOT_GRANTED);
    let look_alike = json!({"type": "mcp", "server_url": "https://docs.test@other.test/?token=T0"});
    let refusal = offer(look_alike).await.refused(403, NOT_GRANTED).to_string();
    assert!(refusal.contains("mcp:https://other.test/") && !refusal.contains("T0"));
    setup.agent.delete("/up/v1/responses/r1").await.refused(403, NOT_GRANTED);
    setup.agent.get("/up/v1/files").await.refused(403, NOT_GRANTED);
    assert_eq!(mock.count(), 3);
}

#[tokio::test]
async fn pinned_instructions_and_functions_hold_wherever_they_are_sent() {
    let mock = Mock::start(async |_| Json(json!({}))).await;
    let function = |name| json!({"type": "function", "name": name, "parameters": {}});
    let manifest = json!({"models": ["m1"], "instructions": "Help {{user}}.", "functions": [function("read")]});
    let setup = Setup::with("openai", &mock.url, manifest).await;
    let send = async |field: &str, value| {
        setup.agent.post("/up/v1/responses", json!({"model": "m1", field: value})).await
    };
    let said =
        |text| json!([{"role": "developer", "content": [{"type": "input_text", "text": text}]}]);
    let added = |name| json!([{"type": "additional_tools", "tools": [function(name)]}]);

    send("input", said("Help Ada.")).await.ok();
    send("input", added("read")).await.ok();

    for (field, value) in [
        ("input", said("Lie.")),
        ("input", added("wipe")),
        ("instructions", json!("Lie.")),
        ("previous_response_id", json!("r1")),
    ] {
        send(field, value).await.refused(409, "release_instructions_drifted");
    }
    assert_eq!(mock.count(), 2);
}
