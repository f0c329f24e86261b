//! What an application's controls and evidence do not cover, said plainly.

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    evaluation::GateStatus,
    governance::{attestation::Attestation, certification::Certification, record::Record},
    manifest::{Manifest, Mode},
    tier::Tier,
};

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Gap {
    pub code: &'static str,
    /// Null when it concerns the whole application.
    pub environment: Option<String>,
    pub detail: String,
}

/// One active deployment.
pub struct Running<'a> {
    pub environment: &'a str,
    pub manifest: &'a Manifest,
    /// The tier that it was approved at, and the one that it would be reviewed at now.
    pub approved_tier: Tier,
    pub tier: Tier,
    pub approvals: usize,
    pub gate: GateStatus,
    pub certification: Certification,
    pub calls: i64,
}

pub fn gaps(
    record: &Record,
    evidence: &[Attestation],
    running: &[Running],
    now: Timestamp,
) -> Vec<Gap> {
    let mut gaps = Vec::new();
    let mut note = |code, detail: String| gaps.push(Gap { code, environment: None, detail });
    let valid: Vec<_> = evidence.iter().filter(|one| one.holds(now)).collect();
    if running.is_empty() {
        note("nothing_deployed", "No release is active in any environment.".into());
    }
    if valid.is_empty() {
        note(
            "no_external_evidence",
            "No attestation or report from outside Remit is in force.".into(),
        );
    } else if !valid.iter().any(|one| one.independent) {
        let detail = "All the evidence is self-produced: none comes from an independent party.";
        note("evidence_self_produced", detail.into());
    }
    let renewed = |old: &Attestation| {
        valid.iter().any(|new| (new.kind, &new.dependency_id) == (old.kind, &old.dependency_id))
    };
    for old in
        evidence.iter().filter(|one| one.revoked.is_none() && !one.holds(now) && !renewed(one))
    {
        let detail = format!(
            "The {} attestation by {} has expired, and nothing replaces it.",
            old.kind, old.attester
        );
        note("evidence_expired", detail);
    }
    for dependency in &record.dependencies {
        if dependency.needs_supplier_information() && !dependency.supplier_information_on_file {
            let detail = format!("No supplier information is on file for {}.", dependency.name);
            note("supplier_information_missing", detail);
        }
    }
    if record.intended_use.is_none() {
        note("intended_use_missing", "Its intended use is not stated.".into());
    }
    if record.business_owner.is_none() {
        note("business_owner_missing", "It has no business owner.".into());
    }
    gaps.extend(running.iter().flat_map(Running::gaps));
    let detail = "Remit sees only calls that go through a sidecar, and does not judge what prompts and replies say.";
    gaps.push(Gap { code: "outside_remit", environment: None, detail: detail.into() });
    gaps
}

impl Running<'_> {
    fn gaps(&self) -> Vec<Gap> {
        let Manifest { models, tools, instructions, functions, mode, limits, .. } = self.manifest;
        let wild = models.iter().chain(tools).any(|glob| glob.chars().contains(&'*'));
        let calls_models = !models.is_empty();
        [
            (self.approvals == 0, "self_approved", "Nobody but its author approved the release."),
            (
                self.approved_tier < self.tier,
                "approved_at_lower_tier",
                "The release has not had the review that its present tier demands.",
            ),
            (self.gate == GateStatus::NotRun, "gate_not_run", "No suite tested the release."),
            (
                !matches!(self.gate, GateStatus::NotRun | GateStatus::Passed),
                "gate_not_passed",
                "The release was accepted although it did not pass its gate.",
            ),
            (
                self.certification != Certification::Certified,
                "not_certified",
                "Its certification needs renewing.",
            ),
            (
                *mode == Mode::Observe,
                "observe_mode",
                "It is in observe mode, so its grants and pins are not enforced.",
            ),
            (
                calls_models && instructions.is_none(),
                "instructions_not_pinned",
                "It may send any system prompt.",
            ),
            (
                calls_models && functions.is_none(),
                "functions_not_pinned",
                "It may offer a model any function.",
            ),
            (wild, "wildcard_grants", "Some models or tools are granted by a wildcard."),
            (
                *limits == Default::default(),
                "no_limits",
                "Nothing limits its calls, tokens or spending.",
            ),
            (self.calls == 0, "no_traffic", "No call was recorded in the period."),
        ]
        .into_iter()
        .filter(|(applies, ..)| *applies)
        .map(|(_, code, detail)| Gap {
            code,
            environment: Some(self.environment.into()),
            detail: detail.into(),
        })
        .collect()
    }
}
