//! The calls in flight, so that a stop can reach them.

use std::{
    future::poll_fn,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::AbortHandle, task::AtomicWaker};
use parking_lot::Mutex;
use remit_policy::{
    call::Resource,
    refusal::Refusal,
    snapshot::{Key, KnownUpstream},
};
use slab::Slab;

/// How long a cut call gets to tell its client. One whose client has stopped reading never can.
const CUT_GRACE: Duration = Duration::from_millis(500);

/// Closes the connection that a call came on.
pub type HangUp = AbortHandle;

pub struct OpenCall {
    pub key: Arc<Key>,
    pub upstream: KnownUpstream,
    /// Only its tools, since a hold can name nothing else that a call uses.
    pub tools: Vec<Resource<'static>>,
    /// When to give up waiting for the upstream to begin its reply.
    pub answer_by: AtomicI64,
    cut: OnceLock<(Refusal, Instant)>,
    hang_up: HangUp,
    waker: AtomicWaker,
}

impl OpenCall {
    pub fn new(key: Arc<Key>, upstream: KnownUpstream, uses: &[Resource], hang_up: HangUp) -> Self {
        let tools =
            uses.iter().filter(|used| used.tool().is_some()).map(Resource::to_static).collect();
        Self {
            key,
            upstream,
            tools,
            answer_by: i64::MAX.into(),
            cut: OnceLock::new(),
            hang_up,
            waker: AtomicWaker::new(),
        }
    }

    pub fn is_overdue(&self, now: i64) -> bool {
        self.answer_by.load(Relaxed) < now
    }

    pub fn poll_cut(&self, cx: &Context) -> Poll<&Refusal> {
        self.waker.register(cx.waker());
        self.cut.get().map_or(Poll::Pending, |(refusal, _)| Poll::Ready(refusal))
    }

    pub fn unless_cut<T>(
        &self,
        mut work: impl Future<Output = Result<T, Refusal>> + Unpin,
    ) -> impl Future<Output = Result<T, Refusal>> {
        poll_fn(move |cx| match self.poll_cut(cx) {
            Poll::Ready(refusal) => Poll::Ready(Err(refusal.clone())),
            Poll::Pending => work.poll_unpin(cx),
        })
    }
}

#[derive(Default)]
pub struct OpenCalls(Mutex<Slab<Arc<OpenCall>>>);

impl OpenCalls {
    pub fn enter(&'static self, call: OpenCall) -> Entered {
        let call = Arc::new(call);
        Entered { slot: self.0.lock().insert(call.clone()), call, calls: self }
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// Once this returns, no call that it refused passes on another chunk.
    pub fn cut_unless(&self, may_go_on: impl Fn(&OpenCall) -> Result<(), Refusal>) {
        for (_, call) in self.0.lock().iter() {
            if let Some((_, since)) = call.cut.get() {
                if since.elapsed() > CUT_GRACE {
                    call.hang_up.abort();
                }
            } else if let Err(refusal) = may_go_on(call) {
                call.cut.get_or_init(|| (refusal, Instant::now()));
                call.waker.wake();
            }
        }
    }
}

/// A call's place among the open ones, until this is dropped.
pub struct Entered {
    pub call: Arc<OpenCall>,
    calls: &'static OpenCalls,
    slot: usize,
}

impl Drop for Entered {
    fn drop(&mut self) {
        self.calls.0.lock().remove(self.slot);
    }
}
