//! An upstream's HTTP/1.1 reply reads alike however it is cut.
#![no_main]

use http::{HeaderMap, Method};
use remit_protocols::http1::{Error, Replies};

fn read<'a>(reads: impl Iterator<Item = &'a [u8]>) -> Result<(HeaderMap, Vec<u8>, bool), Error> {
    let (mut replies, mut headers) = (Replies::default(), HeaderMap::new());
    let (mut status, mut body) = (None, Vec::new());
    for bytes in reads {
        replies.feed(bytes);
        if status.is_none() {
            status = replies.head(&Method::POST, &mut headers)?;
        }
        while let Some(data) = status.map(|_| replies.data()).transpose()?.flatten() {
            body.extend(data);
        }
    }
    Ok((headers, body, status.is_some() && replies.may_continue()))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&size, reply)) = bytes.split_first() else { return };
    assert_eq!(read(reply.chunks(1 + usize::from(size))).ok(), read([reply].into_iter()).ok());
});
