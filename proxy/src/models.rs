//! Calls to model APIs and plain HTTP tools.

use bytes::Bytes;
use http::{Request, Response};
use remit_policy::{
    call::{Call, Usage},
    ledger::End,
    refusal::Refusal,
};
use remit_protocols::{Meter, ModelList, Reply as Expected, filter_models};

use crate::{
    caller::{Caller, Prompt},
    front::wire,
    relay::{Reply, Tap, relay, whole},
    ticket::Ticket,
    upstream,
};

pub async fn serve(
    caller: &Caller,
    path: &str,
    request: &mut Request<Bytes>,
) -> Result<Reply, Refusal> {
    let body = request.body();
    let reading = remit_protocols::read(caller.upstream.config.protocol, wire(request, path))?;
    let (expected, request_bytes) = (reading.reply, body.len());
    let generates =
        matches!(expected, Expected::Metered(_)) || reading.max_output_tokens != Some(0);
    let prompt = (generates && caller.upstream.config.protocol.serves_models())
        .then_some(Prompt { body, max_output_tokens: reading.max_output_tokens });
    // A batch reports its usage long after this call, so it is charged all that it could use.
    let unreported = prompt.filter(|_| expected == Expected::Opaque).map(Prompt::worst_case);
    let mut ticket = caller.admit(&reading.call, None, prompt).await?;
    drop(reading);
    // If the client leaves now, the provider has still read the prompt.
    ticket.usage = prompt.map(|_| Usage::estimate(request_bytes));
    let response = ticket.send(path, request).await;
    ticket.usage = None;
    let response = response?;
    match expected {
        Expected::Metered(dialect) if response.status().is_success() => {
            let meter = Meter::new(dialect, response.headers(), request_bytes);
            Ok(relay(ticket, response, meter))
        }
        Expected::ModelList(list) if response.status().is_success() => {
            Box::pin(list_allowed(caller, ticket, list, response)).await
        }
        _ => {
            ticket.usage = unreported.filter(|_| response.status().is_success());
            Ok(relay(ticket, response, ()))
        }
    }
}

async fn list_allowed(
    caller: &Caller,
    mut ticket: Ticket,
    list: ModelList,
    response: Response<upstream::Body>,
) -> Result<Reply, Refusal> {
    let (head, body) = response.into_parts();
    let body = ticket.collect(body).await?;
    let allowed = |call: &Call| caller.allows(call, None).is_ok();
    let body = filter_models(list, &body, allowed).map_err(|refusal| ticket.stopped(refusal))?;
    ticket.complete();
    Ok(whole(Response::from_parts(head, body)))
}

impl Tap for Meter {
    fn chunk(&mut self, chunk: Bytes) -> Result<Bytes, Refusal> {
        self.feed(&chunk);
        Ok(chunk)
    }

    fn last_chunk(&mut self, chunk: Bytes) -> Result<Bytes, Refusal> {
        self.feed_last(&chunk);
        Ok(chunk)
    }

    fn interruption(&mut self, refusal: &Refusal) -> Option<Bytes> {
        Meter::interruption(self, refusal).map(Bytes::from)
    }

    fn report(&mut self, ticket: &mut Ticket) {
        ticket.usage = Some(self.finish());
        if self.saw_error() {
            ticket.end(End::Errored);
        }
    }
}
