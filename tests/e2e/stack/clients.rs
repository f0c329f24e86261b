//! The official Python clients, changed only in base URL and key.

use remit_tests::{SECRET, Scene, mock::OUTPUT_TOKENS, python, run};
use serde_json::{Value, json};

async fn model_client(provider: &str, path: &str, grant: &str) -> (Scene, String) {
    let scene = Scene::with(json!({"models": [grant], "instructions": "Be brief."})).await;
    let mut script = python(&[&format!("e2e/stack/{provider}_client.py")]);
    let prefix = provider.to_uppercase();
    script.env(format!("{prefix}_BASE_URL"), format!("{}/{path}", scene.sidecar.url));
    run(script.env(format!("{prefix}_API_KEY"), &scene.app.key)).await.ok();
    let sent = format!("{:?}", scene.model.received());
    (scene, sent)
}

async fn summary(scene: &Scene, calls: usize) -> Value {
    scene.remit.calls(&scene.app, calls).await;
    scene.remit.auditor.get("/v1/calls/summary?application=billing").await.ok()
}

#[tokio::test]
async fn the_openai_client_streams_calls_tools_and_does_not_retry_a_refusal() {
    let (scene, sent) = model_client("openai", "openai/v1", "gpt-*").await;

    assert_eq!(scene.model.count(), 7);
    assert!(sent.contains(SECRET) && !sent.contains(&scene.app.key));
    assert_eq!(summary(&scene, 8).await["denied"], 2);
}

#[tokio::test]
async fn the_anthropic_client_streams_calls_tools_and_does_not_retry_a_refusal() {
    let (scene, sent) = model_client("anthropic", "anthropic", "claude-*").await;

    assert_eq!(scene.model.count(), 3);
    assert!(sent.contains(SECRET) && !sent.contains(&scene.app.key));
    let summary = summary(&scene, 5).await;
    assert_eq!(summary["denied"], 2);
    assert_eq!(summary["output_tokens"], 3 * OUTPUT_TOKENS);
}

#[tokio::test]
async fn the_mcp_client_calls_tools_and_survives_a_refusal() {
    let scene = Scene::start().await;
    let client = async || {
        let mut script = python(&["e2e/stack/mcp_client.py"]);
        script.env("URL", format!("{}/erp", scene.sidecar.url)).env("KEY", &scene.app.key);
        run(&mut script).await.ok()
    };

    client().await;
    scene.tools.stream_replies();
    client().await;

    assert_eq!(scene.tools.called(), ["read", "read"]);
}
