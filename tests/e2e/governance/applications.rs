use remit_tests::*;
use serde_json::json;
#[tokio::test]
async fn smoke() {
    let r = Remit::start().await;
    r.upstream("openai", "openai", "http://127.0.0.1:9").await;
    let app = r.application("a", json!({"tier":"medium","models":["x"]})).await;
    r.deploy("a", "2").await;
    r.application("b", json!({"models":["x"]})).await;
    r.suspend(&app).await;
    println!("{}", r.auditor.get(&app.path).await.ok());
    r.auditor.get("/v1/openapi.json").await.ok();
}
