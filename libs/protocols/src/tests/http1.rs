use bytes::Bytes;
use http::{HeaderMap, Method, Request};
use proptest::{prelude::*, sample::Index};

use super::{cut, seeded};
use crate::http1::{Error, Replies, write_head};

/// The status and body of a reply that comes in these reads and is then closed, and whether the
/// connection could have been used again.
fn read(method: &Method, reads: &[&[u8]]) -> Result<(u16, String, bool), Error> {
    let (mut replies, mut status, mut body) = (Replies::default(), None, Vec::new());
    for bytes in reads {
        replies.feed(bytes);
        if status.is_none() {
            status = replies.head(method, &mut HeaderMap::new())?;
        }
        while let Some(data) = status.map(|_| replies.data()).transpose()?.flatten() {
            body.extend(data);
        }
    }
    if status.is_none() || replies.remaining() != Some(0) {
        replies.close()?;
    }
    Ok((status.unwrap().as_u16(), String::from_utf8(body).unwrap(), replies.may_continue()))
}

fn reply(text: &str) -> Result<(u16, String, bool), Error> {
    read(&Method::POST, &[text.replace('|', "\r\n").as_bytes()])
}

const CHUNKED: &str = "HTTP/1.1 200 OK|Transfer-Encoding: Chunked||";

#[test]
fn each_framing_gives_the_body_and_says_whether_the_connection_lives() {
    let trailed = format!("{CHUNKED}1;x=y|a|01|b|0|x-sum: 1||");
    for (text, status, body, lives) in [
        ("HTTP/1.1 200 OK|content-length: 2||ab", 200, "ab", true),
        ("HTTP/1.1 200 OK|content-length: 2|content-length: 2||ab", 200, "ab", true),
        ("HTTP/1.1 200 OK|content-length: 2||abc", 200, "ab", false),
        ("HTTP/1.1 200 OK|content-length: 2|connection: x, Close||ab", 200, "ab", false),
        ("HTTP/1.0 200 OK|content-length: 2||ab", 200, "ab", false),
        ("HTTP/1.1 200 OK||ab", 200, "ab", false),
        ("HTTP/1.1 202|content-length: 0||", 202, "", true),
        ("HTTP/1.1 204 No Content||", 204, "", true),
        ("HTTP/1.1 304 Not Modified|content-length: 9||", 304, "", true),
        (
            "HTTP/1.1 100 Continue||HTTP/1.1 103|a: b||HTTP/1.1 201|content-length: 1||a",
            201,
            "a",
            true,
        ),
        ("HTTP/1.1 200|content-length: 9|transfer-encoding: chunked||1|a|0||", 200, "a", false),
        (&trailed, 200, "ab", true),
    ] {
        assert_eq!(reply(text), Ok((status, body.into(), lives)), "{text}");
    }
    let sized = b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n";
    assert_eq!(read(&Method::HEAD, &[sized]), Ok((200, String::new(), true)));
}

#[test]
fn a_reply_that_is_cut_short_or_has_two_readings_is_an_error() {
    let endless = format!("HTTP/1.1 200 OK|a: {}", "b".repeat(70_000));
    for (text, cause) in [
        ("", "closed"),
        ("HTTP/1.1 200 OK|content-length: 3||ab", "closed"),
        (&format!("{CHUNKED}1|a|"), "closed"),
        (&format!("{CHUNKED}1|a|0|"), "closed"),
        (&format!("{CHUNKED}1|a|||"), "malformed chunk"),
        (&format!("{CHUNKED}1|ab|0||"), "malformed chunk"),
        (&format!("{CHUNKED}10000000000000000|"), "malformed chunk"),
        ("HTTP/1.1 200 OK|content-length: 1|content-length: 2||ab", "two lengths"),
        ("HTTP/1.1 200 OK|content-length: +1||a", "not a number"),
        ("HTTP/1.1 200 OK|transfer-encoding: gzip, chunked||0||", "transfer coding"),
        ("HTTP/1.1 101 Switching Protocols||", "upgrade"),
        ("HTTP/1.1 099 Low||", "not HTTP"),
        ("SSH-2.0||", "not HTTP"),
        (&endless, "64 KiB"),
    ] {
        let error = reply(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text:.80}: {error}");
    }
}

#[test]
fn a_request_states_the_length_of_the_body_that_it_has() {
    let head = |request: http::request::Builder, body: &'static str| {
        let mut out = Vec::new();
        write_head(&mut out, &request.body(Bytes::from(body)).unwrap(), "", b"host: h\r\n");
        String::from_utf8(out).unwrap().replace("\r\n", "|")
    };
    assert_eq!(head(Request::get("/a?b").header("c", "d"), ""), "GET /a?b HTTP/1.1|host: h|c: d||");
    let wrong = || Request::post("/").header("content-length", "7");
    assert_eq!(head(wrong(), "ab"), "POST / HTTP/1.1|host: h|content-length: 2||");
    assert_eq!(head(wrong(), ""), "POST / HTTP/1.1|host: h|content-length: 0||");
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn chunks_give_their_bytes_however_they_are_read(
        chunks in prop::collection::vec("(a|0|\r|\n){1,20}", 0..8),
        cuts in prop::collection::vec(any::<Index>(), 0..20),
    ) {
        let framed: String = chunks.iter().map(|data| format!("{:X}\r\n{data}\r\n", data.len())).collect();
        let text = format!("{}{framed}0\r\n\r\n", CHUNKED.replace('|', "\r\n"));
        prop_assert_eq!(read(&Method::GET, &cut(text.as_bytes(), &cuts)), Ok((200, chunks.concat(), true)));
    }

    #[test]
    fn any_reply_reads_alike_however_it_is_cut(
        head in "(content-length: [0-3]\\||transfer-encoding: chunked\\||connection: close\\||a:\\|){0,3}",
        body in "(0|1|2|a|;|\\||\r){0,12}",
        cuts in prop::collection::vec(any::<Index>(), 0..10),
    ) {
        let text = format!("HTTP/1.1 200 OK|{head}|{body}");
        let bytes = text.replace('|', "\r\n").into_bytes();
        prop_assert_eq!(read(&Method::POST, &cut(&bytes, &cuts)), reply(&text));
    }
}
