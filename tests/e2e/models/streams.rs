//! Replies pass as they come, and their usage is read however they are cut.

use remit_tests::{
    chat, eventually,
    mock::{Mock, RawMock},
    within,
};
use reqwest::Response;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::{CHAT, Setup, usage};

const DELTA: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"ñ語🙂\"}}]}\n\n";

/// Waits for exactly these bytes, so that the sidecar cannot have seen what comes after them.
async fn expect(reply: &mut Response, sent: &[u8]) {
    let mut got = Vec::new();
    while got.len() < sent.len() {
        got.extend(within("a chunk", reply.chunk()).await.unwrap().unwrap());
    }
    assert_eq!(got, sent);
}

#[tokio::test]
async fn heartbeats_and_single_bytes_pass_at_once_and_unchanged() {
    let mock = Mock::model().await;
    let setup = Setup::start("openai", &mock.url).await;
    let feed = mock.stream_next();
    let mut reply = setup.agent.open(CHAT, chat("m1")).await;

    let pieces = [&b": hb\n\n"[..]].into_iter().chain(DELTA.as_bytes().chunks(1));
    for piece in pieces.chain([&b"data: [DONE]\n\n"[..]]) {
        feed.send(piece);
        expect(&mut reply, piece).await;
    }
    drop(feed);

    assert_eq!(reply.chunk().await.unwrap(), None);
    let (input, output, estimated) = usage(&setup.calls(1).await[0]);
    assert!(input > 0 && output > 0 && estimated);
}

#[tokio::test]
async fn usage_is_charged_exactly_wherever_its_event_is_split() {
    const EVENT: &[u8] = b"event: response.completed\n\
        data: {\"response\":{\"usage\":{\"input_tokens\":11,\"output_tokens\":7}}}\n\n";
    let mock = Mock::model().await;
    let setup = Setup::start("openai", &mock.url).await;

    for cut in 1..EVENT.len() {
        let feed = mock.stream_next();
        let body = json!({"model": "m1", "input": "hello", "stream": true});
        let mut reply = setup.agent.open("/up/v1/responses", body).await;
        for piece in [&EVENT[..cut], &EVENT[cut..]] {
            feed.send(piece);
            expect(&mut reply, piece).await;
        }
        drop(feed);
        assert_eq!(reply.chunk().await.unwrap(), None);
    }

    let calls = EVENT.len() as u64 - 1;
    let summary = eventually("every call is in the ledger", async || {
        let summary = setup.remit.auditor.get("/v1/calls/summary?application=agent").await.ok();
        (summary["allowed"] == calls).then_some(summary)
    });
    assert_eq!(usage(&summary.await), (11 * calls, 7 * calls, false));
}

#[tokio::test]
async fn a_stream_that_breaks_off_never_ends_cleanly() {
    const HEAD: &str =
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
    let mock = RawMock::start().await;
    let setup = Setup::start("openai", &mock.url).await;

    for (sent, between_events) in [(&*DELTA.repeat(2), true), ("", true), (&DELTA[..20], false)] {
        let upstream = async {
            let (mut socket, _) = mock.accept().await;
            let chunk =
                if sent.is_empty() { "" } else { &format!("{:x}\r\n{sent}\r\n", sent.len()) };
            socket.write_all([HEAD, chunk].concat().as_bytes()).await.unwrap();
        };
        let (mut reply, ()) = tokio::join!(setup.agent.open(CHAT, chat("m1")), upstream);
        let mut got = Vec::new();
        let aborted = loop {
            match within("a chunk", reply.chunk()).await {
                Ok(Some(chunk)) => got.extend(chunk),
                end => break end.is_err(),
            }
        };

        let ending = str::from_utf8(&got).unwrap().strip_prefix(sent).unwrap();
        if between_events {
            assert!(ending.starts_with("data: {\"error\":") && ending.contains("upstream_failed"));
        } else {
            assert!(aborted && ending.is_empty(), "{ending}");
        }
    }

    for call in setup.calls(3).await {
        assert_eq!(call["end"], "upstream_failed", "{call}");
    }
}

#[tokio::test]
async fn a_client_that_leaves_before_the_usage_is_still_charged() {
    let mock = Mock::model().await;
    let setup = Setup::start("anthropic", &mock.url).await;
    let feed = mock.stream_next();
    let mut reply = setup.agent.open("/up/v1/messages", chat("m1")).await;
    let start = "data: {\"message\":{\"usage\":{\"input_tokens\":11,\"output_tokens\":1}}}\n\n";
    let sent = [start, &DELTA.repeat(9)].concat();
    feed.send(sent.clone());
    expect(&mut reply, sent.as_bytes()).await;

    drop(reply);
    feed.closed().await;

    assert_eq!(usage(&setup.calls(1).await[0]), (11, 10, true));
}

#[tokio::test]
async fn a_batch_is_charged_the_most_that_it_can_generate() {
    let mock = Mock::start(async |_| r#"{"id":"b1"}"#).await;
    let setup = Setup::start("anthropic", &mock.url).await;
    let item = json!({"params": {"model": "m1", "max_tokens": 4000}});

    setup.agent.post("/up/v1/messages/batches", json!({"requests": [item, item]})).await.ok();

    let (_, output, estimated) = usage(&setup.calls(1).await[0]);
    assert_eq!((output, estimated), (8000, true));
}

#[tokio::test]
async fn an_upstreams_error_is_charged_nothing() {
    let mock = Mock::start(async |_| (http::StatusCode::BAD_REQUEST, "too long")).await;
    let setup = Setup::start("openai", &mock.url).await;

    let reply = setup.agent.post(CHAT, chat("m1")).await;

    assert_eq!((reply.status, &*reply.text()), (400, "too long"));
    assert_eq!(usage(&setup.calls(1).await[0]), (0, 0, false));
}
