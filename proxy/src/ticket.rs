//! An allowed call, from its recorded decision to its recorded outcome.

use std::{
    pin::pin,
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, StatusCode};
use hyper::body::Body;
use jiff::Timestamp;
use remit_policy::{
    call::Usage,
    ledger::{End, Outcome},
    refusal::{Code, Refusal},
};

use crate::{
    Sidecar,
    budgets::Reservation,
    intake, metrics,
    open::Entered,
    relay::BoxError,
    traces,
    upstream::{self, Route},
};

/// Dropping it records the outcome. Unless told otherwise, that is that the client left.
pub struct Ticket {
    sidecar: &'static Sidecar,
    number: u64,
    started: i64,
    open: Entered,
    route: Option<Route>,
    reservation: Reservation,
    pub status: Option<StatusCode>,
    end: Option<End>,
    pub usage: Option<Usage>,
}

impl Ticket {
    pub fn new(
        sidecar: &'static Sidecar,
        number: u64,
        now: Timestamp,
        open: Entered,
        route: Option<Route>,
        reservation: Reservation,
    ) -> Self {
        let started = now.as_microsecond();
        Self {
            sidecar,
            number,
            started,
            open,
            route,
            reservation,
            status: None,
            end: None,
            usage: None,
        }
    }

    pub(crate) async fn committed(mut self) -> Result<Self, Refusal> {
        match self.sidecar.spool.commit(self.number).await {
            Ok(()) => Ok(self),
            Err(refusal) => Err(self.stopped(refusal)),
        }
    }

    /// Sends the call to the upstream's URL plus `path`, and waits for the head of the reply.
    pub async fn send(
        &mut self,
        path: &str,
        request: &mut Request<Bytes>,
    ) -> Result<Response<upstream::Body>, Refusal> {
        let Some(route) = self.route.take() else {
            return Err(self.failed(&anyhow::anyhow!("it is not an HTTP server")));
        };
        let response = self.wait(route.send(path, request)).await?;
        self.status = Some(response.status());
        Ok(response)
    }

    /// Waits for the upstream, unless the call is cut or the upstream's time runs out first.
    pub async fn wait<T>(
        &mut self,
        answer: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let patience = i64::from(self.sidecar.args.upstream_timeout) * 1_000_000;
        self.open.call.answer_by.store(self.sidecar.clock.micros() + patience, Relaxed);
        let answer = self.open.call.unless_cut(pin!(answer)).await;
        self.open.call.answer_by.store(i64::MAX, Relaxed);
        answer.map_err(|refusal| self.stopped(refusal))
    }

    /// Reads a whole reply, for one that has to be filtered.
    pub async fn collect(
        &mut self,
        body: impl Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    ) -> Result<Bytes, Refusal> {
        let collected = self.wait(intake::read_reply(body).map(Ok)).await?;
        collected.map_err(|error| self.failed(&error))
    }

    pub fn poll_cut(&self, cx: &Context) -> Poll<&Refusal> {
        self.open.call.poll_cut(cx)
    }

    /// Notes how the call ended. The first word stands.
    pub fn end(&mut self, end: End) {
        self.end.get_or_insert(end);
    }

    /// Notes that the reply was passed on whole.
    pub fn complete(&mut self) {
        let errored = self.status.is_some_and(|status| status.as_u16() >= 400);
        self.end(if errored { End::Errored } else { End::Completed });
    }

    /// Notes that the call ends with this refusal, and hands it back.
    pub fn stopped(&mut self, refusal: Refusal) -> Refusal {
        self.end(if refusal.code == Code::UpstreamFailed { End::UpstreamFailed } else { End::Cut });
        refusal
    }

    pub fn failed(&mut self, error: &anyhow::Error) -> Refusal {
        self.stopped(upstream::failed(&self.open.call.upstream.config.name, error))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.reservation.settle(self.usage.unwrap_or_default());
        let outcome = Outcome {
            n: self.number,
            end: self.end.unwrap_or(End::ClientLeft),
            status: self.status.map(|status| status.as_u16()),
            micros: (self.sidecar.clock.micros() - self.started).try_into().unwrap_or(0),
            usage: self.usage,
        };
        metrics::finished(&self.open.call.upstream.config.name, &outcome);
        traces::finished(&outcome);
        self.sidecar.spool.finished(outcome);
    }
}
