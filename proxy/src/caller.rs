//! An agent that has shown its key, and the decisions about what it asks for.

use std::{
    borrow::Cow,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use http::HeaderMap;
use jiff::Timestamp;
use remit_policy::{
    call::{Call, Usage},
    catalog::Catalog,
    decide::{self, Allowed, Context},
    ledger::Decision,
    limits,
    manifest::{Limits, Recording},
    refusal::{Code, Refusal},
    snapshot::{Agent, Deployment, Key, KnownUpstream},
    upstream::Upstream,
};
use uuid::Uuid;

use crate::{
    Sidecar, approvals,
    budgets::Reservation,
    metrics,
    open::{Entered, HangUp, OpenCall},
    ticket::Ticket,
    traces::Origin,
    upstream::Route,
};

const MAX_RUN_BYTES: usize = 200;
/// The most of a prompt that the ledger keeps. Longer arguments are not kept at all, since a part
/// of them could mislead a replay.
const MAX_KEPT_BYTES: usize = 256 << 10;

pub struct Caller {
    pub sidecar: &'static Sidecar,
    pub key: Arc<Key>,
    pub upstream: KnownUpstream,
    pub run: Option<Box<str>>,
    pub trace: Origin,
    hang_up: HangUp,
    /// Whether the ledger has heard of this request.
    recorded: AtomicBool,
}

/// What only a model call has.
#[derive(Clone, Copy)]
pub struct Prompt<'a> {
    pub body: &'a [u8],
    pub max_output_tokens: Option<u64>,
}

impl Prompt<'_> {
    pub fn worst_case(self) -> Usage {
        limits::worst_case(
            remit_protocols::media::weighted_length(self.body),
            self.max_output_tokens,
        )
    }
}

/// Records a call whose client gives up while it waits for a person.
struct Waiting<'a>(Option<(&'a Caller, &'a Call<'a>)>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some((caller, call)) = self.0 {
            caller.record_refusal(
                call,
                None,
                &Code::ApprovalRequired.because("The client stopped waiting for an approval."),
            );
        }
    }
}

impl Clone for Caller {
    fn clone(&self) -> Self {
        Self::new(
            self.sidecar,
            self.key.clone(),
            self.upstream.clone(),
            self.run.clone(),
            self.trace.clone(),
            self.hang_up.clone(),
        )
    }
}

impl Caller {
    pub fn new(
        sidecar: &'static Sidecar,
        key: Arc<Key>,
        upstream: KnownUpstream,
        run: Option<Box<str>>,
        trace: Origin,
        hang_up: HangUp,
    ) -> Self {
        Self { sidecar, key, upstream, run, trace, hang_up, recorded: false.into() }
    }

    fn with_context<T>(
        &self,
        catalog: Option<&Catalog>,
        now: Timestamp,
        then: impl FnOnce(&Arc<Agent>, &Context) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let snapshot = self.sidecar.snapshot.read();
        let (agent, holds) = (self.sidecar.agent(&snapshot, &self.key, now)?, &snapshot.holds);
        let (scopes, upstream) = (self.key.scopes, &self.upstream);
        then(agent, &Context { agent, scopes, holds, upstream, catalog, now })
    }

    /// Whether this agent may call at all.
    pub fn standing(&self, now: Timestamp) -> Result<(), Refusal> {
        self.with_context(None, now, |agent, context| {
            decide::standing(agent, context.holds, now).map(drop)
        })
    }

    /// Whether grants, holds and pins would let this call pass, for filtering lists. Records nothing.
    pub fn allows(&self, call: &Call, catalog: Option<&Catalog>) -> Result<(), Refusal> {
        let now = self.sidecar.clock.now();
        self.with_context(catalog, now, |_, context| decide::permit(context, call).map(drop))
    }

    /// Decides a call and records the decision. Only the ticket can carry the call out.
    pub async fn admit(
        &self,
        call: &Call<'_>,
        catalog: Option<&Catalog>,
        prompt: Option<Prompt<'_>>,
    ) -> Result<Ticket, Refusal> {
        let ticket = self.try_admit(call, catalog, prompt).await;
        let ticket = ticket.inspect_err(|refusal| self.record_refusal(call, prompt, refusal))?;
        self.recorded.store(true, Relaxed);
        ticket.committed().await
    }

    async fn try_admit(
        &self,
        call: &Call<'_>,
        catalog: Option<&Catalog>,
        prompt: Option<Prompt<'_>>,
    ) -> Result<Ticket, Refusal> {
        let sidecar = self.sidecar;
        // Entered before it is decided, so that no stop can fall between the two.
        let open = sidecar.open.enter(OpenCall::new(
            self.key.clone(),
            self.upstream.clone(),
            &call.uses,
            self.hang_up.clone(),
        ));
        let mut now = sidecar.clock.now();
        let (agent, Allowed { observed, needs_approval }) =
            self.with_context(catalog, now, |agent, context| {
                Ok((agent.clone(), decide::decide(context, call)?))
            })?;
        let route = (!self.upstream.config.is_stdio())
            .then(|| Route::to(sidecar, &self.upstream))
            .transpose()?;
        let (mut approval, mut reservation) = (None, Reservation::default());
        if let Some(deployment) = &agent.deployment {
            // Limits come first, so that a call which they refuse does not use its approval up.
            let limits = &deployment.manifest.limits;
            if *limits != Limits::default() {
                reservation = sidecar.budgets.reserve(self, limits, call, prompt, now).await?;
            }
            if let Some(rule) = needs_approval {
                approval = Some(
                    Box::pin(self.await_approval(&open, deployment, rule, call, catalog)).await?,
                );
                now = sidecar.clock.now();
            }
        }
        let decision = Decision {
            approval,
            observed: observed.as_ref().map(|refusal| refusal.code),
            detail: observed.as_ref().map(|refusal| refusal.message.as_str().into()),
            ..self.decision(Some(&agent), call, prompt, now)
        };
        let (span, observed) =
            (self.trace.start(&self.upstream.config, Some(&agent), &decision), decision.observed);
        let number = sidecar.spool.allowed(decision)?;
        metrics::allowed(&self.upstream.config.name, observed);
        span.keep_open(number);
        Ok(Ticket::new(sidecar, number, now, open, route, reservation))
    }

    async fn await_approval(
        &self,
        open: &Entered,
        deployment: &Deployment,
        rule: usize,
        call: &Call<'_>,
        catalog: Option<&Catalog>,
    ) -> Result<Uuid, Refusal> {
        let mut waiting = Waiting(Some((self, call)));
        let approval = pin!(approvals::obtain(self, deployment, rule, call));
        let approval = open.call.unless_cut(approval).await;
        waiting.0 = None;
        let approval = approval?;
        // The wait was long, and the approval is for the release and the upstream that asked.
        let release = self.with_context(catalog, self.sidecar.clock.now(), |agent, context| {
            decide::permit(context, call)?;
            Ok(agent.deployment.as_ref().map(|active| active.release))
        })?;
        let Upstream { environment, name, .. } = &*self.upstream.config;
        let config = self.sidecar.snapshot.read().upstream(environment, name).map(|it| it.digest);
        if release != Some(deployment.release) || config != Some(self.upstream.digest) {
            let message =
                "The release or the upstream changed while the call waited. Send it again.";
            return Err(Code::ApprovalRequired.because(message));
        }
        Ok(approval)
    }

    /// Records a refusal that [`Self::admit`] did not give. Does nothing if the request is recorded.
    pub fn refused(&self, refusal: &Refusal) {
        if !self.recorded.load(Relaxed) {
            self.record_refusal(&Call::default(), None, refusal);
        }
    }

    pub fn record_refusal(&self, call: &Call, prompt: Option<Prompt>, refusal: &Refusal) {
        self.recorded.store(true, Relaxed);
        let agent = self.sidecar.snapshot.read().agent(&self.key.agent).cloned();
        let decision = self.decision(agent.as_deref(), call, prompt, self.sidecar.clock.now());
        let decision = decision.refusing(refusal);
        metrics::refused(&self.upstream.config.name, refusal.code);
        self.trace.start(&self.upstream.config, agent.as_deref(), &decision).refuse(refusal.code);
        self.sidecar.spool.refused(decision);
    }

    fn decision<'a>(
        &'a self,
        agent: Option<&Agent>,
        call: &'a Call,
        prompt: Option<Prompt<'a>>,
        now: Timestamp,
    ) -> Decision<'a> {
        let deployment = agent.and_then(|agent| agent.deployment.as_ref());
        let keep =
            deployment.map_or_else(Recording::default, |deployment| deployment.manifest.record);
        let arguments =
            call.arguments.as_deref().filter(|json| keep.arguments && json.len() <= MAX_KEPT_BYTES);
        let prompt = prompt
            .filter(|_| keep.prompts)
            .map(|Prompt { body, .. }| &body[..body.len().min(MAX_KEPT_BYTES)]);
        Decision {
            release: deployment.map(|deployment| deployment.release),
            uses: Cow::Borrowed(&call.uses),
            run: self.run.as_deref().map(Cow::Borrowed),
            arguments: arguments.map(Cow::Borrowed),
            prompt: prompt.map(String::from_utf8_lossy),
            ..Decision::about(Some(&self.key), &self.upstream.config.name, now)
        }
    }
}

/// The run that a request names: `x-remit-run`, else the id of its W3C trace.
pub fn run(headers: &HeaderMap) -> Result<Option<Box<str>>, Refusal> {
    if let Some(named) = headers.get("x-remit-run").filter(|named| !named.is_empty()) {
        let text = str::from_utf8(named.as_bytes()).ok().filter(|text| text.len() <= MAX_RUN_BYTES);
        let invalid = || {
            Code::InvalidRequest
                .because(format!("x-remit-run must be text of at most {MAX_RUN_BYTES} bytes."))
        };
        return text.map(|text| Some(text.into())).ok_or_else(invalid);
    }
    let trace =
        headers.get("traceparent").and_then(|parent| parent.to_str().ok()?.split('-').nth(1));
    let valid = |id: &&str| id.len() == 32 && u128::from_str_radix(id, 16).is_ok_and(|id| id != 0);
    Ok(trace.filter(valid).map(Into::into))
}
