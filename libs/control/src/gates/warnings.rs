//! What time does to an application's evidence without changing its certification.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use remit_policy::{governance::certification::WINDOW, ids::ApplicationId};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{Result, Tx};

/// How long each kind of agent may go without a call. A schedule may be monthly.
const CONTINUOUS_SILENCE: SignedDuration = SignedDuration::from_hours(24);
const SCHEDULED_SILENCE: SignedDuration = SignedDuration::from_hours(32 * 24);

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Warning {
    /// `attestation_expiring`, `attestation_expired` or `agent_silent`.
    pub code: &'static str,
    pub message: String,
}

/// Worked out when the record is read, so it is never behind.
pub async fn warnings(
    tx: &Tx,
    applications: &[ApplicationId],
) -> Result<HashMap<ApplicationId, Vec<Warning>>> {
    let mut found: HashMap<_, Vec<_>> = HashMap::new();
    // A renewal of the same kind covers for the one that ends.
    let sql = "SELECT application_id, kind, max(valid_until) FROM attestations
               WHERE application_id = ANY ($1) AND revoked IS NULL
                 AND (subject_type <> 'release' OR subject_id IN (
                      SELECT release_id::text FROM deployments
                      WHERE application_id = attestations.application_id AND status = 'active'))
               GROUP BY application_id, kind, dependency_id
               HAVING bool_and(valid_until IS NOT NULL) AND max(valid_until) < $2 ORDER BY kind";
    for row in tx.query(sql, &[&applications, &(tx.now + WINDOW)]).await? {
        let (kind, end): (&str, Timestamp) = (row.get(1), row.get(2));
        let (code, verb) = match end <= tx.now {
            true => ("attestation_expired", "expired"),
            false => ("attestation_expiring", "expires"),
        };
        let message = format!("Its {kind} attestation {verb} at {end:.0}. Record a new one.");
        found.entry(row.get(0)).or_default().push(Warning { code, message });
    }
    let sql = "SELECT a.id, d.environment, a.record->>'liveness', greatest(l.at, d.activated_at)
               FROM applications a
               JOIN deployments d ON d.application_id = a.id AND d.status = 'active'
               LEFT JOIN last_calls l ON (l.application_id, l.environment) = (a.id, d.environment)
               WHERE a.id = ANY ($1) AND a.stage = 'active' AND greatest(l.at, d.activated_at) <
                   CASE a.record->>'liveness' WHEN 'continuous' THEN $2::timestamptz
                                              WHEN 'scheduled' THEN $3::timestamptz END
               ORDER BY d.environment";
    let (continuous, scheduled) = (tx.now - CONTINUOUS_SILENCE, tx.now - SCHEDULED_SILENCE);
    for row in tx.query(sql, &[&applications, &continuous, &scheduled]).await? {
        let (environment, liveness, since): (&str, &str, Timestamp) =
            (row.get(1), row.get(2), row.get(3));
        let message = format!(
            "It is {liveness}, but has made no call in {environment} since {since:.0}. \
             Check that it still runs, and still calls through its sidecar."
        );
        found.entry(row.get(0)).or_default().push(Warning { code: "agent_silent", message });
    }
    Ok(found)
}
