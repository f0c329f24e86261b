//! Making again the revocations that a restore lost.

use remit_policy::{
    governance::audit::Outcome,
    ids::ApplicationId,
    restore::{Revocation, Revoked},
    snapshot::{Entry, EntryId},
};
use serde_json::json;

use crate::{Event, Result, Tx, Write, applications, keys, releases};

const REASON: &str = "Revoked after the backup that the database was restored from";

pub(super) async fn bring_back(tx: &mut Write, revocations: &[Revocation]) -> Result<()> {
    let ids = revocations.iter().map(|one| serde_json::to_string(&EntryId::Revocation(*one)));
    let ids: Vec<_> = ids.collect::<Result<_, _>>()?;
    let sql = "SELECT place FROM unnest($1::text[]) WITH ORDINALITY AS recalled (id, place)
               WHERE NOT EXISTS (SELECT FROM snapshot_entries WHERE id = recalled.id) ORDER BY place";
    for row in tx.query(sql, &[&ids]).await? {
        let revocation = revocations[row.get::<_, i64>(0) as usize - 1];
        let event = Event::new("revocation.restored", revocation.id).detail(revocation.of);
        // Whoever was to take over may have been lost with the rest, and someone must be let in.
        let before = administrators(tx).await?;
        tx.client().batch_execute("SAVEPOINT revoking").await?;
        let (changed, application) = revoke(tx, revocation.of).await?;
        if administrators(tx).await? < before {
            tx.client().batch_execute("ROLLBACK TO revoking; RELEASE revoking").await?;
            tracing::error!(?revocation, "the last administrator has access that was revoked");
            tx.append(event.reason("last_administrator".to_owned()), Outcome::Deny).await?;
            continue;
        }
        tx.client().batch_execute("RELEASE revoking").await?;
        tx.publish(Entry::Revocation(revocation)).await?;
        if changed {
            tx.audit(event.application(application).reason(REASON.to_owned())).await?;
        }
    }
    Ok(())
}

/// How many of the two administering roles have a holder with a token.
async fn administrators(tx: &Tx) -> Result<i64> {
    let sql = "SELECT count(DISTINCT role) FROM principals, unnest(roles) AS role
               WHERE role IN ('admin', 'platform_admin') AND NOT disabled AND EXISTS (
                   SELECT FROM tokens WHERE principal = principals.name AND revoked_at IS NULL
                       AND coalesce(expires_at > $1, true))";
    Ok(tx.query_one(sql, &[&tx.now]).await?.get(0))
}

/// Whether there was anything to revoke, and the application that it belonged to.
async fn revoke(tx: &mut Write, what: Revoked) -> Result<(bool, Option<ApplicationId>)> {
    let token =
        |table| format!("UPDATE {table} SET revoked_at = $2 WHERE id = $1 AND revoked_at IS NULL");
    let changed = match what {
        Revoked::Key(id) => {
            let application = keys::withdraw(tx, id).await?;
            return Ok((application.is_some(), application));
        }
        Revoked::Release(id) => {
            let sql = "SELECT * FROM releases WHERE id = $1 AND withdrawn IS NULL";
            let Some(mut release) = tx.first::<releases::Release>(sql, &[&id]).await? else {
                return Ok((false, None));
            };
            let app = applications::by_id(tx, release.application_id).await?;
            releases::take_out(tx, &app, &mut release, None, Some(REASON.into())).await?;
            return Ok((true, Some(app.id)));
        }
        Revoked::Token(id) => tx.execute(&token("tokens"), &[&id, &tx.now]).await?,
        Revoked::SidecarToken(id) => tx.execute(&token("sidecar_tokens"), &[&id, &tx.now]).await?,
        Revoked::Principal(id) => {
            let sql = "UPDATE principals SET disabled = true WHERE id = $1 AND NOT disabled";
            tx.execute(sql, &[&id]).await?
        }
        Revoked::Role(id, role) => {
            let sql = "UPDATE principals SET roles = array_remove(roles, $2)
                       WHERE id = $1 AND $2 = ANY(roles)";
            tx.execute(sql, &[&id, &role.to_string()]).await?
        }
        Revoked::Attestation(id) => {
            let sql = "UPDATE attestations SET revoked = $2 WHERE id = $1 AND revoked IS NULL";
            tx.execute(sql, &[&id, &json!(tx.stamp(REASON.to_owned()))]).await?
        }
    };
    Ok((changed > 0, None))
}
