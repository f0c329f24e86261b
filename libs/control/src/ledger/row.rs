//! One call as a row of `calls`: a decision, and its outcome once there is one.

use std::borrow::Cow;

use jiff::Timestamp;
use remit_policy::{
    call::Resource,
    evidence::{
        learn::without_ids,
        runs::{DENIED, EndState, Tally, label},
    },
    ids::{ApplicationId, ChainId, GateId, KeyId, ReleaseId},
    ledger::{Decision, End, Outcome},
    refusal::Code,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::columns;
use crate::{Result, Tx};

/// Names are indexed, and an index entry has a size limit.
const MAX_NAME_CHARS: usize = 256;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Row {
    pub n: i64,
    pub batch: i64,
    pub suspect: bool,
    pub at: Timestamp,
    pub calls: i64,
    pub application: Option<ApplicationId>,
    pub environment: Option<String>,
    pub release: Option<ReleaseId>,
    pub key: Option<KeyId>,
    pub gate: Option<GateId>,
    pub approval: Option<Uuid>,
    pub upstream: String,
    pub uses: Vec<Resource<'static>>,
    pub run: Option<String>,
    pub refused: Option<Code>,
    pub observed: Option<Code>,
    pub detail: Option<String>,
    pub arguments: Option<String>,
    pub outcome: Option<Outcome>,
}

impl Row {
    pub fn new(decision: Decision, at: Timestamp, batch: i64, suspect: bool) -> Self {
        Self {
            n: decision.n.cast_signed(),
            batch,
            suspect,
            at,
            calls: 1 + count(decision.repeats.unwrap_or(0)),
            application: decision.application,
            environment: decision.environment.map(name),
            release: decision.release,
            key: decision.key,
            gate: decision.gate,
            approval: decision.approval,
            upstream: name(decision.upstream),
            uses: decision.uses.iter().map(Resource::to_static).collect(),
            run: decision.run.map(name),
            refused: decision.refused,
            observed: decision.observed,
            detail: decision.detail.map(text),
            arguments: decision.arguments.map(text),
            outcome: None,
        }
    }

    /// How it ended, or why it was refused.
    pub fn result(&self) -> Result<End, Code> {
        let end = self.outcome.as_ref().map_or(End::Unknown, |outcome| outcome.end);
        self.refused.map_or(Ok(end), Err)
    }

    /// Input and output.
    pub fn tokens(&self) -> Option<(i64, i64)> {
        let usage = self.outcome.as_ref()?.usage?;
        Some((count(usage.input_tokens), count(usage.output_tokens)))
    }

    /// Who made it, unless that was a gate or nobody known.
    pub fn agent(&self) -> Option<(ApplicationId, &str)> {
        self.application.zip(self.environment.as_deref()).filter(|_| self.gate.is_none())
    }

    /// Whether it counts in a run. Handshakes and pings would hide how a task really ended.
    pub fn is_step(&self) -> bool {
        self.agent().is_some() && self.key.is_some() && self.uses != [Resource::Discovery]
    }

    pub fn tally(&self) -> Tally {
        let (input_tokens, output_tokens) = self.tokens().unwrap_or_default();
        let tool = |used: &Resource| {
            let label = name(label(&self.upstream, used)?.into());
            let label =
                if matches!(used, Resource::Route(_)) { without_ids(&label) } else { label };
            Some(if self.refused.is_some() { label + DENIED } else { label })
        };
        Tally {
            started_at: self.at,
            last_call_at: self.at,
            end_state: EndState::of(self.result()),
            calls: self.calls,
            denied: if self.refused.is_some() { self.calls } else { 0 },
            input_tokens,
            output_tokens,
            tools: self.uses.iter().filter_map(tool).collect(),
        }
    }
}

/// Bounded, so that no sum of wild counts overflows.
fn count(count: u64) -> i64 {
    u32::try_from(count).unwrap_or(u32::MAX).into()
}

/// PostgreSQL's text cannot hold NUL. The batch keeps the original.
pub(crate) fn text(text: Cow<str>) -> String {
    if text.contains('\0') { text.replace('\0', "\u{FFFD}") } else { text.into_owned() }
}

pub(crate) fn name(name: Cow<str>) -> String {
    let mut name = text(name);
    if let Some((end, _)) = name.char_indices().nth(MAX_NAME_CHARS) {
        name.truncate(end);
    }
    name
}

pub(super) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("these types have only string keys")
}

pub(super) async fn insert(tx: &Tx, chain: ChainId, rows: &[Row]) -> Result<()> {
    let mut days: Vec<_> =
        rows.iter().map(|row| row.at.as_second().div_euclid(86_400) as i32).collect();
    days.sort_unstable();
    days.dedup();
    tx.execute(
        "SELECT add_call_partition(date '1970-01-01' + d) FROM unnest($1::int[]) d",
        &[&days],
    )
    .await?;
    tx.execute(
        "INSERT INTO calls (project_id, chain_id, at, n, batch, calls, micros, input_tokens,
             output_tokens, application_id, release_id, key_id, gate_id, approval_id, status,
             estimated, suspect, step, environment, upstream, uses, run, refused, observed, ended,
             detail, arguments)
         SELECT $1, $2, unnest($3::timestamptz[]), unnest($4::int8[]), unnest($5::int8[]),
             unnest($6::int8[]), unnest($7::int8[]), unnest($8::int8[]), unnest($9::int8[]),
             unnest($10::uuid[]), unnest($11::uuid[]), unnest($12::uuid[]), unnest($13::uuid[]),
             unnest($14::uuid[]), unnest($15::int4[]), unnest($16::bool[]), unnest($17::bool[]),
             unnest($18::bool[]), unnest($19::text[]), unnest($20::text[]), unnest($21::text[]),
             unnest($22::text[]), unnest($23::text[]), unnest($24::text[]), unnest($25::text[]),
             unnest($26::text[]), unnest($27::text[])",
        columns!(tx.project, chain; for row in rows =>
            row.at,
            row.n,
            row.batch,
            row.calls,
            row.outcome.as_ref().map(|outcome| i64::try_from(outcome.micros).unwrap_or(i64::MAX)),
            row.tokens().map(|(input, _)| input),
            row.tokens().map(|(_, output)| output),
            row.application,
            row.release,
            row.key,
            row.gate,
            row.approval,
            row.outcome.as_ref().and_then(|outcome| outcome.status).map(i32::from),
            row.outcome.as_ref().and_then(|outcome| outcome.usage).is_some_and(|u| u.estimated),
            row.suspect,
            row.is_step(),
            row.environment.as_deref(),
            row.upstream.as_str(),
            json(&row.uses),
            row.run.as_deref(),
            row.refused.map(<&str>::from),
            row.observed.map(<&str>::from),
            row.result().ok().map(|end| end.to_string()),
            row.detail.as_deref(),
            row.arguments.as_deref(),
        ),
    )
    .await?;
    Ok(())
}
