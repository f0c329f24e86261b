//! The providers' official clients, given only a base URL and a key.

use remit_tests::{
    Remit, SECRET,
    mock::{Feed, INPUT_TOKENS, Mock, OUTPUT_TOKENS, Pki},
    python, run, until,
};
use serde_json::{Value, json};

use super::{Setup, providers, usage};

/// Each script offers the one function, as its provider spells it, and some send other instructions.
fn manifest() -> Value {
    let lookup =
        json!({"name": "lookup", "description": "Finds", "parameters": {"type": "object"}});
    json!({"models": ["m1", "arn:*/m1"], "instructions": "Be brief.", "functions": [lookup]})
}

async fn script(setup: &Setup, name: &str, args: &[&str]) -> String {
    let mut script = python(&[&format!("e2e/models/scripts/{name}.py")]);
    script.args(args).env("URL", format!("{}/up", setup.sidecar.url)).env("KEY", &setup.app.key);
    run(&mut script).await.ok()
}

/// Checks that this many calls went upstream, with the credential and without the key, and that
/// `metered` of them were charged what the mock reported.
async fn forwarded(
    setup: &Setup,
    mock: &Mock,
    credential: (&str, &str),
    calls: usize,
    metered: usize,
) {
    assert_eq!(mock.count(), calls);
    for got in mock.received() {
        assert!(got.header(credential.0).unwrap().contains(credential.1), "{got:?}");
        assert!(!format!("{got:?}").contains(&setup.app.key));
    }
    until("the calls are charged", async || {
        let charged = |call: &&Value| usage(call) == (INPUT_TOKENS, OUTPUT_TOKENS, false);
        setup.calls(calls).await.iter().filter(charged).count() == metered
    })
    .await;
}

#[tokio::test]
async fn the_azure_client_chats_and_uploads() {
    let mock = Mock::start(providers::azure).await;
    let setup = Setup::with("azure", &mock.url, manifest()).await;

    script(&setup, "azure_client", &[]).await;

    forwarded(&setup, &mock, ("api-key", SECRET), 5, 5).await;
}

#[tokio::test]
async fn the_google_client_speaks_gemini_and_vertex() {
    let mock = Mock::start(providers::gemini).await;
    let setup = Setup::with("gemini", &mock.url, manifest()).await;

    script(&setup, "google_client", &[]).await;

    forwarded(&setup, &mock, ("x-goog-api-key", SECRET), 5, 4).await;
}

#[tokio::test]
async fn boto3_sends_a_bearer_token_over_tls() {
    let (mock, remit) = (Mock::start(providers::bedrock).await, Remit::start().await);
    remit.upstream("up", "bedrock", &mock.url).await;
    let pki = Pki::generate();
    let [ca, certificate, key] =
        [&pki.ca, &pki.certificate, &pki.key].map(|path| path.to_str().unwrap());
    let mut sidecar = remit.spawn_sidecar(&["--tls-cert", certificate, "--tls-key", key], &[]);
    sidecar.url = format!("https://{}", sidecar.address);
    let ready = pki.client().build().unwrap().get(format!("{}/-/ready", sidecar.url));
    let is_ready =
        async || ready.try_clone().unwrap().send().await.is_ok_and(|r| r.status() == 200);
    until("the sidecar is ready", is_ready).await;
    let setup = Setup::on(remit, sidecar, manifest()).await;

    script(&setup, "bedrock_client", &["bearer", ca]).await;

    forwarded(&setup, &mock, ("authorization", &format!("Bearer {SECRET}")), 3, 3).await;
}

#[tokio::test]
async fn boto3s_calls_are_signed_afresh_as_botocore_would_sign_them() {
    let (mock, remit) = (Mock::start(providers::bedrock).await, Remit::start().await);
    let credential = json!({"secret": "AWS", "aws_region": "eu-west-1"});
    let upstream = json!({"protocol": "bedrock", "url": mock.url, "credential": credential, "min_tier": "low"});
    remit.admin.put("/v1/upstreams/up", upstream).await.ok();
    let sidecar =
        remit.sidecar_with(&[], &[("REMIT_SECRET_AWS", "KEYID:sample-secret:session")]).await;
    let setup = Setup::on(remit, sidecar, manifest()).await;

    script(&setup, "bedrock_client", &["signed"]).await;

    forwarded(&setup, &mock, ("authorization", "Credential=KEYID/"), 3, 3).await;
    let requests = mock.received().into_iter().map(|got| {
        let headers = got.headers.keys().map(|name| (name.as_str(), got.header(name.as_str())));
        let (url, body) = (format!("{}{}", mock.url, got.uri), str::from_utf8(&got.body).unwrap());
        json!({"url": url, "headers": Value::from_iter(headers), "body": body})
    });
    script(&setup, "verify_signatures", &[&Value::from_iter(requests).to_string()]).await;
}

#[tokio::test]
async fn the_ollama_client_chats_and_lists() {
    let mock = Mock::start(providers::ollama).await;
    let setup = Setup::with("ollama", &mock.url, manifest()).await;

    script(&setup, "ollama_client", &[]).await;

    forwarded(&setup, &mock, ("authorization", SECRET), 3, 2).await;
}

#[tokio::test]
async fn an_agent_framework_runs_its_loop_under_the_manifest_that_describes_it() {
    let mock = Mock::model().await;
    let described =
        run(&mut python(&["e2e/models/scripts/agent_loop.py", "describe"])).await.json();
    let setup = Setup::with("openai", &mock.url, described).await;

    script(&setup, "agent_loop", &["run"]).await;

    forwarded(&setup, &mock, ("authorization", SECRET), 4, 4).await;
}

#[tokio::test]
async fn every_client_raises_when_a_suspension_cuts_its_stream() {
    let (mock, remit) = (Mock::model().await, Remit::start().await);
    let stream = |first: Value| providers::events(&first, &first);
    let chat = stream(json!({"choices": []}));
    let responses = stream(json!({"type": "response.output_text.delta", "delta": "hi"}));
    let interactions = stream(json!({"event_type": "step.stop", "index": 0}));
    let sidecar = remit.sidecar().await;

    for (protocol, streams) in [
        ("openai", vec![chat, responses]),
        ("anthropic", vec![stream(json!({"type": "content_block_stop", "index": 0}))]),
        ("gemini", vec![providers::gemini_stream(), interactions]),
        ("bedrock", vec![providers::bedrock_stream()]),
        ("ollama", vec![providers::ollama_stream()]),
    ] {
        remit.upstream(protocol, protocol, &mock.url).await;
        let app = remit.application(protocol, manifest()).await;
        let open = |stream: providers::Stream| {
            let (feed, reply) = Feed::new(stream.media);
            feed.send(stream.first);
            mock.reply_next(reply);
            feed
        };
        let feeds: Vec<_> = streams.into_iter().map(open).collect();
        let status = format!("{}{}/status", remit.url, app.path);

        let mut script = python(&["e2e/models/scripts/cut_streams.py", protocol, &status]);
        script.env("URL", format!("{}/{protocol}", sidecar.url)).env("KEY", &app.key);
        run(script.env("OPERATOR", &remit.operator.token)).await.ok();

        for feed in feeds {
            feed.closed().await;
        }
    }
}
