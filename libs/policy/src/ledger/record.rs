//! The lines of a ledger.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Seal;
use crate::{
    call::{Resource, Usage},
    ids::{ApplicationId, GateId, KeyId, ReleaseId},
    refusal::{Code, Refusal},
    snapshot::Key,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line<'a> {
    Decision(Decision<'a>),
    Outcome(Outcome),
    Seal(Seal),
}

impl Line<'_> {
    pub fn write_to(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(&mut *out, self).expect("a line holds only strings and numbers");
        out.push(b'\n');
    }
}

/// Written before a call is forwarded. A refused call has only this; any other gets an [`Outcome`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Decision<'a> {
    /// The call's number within its chain.
    pub n: u64,
    /// Microseconds since the Unix epoch.
    pub at: i64,
    /// Absent, like the application and environment, when the key was not recognised.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<KeyId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub application: Option<ApplicationId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<ReleaseId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<GateId>,
    pub upstream: Cow<'a, str>,
    /// Empty when the call was refused before it could be read.
    pub uses: Cow<'a, [Resource<'a>]>,
    /// `x-remit-run`, else the W3C trace id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<Code>,
    /// What enforcing would have answered, in observe mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<Code>,
    /// The message of the refusal, given or observed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<Cow<'a, str>>,
    /// The approval that let it pass, or that it waited for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<uuid::Uuid>,
    /// How many more refusals with this key and code the line stands for, during a flood.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<u64>,
    /// JSON text, kept only if the manifest asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Cow<'a, str>>,
    /// The request body, kept only if the manifest asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<Cow<'a, str>>,
}

impl<'a> Decision<'a> {
    /// The start of a decision about a call made with this key.
    pub fn about(key: Option<&'a Key>, upstream: &'a str, at: Timestamp) -> Self {
        Self {
            at: at.as_microsecond(),
            key: key.map(|key| key.id),
            application: key.map(|key| key.agent.application),
            environment: key.map(|key| key.agent.environment.as_str().into()),
            gate: key.and_then(|key| Some(key.agent.gate.as_ref()?.0)),
            upstream: clip(upstream).into(),
            ..Self::default()
        }
    }

    pub fn refusing(self, refusal: &'a Refusal) -> Self {
        let detail = Some(clip(&refusal.message).into());
        Self { refused: Some(refusal.code), detail, approval: refusal.approval, ..self }
    }

    /// What the refusals that one line counts have in common.
    pub fn summary(&self) -> Decision<'static> {
        let Self { at, key, application, release, gate, refused, .. } = *self;
        let environment = self.environment.as_deref().map(|name| name.to_owned().into());
        Decision {
            at,
            key,
            application,
            environment,
            release,
            gate,
            refused,
            ..Decision::default()
        }
    }
}

/// Bounds text that a caller can influence.
fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(1024)]
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub n: u64,
    pub end: End,
    /// The upstream's HTTP status, if it answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// From the decision to the last byte.
    pub micros: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[derive(Serialize, Deserialize, utoipa::ToSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schema(as = CallEnd)]
pub enum End {
    Completed,
    /// The upstream answered with an error status, or a tool reported an error.
    Errored,
    /// The upstream could not be reached, or broke off.
    UpstreamFailed,
    ClientLeft,
    /// Remit stopped it: a hold, a revoked key or a lapse.
    Cut,
    /// The sidecar died first. Only admin writes this, when the chain is closed.
    Unknown,
}
