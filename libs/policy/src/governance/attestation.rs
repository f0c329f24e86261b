//! Reviews and documents from outside Remit: that they exist, and how long they hold.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    AttestationId,
    denial::{Checklist, Stamp},
};
use crate::{digest::Digest, ids::ApplicationId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, ToSchema, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AttestationKind {
    Architecture,
    ModelRisk,
    Legal,
    DataOwner,
    DataAccuracy,
    #[serde(alias = "fria", alias = "dpia")]
    ImpactAssessment,
    #[serde(alias = "evaluation")]
    EvaluationReport,
    #[serde(alias = "red_team")]
    RedTeamReport,
    #[serde(alias = "penetration_test", alias = "pentest_report")]
    PenetrationTestReport,
    /// The written agreement with the supplier of one dependency.
    SupplierInformation,
    Custom,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[derive(Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SubjectType {
    #[default]
    #[serde(alias = "application")]
    Agent,
    Release,
    #[serde(alias = "upstream")]
    Toolkit,
    Index,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Attestation {
    pub id: AttestationId,
    pub kind: AttestationKind,
    pub subject_type: SubjectType,
    pub subject_id: String,
    /// The application, if the subject is one or is one of its releases.
    pub application_id: Option<ApplicationId>,
    pub attester: String,
    /// Whether the attester is independent of the team that built the application.
    pub independent: bool,
    pub valid_until: Option<Timestamp>,
    pub evidence_url: Option<String>,
    /// Where the document is kept, in any scheme.
    pub uri: Option<String>,
    /// The document's fingerprint.
    pub sha256: Option<Digest>,
    pub title: Option<String>,
    pub note: Option<String>,
    /// Null again once the dependency is removed.
    pub dependency_id: Option<String>,
    pub recorded_by: String,
    pub recorded_at: Timestamp,
    pub revoked: Option<Stamp>,
}

impl Attestation {
    pub fn holds(&self, now: Timestamp) -> bool {
        self.revoked.is_none() && self.valid_until.is_none_or(|end| now < end)
    }

    /// `valid`, `expired` or `revoked`.
    pub fn status(&self, now: Timestamp) -> &'static str {
        match (&self.revoked, self.holds(now)) {
            (Some(_), _) => "revoked",
            (None, true) => "valid",
            (None, false) => "expired",
        }
    }

    fn document(&self) -> String {
        let name = self.title.as_ref().or(self.uri.as_ref()).or(self.evidence_url.as_ref());
        let name = name.map(|name| format!(" \"{name}\"")).unwrap_or_default();
        format!("The {} attestation{name} by {} ({})", self.kind, self.attester, self.id)
    }
}

/// Requires a kind among the attestations that count, and names the one to renew if it has ended.
pub fn require(
    list: &mut Checklist,
    code: &'static str,
    kind: AttestationKind,
    among: &[Attestation],
    now: Timestamp,
) {
    let of_kind = || among.iter().filter(|one| one.kind == kind);
    let fix = match of_kind().max_by_key(|one| one.id) {
        Some(last @ Attestation { revoked: Some(stamp), .. }) => {
            format!("{} was revoked by {}. Record a new one.", last.document(), stamp.by)
        }
        Some(last @ Attestation { valid_until: Some(end), .. }) => {
            format!("{} expired at {end:.0}. Renew it, and record the new one.", last.document())
        }
        _ => format!("Have an attester record an attestation of kind {kind}."),
    };
    let held = of_kind().any(|one| one.holds(now));
    list.require(kind.to_string(), code, held, format!("An unexpired {kind} attestation"), fix);
}
