//! How much of a request a provider will count as text.

use memchr::{memchr, memmem};

/// Images, sound and documents cost far fewer tokens than this.
const MEDIA_BYTES_PER_TOKEN: usize = 16;
/// Less media than this changes little, so a shorter body is not searched.
const LEAST_MEDIA_BYTES: usize = 4096;
/// What comes before inline media: a data URL, or the providers' fields for base64.
const MARKERS: [&[u8]; 3] = [b";base64,", b"\"data\":", b"\"bytes\":"];

/// The length of a model call's body, with its inline media counted for less.
pub fn weighted_length(body: &[u8]) -> usize {
    if body.len() < LEAST_MEDIA_BYTES {
        return body.len();
    }
    let is_multipart = body.starts_with(b"--");
    let media = if is_multipart {
        body.len()
    } else {
        MARKERS.iter().map(|marker| media_after(marker, body)).sum()
    };
    let media = media.min(body.len());
    body.len() - media + media / MEDIA_BYTES_PER_TOKEN
}

fn media_after(marker: &[u8], mut rest: &[u8]) -> usize {
    let (finder, mut total) = (memmem::Finder::new(marker), 0);
    while let Some(at) = finder.find(rest) {
        rest = rest[at + marker.len()..].trim_ascii_start();
        rest = rest.strip_prefix(b"\"").unwrap_or(rest);
        let value;
        (value, rest) = rest.split_at(memchr(b'"', rest).unwrap_or(rest.len()));
        // A plain-text document also travels as `data`.
        if value.len() >= LEAST_MEDIA_BYTES && memchr(b' ', value).is_none() && value.is_ascii() {
            total += value.len();
        }
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_inline_media_counts_for_less() {
        let (base64, prose) = ("QUJD".repeat(4000), "abc ".repeat(4000));
        for (body, saved) in [
            (format!(r#"{{"url":"data:image/png;base64,{base64}"}}"#), 15_000),
            (format!(r#"{{"source":{{"data": "{base64}"}}}}"#), 15_000),
            (format!(r#"{{"source":{{"data": "{prose}"}}}}"#), 0),
            (format!(r#"{{"content":"{base64}"}}"#), 0),
        ] {
            assert_eq!(weighted_length(body.as_bytes()), body.len() - saved);
        }
    }
}
