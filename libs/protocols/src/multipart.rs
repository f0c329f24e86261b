//! `multipart/form-data`, accepted only in the form on which every parser agrees.

use http::header::CONTENT_TYPE;
use memchr::memmem;
use remit_policy::refusal::Refusal;

use crate::{Request, head::screen_charset, request::invalid};

pub const MEDIA_TYPE: &str = "multipart/form-data";
const MAX_PARTS: usize = 1000;

pub struct Part<'a> {
    pub name: &'a str,
    pub is_file: bool,
    pub content: &'a [u8],
}

fn malformed(fault: &str) -> Refusal {
    invalid(format!("The multipart body cannot be read: {fault}."))
}

pub fn parts<'a>(request: &Request<'a>) -> Result<Vec<Part<'a>>, Refusal> {
    let delimiter = ["--", boundary(request)?].concat();
    let body = request.body;
    // Lenient parsers split wherever the boundary appears, so each appearance must be a true one.
    let mut marks = memmem::find_iter(body, &delimiter);
    if marks.next() != Some(0) {
        return Err(malformed("it does not start with its boundary"));
    }
    let (mut parts, mut start) = (Vec::new(), delimiter.len());
    for end in marks {
        let part = body[start..end].strip_prefix(b"\r\n").and_then(|p| p.strip_suffix(b"\r\n"));
        parts.push(read_part(part.ok_or_else(|| malformed("a boundary is not on its own line"))?)?);
        if parts.len() > MAX_PARTS {
            return Err(malformed("it has more than 1000 parts"));
        }
        start = end + delimiter.len();
    }
    match body[start..].trim_ascii_end() {
        b"--" => Ok(parts),
        _ => Err(malformed("it does not end with its closing boundary")),
    }
}

fn boundary<'a>(request: &Request<'a>) -> Result<&'a str, Refusal> {
    let header = request.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let header = header.unwrap_or_default();
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"'()+_-./:=?".contains(&byte);
    only_parameter(header, "boundary", &["charset"])
        .filter(|boundary| !boundary.is_empty() && boundary.bytes().all(legal))
        .ok_or_else(|| malformed("Content-Type must give exactly one plain `boundary`"))
}

fn read_part(part: &[u8]) -> Result<Part<'_>, Refusal> {
    let split =
        memmem::find(part, b"\r\n\r\n").ok_or_else(|| malformed("a part has no headers"))?;
    let headers = str::from_utf8(&part[..split]).map_err(|_| malformed("a header is not UTF-8"))?;
    let (mut disposition, mut content_type) = (None, None);
    for line in headers.split("\r\n") {
        let header = line.split_once(':').filter(|_| !line.contains(['\r', '\n', '\0']));
        let (name, value) = header.ok_or_else(|| malformed("a header is malformed"))?;
        let understood = match &*name.to_ascii_lowercase() {
            "content-disposition" => disposition.replace(value.trim()).is_none(),
            "content-type" => content_type.replace(value.to_ascii_lowercase()).is_none(),
            "content-transfer-encoding" => {
                matches!(&*value.trim().to_ascii_lowercase(), "binary" | "8bit" | "7bit")
            }
            other => other == "content-length",
        };
        if !understood {
            return Err(malformed("a part has an encoding, or an unknown or repeated header"));
        }
    }
    let disposition = disposition.filter(|value| value.starts_with("form-data;")).unwrap_or("");
    let name = only_parameter(disposition, "name", &["filename", "filename*"])
        .filter(|name| name.trim() == *name && !name.contains(['\\', '%', '=']))
        .ok_or_else(|| malformed("each part must be form-data with exactly one plain `name`"))?;
    let is_file = disposition.contains("filename");
    match content_type {
        Some(media) if media.contains("multipart/") => return Err(malformed("it is nested")),
        Some(media) if !is_file => screen_charset(&media)?,
        _ => {}
    }
    Ok(Part { name, is_file, content: &part[split + 4..] })
}

/// The value of the parameter `wanted`, if it is given once and the rest are among `others`.
fn only_parameter<'a>(header: &'a str, wanted: &str, others: &[&str]) -> Option<&'a str> {
    let (mut rest, mut found) = (header.split_once(';')?.1.trim_start(), None);
    while !rest.is_empty() {
        let (name, after) = rest.split_once('=')?;
        let (value, after) = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').filter(|(value, _)| !value.ends_with('\\'))?,
            None => Some(after.split_at(after.find(';').unwrap_or(after.len())))
                .filter(|(value, _)| !value.contains('"'))?,
        };
        let known = if name.eq_ignore_ascii_case(wanted) {
            found.replace(value).is_none()
        } else {
            others.iter().any(|other| name.eq_ignore_ascii_case(other))
        };
        // Some parsers search the whole header, quotes or not.
        if !known || value.to_ascii_lowercase().contains(&format!("{wanted}=")) {
            return None;
        }
        rest = if after.is_empty() { after } else { after.strip_prefix(';')?.trim_start() };
    }
    found
}
