mod chat;
mod head;
mod http1;
mod json;
mod meter;
mod models;
mod multipart;
mod refusal;
mod sse;
mod tool;

use http::{HeaderMap, HeaderName};
use proptest::{
    sample::Index,
    test_runner::{Config, RngSeed},
};
use remit_policy::{call::Call, instructions::Instruction, refusal::Refusal, upstream::Protocol};

use crate::Request;

const JSON: &[(&str, &str)] = &[("content-type", "application/json")];

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

fn cut<'a>(bytes: &'a [u8], cuts: &[Index]) -> Vec<&'a [u8]> {
    let mut offsets: Vec<_> = cuts.iter().map(|cut| cut.index(bytes.len() + 1)).collect();
    offsets.extend([0, bytes.len()]);
    offsets.sort_unstable();
    offsets.windows(2).map(|pair| &bytes[pair[0]..pair[1]]).collect()
}

fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
    let parse = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
    pairs.iter().map(parse).collect::<Vec<(HeaderName, _)>>().into_iter().collect()
}

/// Screens and reads `METHOD /path?query`, as the sidecar does.
fn reading<T>(
    protocol: Protocol,
    line: &str,
    pairs: &[(&str, &str)],
    body: &str,
    view: impl FnOnce(crate::Reading) -> T,
) -> Result<T, Refusal> {
    let (method, target) = line.split_once(' ').unwrap();
    let (path, query) = target.split_once('?').map_or((target, None), |(p, q)| (p, Some(q)));
    let (method, headers) = (&method.parse().unwrap(), &headers(pairs));
    let request = Request { method, path, query, headers, body: body.as_bytes() };
    crate::head::screen(&request)?;
    crate::read(protocol, request).map(view)
}

/// What a request names, on one line, or the code that refuses it.
fn named(protocol: Protocol, line: &str, pairs: &[(&str, &str)], body: &str) -> String {
    reading(protocol, line, pairs, body, |reading| summary(&reading.call))
        .unwrap_or_else(|refusal| refusal.code.to_string())
}

fn summary(call: &Call) -> String {
    let uses =
        call.uses.iter().map(|used| format!("{} {}", used.kind(), used.name().unwrap_or("")));
    let instructions = call.instructions.iter().map(|instruction| match instruction {
        Instruction::Text(parts) => format!("says {}", parts.join("+")),
        Instruction::Hidden(field) => format!("hides {field}"),
    });
    let functions = call.functions.iter().map(|function| format!("offers {function}"));
    let all: Vec<_> = uses.chain(instructions).chain(functions).collect();
    all.join("; ").trim().replace('"', "'")
}
