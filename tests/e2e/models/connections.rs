//! What becomes of a connection to an upstream.

use futures_util::future::join_all;
use remit_tests::{
    chat,
    mock::{RawMock, read_message},
    within,
};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{CHAT, Setup};

const EMPTY: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}";

#[tokio::test]
async fn a_connection_is_used_again_unless_the_upstream_said_more_than_its_reply() {
    let mock = RawMock::start().await;
    let setup = Setup::start("openai", &mock.url).await;
    let call = async || setup.agent.post(CHAT, chat("m1")).await.ok();
    let answer_on_a_new_connection = async || {
        let (mut socket, _) = mock.accept().await;
        socket.write_all(EMPTY).await.unwrap();
        socket
    };
    let (_, mut socket) = tokio::join!(call(), answer_on_a_new_connection());

    let answer_twice = async {
        read_message(&mut socket).await;
        let stray = b"HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\n{\"a\":1}";
        socket.write_all(&[EMPTY, stray].concat()).await.unwrap();
    };
    tokio::join!(call(), answer_twice);

    assert_eq!(tokio::join!(call(), answer_on_a_new_connection()).0, json!({}));
}

#[tokio::test]
async fn a_call_gets_none_of_many_idle_connections_that_the_upstream_has_closed() {
    let mock = RawMock::start().await;
    let setup = Setup::start("openai", &mock.url).await;
    let exchange = async |calls| {
        let upstream = async {
            let mut open = join_all((0..calls).map(|_| mock.accept())).await;
            for (socket, _) in &mut open {
                socket.write_all(EMPTY).await.unwrap();
            }
            open
        };
        let call = async |_| setup.agent.post(CHAT, chat("m1")).await.ok();
        tokio::join!(join_all((0..calls).map(call)), upstream).1
    };
    drop(exchange(300).await);
    setup.calls(1).await;
    exchange(1).await;
}

#[tokio::test]
async fn a_reply_may_begin_before_a_large_request_has_been_read() {
    let mock = RawMock::start().await;
    let setup = Setup::start("openai", &mock.url).await;
    let large = json!({"model": "m1", "input": "x".repeat(24 << 20)});
    let begin = async |reply: &str| {
        let (mut socket, _) = within("a connection", mock.listener.accept()).await.unwrap();
        socket.read_u8().await.unwrap();
        socket.write_all(reply.as_bytes()).await.unwrap();
        socket
    };

    let refuse = begin("HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\nno");
    let (reply, _unread) = tokio::join!(setup.agent.post(CHAT, large.clone()), refuse);
    assert_eq!((reply.status, reply.text().as_str()), (413, "no"));

    let read_on = async {
        let mut socket = begin("HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{").await;
        assert!(read_message(&mut socket).await.ends_with(large.to_string().as_bytes()));
        socket.write_all(b"}").await.unwrap();
    };
    assert_eq!(tokio::join!(setup.agent.post(CHAT, large.clone()), read_on).0.ok(), json!({}));
}

#[tokio::test]
async fn a_stream_that_ends_in_the_providers_error_is_recorded_as_errored() {
    let mock = RawMock::start().await;
    let setup = Setup::start("openai", &mock.url).await;
    let event = "data: {\"error\":{\"message\":\"overloaded\"}}\n\n";
    let fail = async {
        let reply = format!("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n{event}");
        mock.accept().await.0.write_all(reply.as_bytes()).await.unwrap();
    };
    assert_eq!(tokio::join!(setup.agent.post(CHAT, chat("m1")), fail).0.text(), event);
    assert_eq!(setup.calls(1).await[0]["end"], "errored");
}
