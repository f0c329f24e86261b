//! One request to the sidecar, and whose fault it is if it fails.

use std::time::Duration;

use anyhow::anyhow;
use remit_policy::refusal::Code;
use reqwest::{RequestBuilder, Response, StatusCode};

use crate::retry_after;

const MAX_REPLY_BYTES: usize = 1 << 20;

pub enum Fault {
    /// Asking again would not help.
    Final(String),
    /// The upstream may do better in a moment.
    Passing(String),
    RateLimited(Option<Duration>),
    /// It says nothing of the release, so it must not become the case's result.
    Sidecar(String),
}

pub async fn send(request: RequestBuilder) -> Result<Vec<u8>, Fault> {
    let timed_out = || Fault::Final("It did not answer within the worker's --call-timeout.".into());
    let mut response = request.send().await.map_err(|error| {
        if error.is_timeout() && !error.is_connect() {
            return timed_out();
        }
        Fault::Sidecar(format!("cannot be reached ({})", anyhow!(error).root_cause()))
    })?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| match error.is_timeout() {
        true => timed_out(),
        false => Fault::Passing("Its reply was cut short.".into()),
    })? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(Fault::Final(format!("Its reply is over {} MiB.", MAX_REPLY_BYTES >> 20)));
        }
    }
    if response.status().is_success() { Ok(body) } else { Err(fault(&response, &body)) }
}

fn fault(response: &Response, body: &[u8]) -> Fault {
    let header = |name| response.headers().get(name)?.to_str().ok();
    let status = response.status();
    let said: String = String::from_utf8_lossy(body).chars().take(500).collect();
    match header("x-remit-reason").and_then(|code| code.parse().ok()) {
        Some(Code::InvalidKey) => Fault::Sidecar(
            "does not know the gate's key; its token must cover this project, environment and application".into(),
        ),
        Some(code @ (Code::PolicyUnavailable | Code::LedgerUnavailable | Code::Overloaded)) => {
            Fault::Sidecar(format!("answered {code}"))
        }
        Some(Code::UpstreamFailed) => Fault::Passing(format!("{status} {said}")),
        Some(code) => Fault::Final(format!("The sidecar refused the call ({code}): {said}")),
        None => match status {
            StatusCode::TOO_MANY_REQUESTS => {
                let exact = header("retry-after-ms").and_then(|ms| ms.parse().ok());
                let wait = exact.map(Duration::from_millis);
                Fault::RateLimited(wait.or_else(|| retry_after::parse(header("retry-after")?)))
            }
            // Providers quote part of a credential that they reject.
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Fault::Final(status.to_string()),
            _ if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT => {
                Fault::Passing(format!("{status} {said}"))
            }
            _ => Fault::Final(format!("{status} {said}")),
        },
    }
}
