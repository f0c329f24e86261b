//! Placing again the holds that a restore lost, and holding what it would otherwise revive.

use std::collections::{HashMap, HashSet};

use remit_policy::{
    digest::Digest,
    ids::{ApplicationId, HoldId},
    restore::Recollection,
    snapshot::{Entry, Hold, HoldTarget},
};
use serde_json::json;
use uuid::Uuid;

use super::Witness;
use crate::{Result, Write, holds, ledger::text};

pub(super) async fn bring_back(
    tx: &mut Write,
    witness: &Witness<'_>,
    recalled: &Recollection,
) -> Result<()> {
    let applications = tx.query("SELECT id FROM applications", &[]).await?;
    let applications: HashSet<ApplicationId> = applications.iter().map(|row| row.get(0)).collect();
    let revived = revived(tx, witness, recalled).await?;
    for hold in recalled.holds.iter().map(|hold| Hold::clone(hold)).chain(revived) {
        let (environment, application) = (hold.environment.as_deref(), hold.application());
        if !witness.token.sees(environment, application)
            || application.is_some_and(|id| !applications.contains(&id))
        {
            continue;
        }
        // An earlier witness may have given this id to another hold, which must not shut this one out.
        let target = serde_json::to_value(&hold.target)?;
        let sql = "SELECT id = $1, target = $2 AND environment IS NOT DISTINCT FROM $3
                   FROM holds WHERE id = $1 OR id = $4";
        let mut spare = hold.id.0.into_bytes();
        spare[8..]
            .copy_from_slice(&Digest::of(json!([hold.id, target, environment]).to_string()).0[..8]);
        let spare = HoldId(Uuid::from_bytes(spare));
        let known = tx.query(sql, &[&hold.id, &target, &environment, &spare]).await?;
        // One that is known has been placed, and perhaps lifted by a person since.
        if !known.iter().any(|row| row.get(1)) {
            let id = match known.len() {
                0 => hold.id,
                1 if known[0].get(0) => spare,
                _ => HoldId(Uuid::now_v7()),
            };
            holds::store(tx, Hold { id, reason: text(hold.reason.into()), ..hold }).await?;
        }
    }
    Ok(())
}

/// New holds, for each release and upstream that the backup has and that had since been superseded.
async fn revived(tx: &Write, witness: &Witness<'_>, recalled: &Recollection) -> Result<Vec<Hold>> {
    // What is newer than the witness was done after the restore, and stands.
    let since = witness.checkpoint.signed_at;
    let sql = r#"SELECT entry FROM snapshot_entries AS it WHERE entry IS NOT NULL AND (
            id LIKE '{"agent":%' AND NOT EXISTS (SELECT FROM deployments WHERE activated_at > $1
                AND (application_id, environment) = (it.application_id, it.environment))
            OR id LIKE '{"upstream":%' AND NOT EXISTS (SELECT FROM upstreams WHERE updated_at > $1
                AND name = it.id::json #>> '{upstream,name}'))"#;
    let standings: HashMap<_, _> = recalled.agents.iter().map(|one| (&one.id, one)).collect();
    let mut holds = Vec::new();
    for row in tx.query(sql, &[&since]).await? {
        let (target, environment, what, fate) = match serde_json::from_str(row.get(0))? {
            Entry::Agent(agent) => (
                HoldTarget::Application(agent.id.application),
                agent.id.environment.clone(),
                "release",
                standings.get(&agent.id).and_then(|later| later.outdates(&agent)),
            ),
            Entry::Upstream(upstream) => (
                HoldTarget::Upstream(upstream.name.clone()),
                upstream.environment.clone(),
                "upstream",
                recalled.outdates(&upstream),
            ),
            _ => continue,
        };
        // These have no receipt. A sidecar that serves only part of it may not hold the whole.
        let application = if let HoldTarget::Application(id) = target { Some(id) } else { None };
        let Some(fate) = fate.filter(|_| witness.token.spans(Some(&environment), application))
        else {
            continue;
        };
        let reason =
            format!("The database was restored, and this {what} had been {fate} since the backup");
        let sql = "SELECT FROM holds WHERE target = $1 AND environment = $2 AND reason = $3
                   AND placed_at > $4 LIMIT 1";
        let json = serde_json::to_value(&target)?;
        if tx.query_opt(sql, &[&json, &environment, &reason, &since]).await?.is_none() {
            let (id, environment) = (HoldId(Uuid::now_v7()), Some(environment));
            holds.push(Hold { id, target, environment, reason });
        }
    }
    Ok(holds)
}
