//! Bad requests and bad settings.

use bytes::Bytes;
use remit_tests::{
    CHAT, Scene, chat,
    mock::{RawMock, raw_call, read_message},
    remit, run,
};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::any_model;

const LIMIT: usize = 128 << 20;

fn chat_of(size: usize) -> Bytes {
    let mut body = br#"{"model":"m","messages":[{"role":"user","content":""#.to_vec();
    body.resize(size - 4, b'a');
    [&body[..], br#""}]}"#].concat().into()
}

fn head(key: &str, more: &str) -> String {
    format!(
        "POST {CHAT} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {key}\r\ncontent-type: application/json\r\n{more}\r\n\r\n"
    )
}

#[tokio::test]
async fn json_without_one_reading_is_refused() {
    let scene = Scene::start().await;
    let deep = format!(r#"{{"model":"gpt-4o","x":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    for body in [
        "",
        "{",
        r#"{"model":"gpt-4o","model":"m2"}"#,
        r#"{"model":"gpt-4o","Model":"m2"}"#,
        r#"{"model":"gpt-4o"} {}"#,
        &deep,
    ] {
        scene.agent.post_bytes(CHAT, body.to_owned()).await.refused(400, "invalid_request");
    }
    assert_eq!(scene.model.count(), 0);
}

#[tokio::test]
async fn a_body_passes_whole_up_to_the_limit_and_not_past_it() {
    let scene = Scene::with(any_model()).await;
    for size in [3 << 20, LIMIT, LIMIT + 1] {
        let body = chat_of(size);
        let pieces: Vec<_> = body
            .chunks(1 << 20)
            .map(|piece| Ok::<_, std::io::Error>(body.slice_ref(piece)))
            .collect();
        for sent in
            [body.clone().into(), reqwest::Body::wrap_stream(futures_util::stream::iter(pieces))]
        {
            let before = scene.model.count();
            scene.model.reply_next("{}");
            let reply = scene.agent.post_bytes(CHAT, sent).await;
            if size <= LIMIT {
                reply.ok();
                assert!(scene.model.last().body == body);
            } else {
                assert!(reply.text().contains("128 MiB"));
                reply.refused(413, "request_too_large");
                assert_eq!(scene.model.count(), before);
            }
        }
    }
}

#[tokio::test]
async fn large_bodies_share_one_budget_and_small_ones_go_on() {
    let scene = Scene::with(any_model()).await;
    let large = head(&scene.app.key, &format!("expect: 100-continue\r\ncontent-length: {LIMIT}"));
    let mut holding = Vec::new();
    for _ in 0..2 {
        let mut socket = TcpStream::connect(scene.sidecar.address).await.unwrap();
        socket.write_all(large.as_bytes()).await.unwrap();
        assert!(read_message(&mut socket).await.starts_with(b"HTTP/1.1 100"));
        holding.push(socket);
    }
    // Promising a body takes nothing.
    scene.agent.post_bytes(CHAT, chat_of(1 << 20)).await.ok();
    for socket in &mut holding {
        // More than the sockets buffer, and enough to keep within the slowest rate.
        socket.write_all(&vec![b' '; 48 << 20]).await.unwrap();
    }
    let third = raw_call(
        scene.sidecar.address,
        head(&scene.app.key, "content-length: 100000") + &" ".repeat(100_000),
    )
    .await;
    assert!(third.starts_with("HTTP/1.1 503") && third.contains("overloaded"), "{third}");
    scene.agent.chat("m").await.ok();
    drop(holding);
    scene.agent.post_bytes(CHAT, chat_of(1 << 20)).await.ok();
}

#[tokio::test]
async fn expect_is_answered_here_and_an_interim_reply_is_passed_over() {
    let (remit, mock) = (remit_tests::Remit::start().await, RawMock::start().await);
    remit.upstream("openai", "openai", &mock.url).await;
    let (sidecar, app) = (remit.sidecar().await, remit.application("billing", any_model()).await);
    let body = chat("m").to_string();
    let mut client = TcpStream::connect(sidecar.address).await.unwrap();
    let head = head(&app.key, &format!("expect: 100-continue\r\ncontent-length: {}", body.len()));
    client.write_all(head.as_bytes()).await.unwrap();
    assert!(read_message(&mut client).await.starts_with(b"HTTP/1.1 100"));
    client.write_all(body.as_bytes()).await.unwrap();

    let (mut upstream, request) = mock.accept().await;
    let request = String::from_utf8(request).unwrap();
    assert!(
        request.ends_with(&format!("\r\n\r\n{body}")) && !request.contains("expect"),
        "{request}"
    );
    upstream
        .write_all(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")
        .await
        .unwrap();
    let reply = String::from_utf8(read_message(&mut client).await).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with("{}"), "{reply}");
}

#[tokio::test]
async fn an_unreachable_upstream_is_a_502_that_names_it() {
    let scene = Scene::with(any_model()).await;
    scene.agent.chat("m").await.ok();
    scene.model.stop().await;
    let reply = scene.agent.chat("m").await;
    assert!(reply.text().contains("The upstream openai failed"), "{reply:?}");
    reply.refused(502, "upstream_failed");
    assert_eq!(scene.remit.calls(&scene.app, 2).await[0]["end"], "upstream_failed");
}

#[tokio::test]
async fn bad_settings_stop_the_start_with_their_cause() {
    let scene = Scene::with(any_model()).await;
    let (taken, in_use) =
        (scene.sidecar.address.to_string(), scene.sidecar.state.path().to_str().unwrap());
    for (flags, cause) in [
        (&["--listen", &taken][..], "Address already in use"),
        (&["--listen", "8080"], "cannot listen on 8080"),
        (&["--state-dir", in_use], "another sidecar is using it"),
        (&["--admin-url", "http://admin.invalid"], "must be https"),
        (&["--tls-cert", "no.pem", "--tls-key", "no.key"], "cannot read certificates from no.pem"),
        (&["--ca-file", "no.pem"], "cannot read certificates from no.pem"),
        (&["--token-file", "no.token"], "cannot read --token-file"),
    ] {
        let mut command = remit(&["proxy"]);
        command.env("REMIT_ADMIN_URL", &scene.remit.url).env("REMIT_TOKEN", "token").args(flags);
        command
            .env("REMIT_LISTEN", "127.0.0.1:0")
            .env("REMIT_STATE_DIR", scene.remit.dir.path().join("state"));
        let error = run(&mut command).await.failed();
        assert!(error.contains(cause) && !error.contains("panicked"), "{error}");
    }
}
