//! The start of every request: who is calling, which upstream, and which protocol takes it from here.

use std::{mem::take, sync::Arc};

use bytes::Bytes;
use http::{Request, Response, header};
use hyper::body::{Body, Incoming};
use jiff::Timestamp;
use remit_policy::{
    digest::Digest,
    ledger::Decision,
    refusal::{Code, Refusal},
    snapshot::Key,
    upstream::Protocol,
};
use remit_protocols::{head, refuse};

use crate::{
    Sidecar, a2a,
    caller::{self, Caller},
    hosts, intake, mcp, metrics, models,
    open::HangUp,
    relay::{Reply, whole},
    traces::Origin,
};

/// The request has no body yet. It is lent, not moved, since each step that owned it would hold a copy.
pub async fn handle(
    sidecar: &'static Sidecar,
    hang_up: HangUp,
    request: &mut Request<Bytes>,
    mut body: Incoming,
) -> Reply {
    let uri = request.uri().clone();
    let target = uri.path().strip_prefix('/').unwrap_or_default();
    let (name, path) = target.split_at(target.find('/').unwrap_or(target.len()));
    if name == "-" {
        return own_route(sidecar, path);
    }
    let waits_to_send = request.headers().contains_key(header::EXPECT);
    let now = sidecar.clock.now();
    let refusal = match identify(sidecar, request, name, hang_up, now) {
        Ok(caller) => match serve(&caller, path, request, &mut body, now).await {
            Ok(reply) => return reply,
            Err(refusal) => {
                caller.refused(&refusal);
                refuse(Some(caller.upstream.config.protocol), path, &refusal)
            }
        },
        Err((key, refusal)) => {
            // A stranger's path is not worth keeping, and could hold anything.
            let protocol = sidecar.snapshot.read().protocol_of(name);
            let upstream = if protocol.is_some() || key.is_some() { name } else { "" };
            let decision = Decision::about(key.as_deref(), upstream, now);
            metrics::refused("", refusal.code);
            sidecar.spool.refused(decision.refusing(&refusal));
            refuse(protocol, path, &refusal)
        }
    };
    if !body.is_end_stream() && !waits_to_send {
        tokio::spawn(intake::discard(body));
    }
    whole(refusal)
}

fn own_route(sidecar: &Sidecar, path: &str) -> Reply {
    let state =
        match path {
            "/ready" => sidecar.readiness(),
            "/live" => Ok(()),
            _ => Err(Code::UpstreamNotFound
                .because("The sidecar's own routes are /-/ready and /-/live.")),
        };
    whole(
        state.map_or_else(
            |refusal| refuse(None, path, &refusal),
            |()| Response::new(b"ok\n".into()),
        ),
    )
}

/// A refusal comes with the key, if that was good.
fn identify(
    sidecar: &'static Sidecar,
    request: &Request<Bytes>,
    name: &str,
    hang_up: HangUp,
    now: Timestamp,
) -> Result<Caller, (Option<Arc<Key>>, Refusal)> {
    let snapshot = sidecar.snapshot.read();
    let key = hosts::check(&sidecar.args, request)
        .and_then(|()| sidecar.fixed_key.map_or_else(|| presented_key(request), Ok))
        .and_then(|hash| sidecar.key(&snapshot, &hash, now))
        .map_err(|refusal| (None, refusal))?;
    let environment = &key.agent.environment;
    let upstream = snapshot.upstream(environment, name).ok_or_else(|| {
        Code::UpstreamNotFound.because(format!(
            "There is no upstream {name:?} in {environment}. The base URL is the sidecar's address, then /<upstream>."
        ))
    });
    upstream
        .and_then(|upstream| {
            Ok(Caller::new(
                sidecar,
                key.clone(),
                upstream.clone(),
                caller::run(request.headers())?,
                Origin::of(request),
                hang_up,
            ))
        })
        .map_err(|refusal| (Some(key.clone()), refusal))
}

fn presented_key(request: &Request<Bytes>) -> Result<Digest, Refusal> {
    let key = head::key(request.headers(), request.uri().query())?.ok_or_else(|| {
        Code::InvalidKey.because("The request has no key. Give the SDK a Remit key as its API key.")
    })?;
    Ok(Digest::of(key.as_bytes()))
}

async fn serve(
    caller: &Caller,
    path: &str,
    request: &mut Request<Bytes>,
    body: &mut Incoming,
    now: Timestamp,
) -> Result<Reply, Refusal> {
    let protocol = caller.upstream.config.protocol;
    // A JSON-RPC refusal must carry the request's id, so those bodies are read regardless.
    if !protocol.has_catalog() {
        caller.standing(now)?;
    }
    head::screen(&wire(request, path))?;
    drop_key_from_query(caller, request)?;
    *request.body_mut() = intake::read(body).await?;
    match protocol {
        Protocol::Mcp => Box::pin(mcp::serve(caller, path, take(request))).await,
        Protocol::A2a => Box::pin(a2a::serve(caller, path, take(request))).await,
        _ => models::serve(caller, path, request).await,
    }
}

/// Done before the request is read, so that the key is never taken for an argument and recorded.
fn drop_key_from_query(caller: &Caller, request: &mut Request<Bytes>) -> Result<(), Refusal> {
    let uri = request.uri();
    let Some(query) = uri.query() else { return Ok(()) };
    let key = match &caller.sidecar.args.key {
        Some(fixed) => fixed.into(),
        None => head::key(request.headers(), Some(query))?.unwrap_or_default(),
    };
    let rest = head::strip_query(caller.upstream.config.protocol, Some(query), &key);
    if rest.as_deref() != Some(query) {
        let mut parts = uri.clone().into_parts();
        let target =
            rest.map_or_else(|| uri.path().into(), |rest| format!("{}?{rest}", uri.path()));
        parts.path_and_query = target.parse().ok();
        *request.uri_mut() = http::Uri::from_parts(parts).unwrap_or_default();
    }
    Ok(())
}

/// A request as the protocol readers take it. `path` is what follows `/<upstream>`.
pub fn wire<'a>(request: &'a Request<Bytes>, path: &'a str) -> remit_protocols::Request<'a> {
    remit_protocols::Request {
        method: request.method(),
        path,
        query: request.uri().query(),
        headers: request.headers(),
        body: request.body(),
    }
}
