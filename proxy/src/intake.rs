//! Reads whole bodies, within one budget of memory for all of them.

use std::{future::poll_fn, pin::Pin, task::Poll, time::Duration};

use anyhow::anyhow;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use remit_policy::refusal::{Code, Refusal};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout, timeout_at},
};

use crate::relay::BoxError;

const MAX_BODY_BYTES: usize = 128 << 20;
const BUDGET_BYTES: usize = 256 << 20;
/// A connection's own buffer holds this much, so counting it would bound nothing more. Small calls
/// therefore go on while large ones queue.
const FREE_BYTES: usize = 64 << 10;
const BUDGET_WAIT: Duration = Duration::from_secs(2);
/// A body gets this long, and then must keep up the slowest rate, or it would hold its share forever.
const GRACE: Duration = Duration::from_secs(10);
const SLOWEST_BYTES_PER_SECOND: u64 = 64 << 10;

static BUDGET: Semaphore = Semaphore::const_new(BUDGET_BYTES);

/// Returns its share of the budget when the last reference to it has been sent.
#[derive(Default)]
struct Held {
    bytes: Vec<u8>,
    share: Option<SemaphorePermit<'static>>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Held {
    async fn push(&mut self, chunk: Bytes, declared: usize) -> Result<(), Refusal> {
        let total = self.bytes.len() + chunk.len();
        if total.max(declared) > MAX_BODY_BYTES {
            return Err(too_large());
        }
        if total > self.bytes.capacity() {
            // Only a body that is really coming gets its share, and then all of it at once, so
            // that several cannot each hold a part and wait for the rest.
            self.make_room(if declared >= total { declared } else { total.next_power_of_two() })
                .await?;
        }
        self.bytes.extend_from_slice(&chunk);
        Ok(())
    }

    async fn make_room(&mut self, total: usize) -> Result<(), Refusal> {
        let held = self.share.as_ref().map_or(0, SemaphorePermit::num_permits);
        if total > FREE_BYTES.max(held) {
            let Ok(Ok(more)) =
                timeout(BUDGET_WAIT, BUDGET.acquire_many((total - held) as u32)).await
            else {
                let message = "The sidecar is holding too many large bodies. Try again shortly.";
                return Err(Refusal { retry_after: Some(1), ..Code::Overloaded.because(message) });
            };
            match &mut self.share {
                Some(share) => share.merge(more),
                None => self.share = Some(more),
            }
        }
        self.bytes.reserve_exact(total - self.bytes.len());
        Ok(())
    }
}

pub async fn read(body: &mut Incoming) -> Result<Bytes, Refusal> {
    let declared = declared(body);
    if body.is_end_stream() {
        return Ok(Bytes::new());
    }
    if declared > MAX_BODY_BYTES {
        return Err(too_large());
    }
    // Most bodies came with their headers, and need no copy and no timer.
    let mut first = Bytes::new();
    if declared <= FREE_BYTES
        && let Poll::Ready(Some(frame)) =
            poll_fn(|cx| Poll::Ready(Pin::new(&mut *body).poll_frame(cx))).await
    {
        first = frame.map_err(broken)?.into_data().unwrap_or_default();
        if body.is_end_stream() {
            return Ok(first);
        }
    }
    Box::pin(gather(body, first, declared)).await
}

async fn gather(body: &mut Incoming, mut chunk: Bytes, declared: usize) -> Result<Bytes, Refusal> {
    let mut held = Held::default();
    held.make_room(declared.min(FREE_BYTES)).await?;
    let started = Instant::now();
    loop {
        held.push(chunk, declared).await?;
        if body.is_end_stream() {
            break;
        }
        let deadline = started
            + GRACE
            + Duration::from_secs(held.bytes.len() as u64 / SLOWEST_BYTES_PER_SECOND);
        match timeout_at(deadline, body.frame()).await {
            Ok(Some(frame)) => chunk = frame.map_err(broken)?.into_data().unwrap_or_default(),
            Ok(None) => break,
            Err(_) => {
                return Err(Code::InvalidRequest.because("The request's body arrived too slowly."));
            }
        }
    }
    Ok(Bytes::from_owner(held))
}

/// An upstream's reply. How long it may take is for the caller to say.
pub async fn read_reply(
    mut body: impl Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
) -> anyhow::Result<Bytes> {
    let (declared, mut held) = (declared(&body), Held::default());
    while let Some(frame) = body.frame().await {
        let chunk = frame.map_err(|error| anyhow!(error.into()))?.into_data().unwrap_or_default();
        if held.bytes.is_empty() && body.is_end_stream() {
            return Ok(chunk);
        }
        let pushed = Box::pin(held.push(chunk, declared)).await;
        pushed.map_err(|_| {
            anyhow!("its reply is over 128 MiB, or more than there is room for now")
        })?;
    }
    Ok(Bytes::from_owner(held))
}

fn declared(body: &impl Body) -> usize {
    usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX)
}

/// Reads and drops the rest of a refused body. A client that is still sending would otherwise see
/// a broken connection instead of the refusal.
pub async fn discard(mut body: Incoming) {
    let drained = async { while let Some(Ok(_)) = body.frame().await {} };
    timeout(GRACE, drained).await.ok();
}

fn too_large() -> Refusal {
    let message = format!("The body is larger than the limit of 128 MiB ({MAX_BODY_BYTES} bytes).");
    Code::RequestTooLarge.because(message)
}

fn broken(error: hyper::Error) -> Refusal {
    Code::InvalidRequest.because(format!("The request's body could not be read: {error}."))
}
