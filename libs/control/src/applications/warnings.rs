//! What an application's owners should know, though it does not change the certification.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use remit_policy::{governance::certification::WINDOW, ids::ApplicationId, tier::Tier};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{Result, Tx, tier_policy};

/// How long each kind of agent may go without a call. A schedule may be monthly.
const CONTINUOUS_SILENCE: SignedDuration = SignedDuration::from_hours(24);
const SCHEDULED_SILENCE: SignedDuration = SignedDuration::from_hours(32 * 24);

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Warning {
    /// `approved_at_lower_tier`, `attestation_expiring`, `attestation_expired` or `agent_silent`.
    pub code: &'static str,
    pub message: String,
}

type Warnings = HashMap<ApplicationId, Vec<Warning>>;

/// Worked out when the record is read, so it is never behind.
pub(super) async fn warnings(tx: &Tx, applications: &[ApplicationId]) -> Result<Warnings> {
    let mut found = Warnings::new();
    raised_tiers(tx, applications, &mut found).await?;
    ending_attestations(tx, applications, &mut found).await?;
    silences(tx, applications, &mut found).await?;
    Ok(found)
}

async fn raised_tiers(tx: &Tx, applications: &[ApplicationId], found: &mut Warnings) -> Result<()> {
    let sql = "SELECT a.id, d.environment, d.tier, (a.record ->> 'tier')::tier
               FROM applications a
               JOIN deployments d ON d.application_id = a.id AND d.status = 'active'
               WHERE a.id = ANY ($1) ORDER BY d.environment";
    let policy = tier_policy::load(tx).await?;
    for row in tx.query(sql, &[&applications]).await? {
        let (environment, approved): (&str, Tier) = (row.get(1), row.get(2));
        let tier = policy.tier_in(environment, row.get(3));
        if approved < tier {
            let message = format!(
                "What runs in {environment} was approved at {approved}, and the tier is now {tier}. \
                 Request a recertification."
            );
            let warning = Warning { code: "approved_at_lower_tier", message };
            found.entry(row.get(0)).or_default().push(warning);
        }
    }
    Ok(())
}

async fn ending_attestations(
    tx: &Tx,
    applications: &[ApplicationId],
    found: &mut Warnings,
) -> Result<()> {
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
    Ok(())
}

async fn silences(tx: &Tx, applications: &[ApplicationId], found: &mut Warnings) -> Result<()> {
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
    Ok(())
}
