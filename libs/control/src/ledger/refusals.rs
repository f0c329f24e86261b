//! Audit entries for calls that a suspension or a missing grant stopped.
//!
//! Ingest only counts them. They are written afterwards, many to an entry, so that a looping agent
//! can neither fill the audit log nor keep its lock busy.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use remit_policy::{
    evidence::explain::labels, governance::audit::Outcome, ids::ApplicationId, refusal::Code,
};
use serde_json::json;

use super::{
    columns,
    row::{Row, name},
};
use crate::{Actor, Control, Event, ProjectId, Result, Tx};

/// The least time between two entries for one application, environment and code.
const PAUSE: SignedDuration = SignedDuration::from_mins(1);
const DUE: &str = "calls > 0 AND (audited_at IS NULL OR audited_at <= $1)";
const AT_ONCE: i64 = 100;

/// `rows` are in order of time.
pub(super) async fn count(tx: &Tx, rows: &[Row]) -> Result<()> {
    let mut counts = HashMap::new();
    for row in rows {
        if let Some(code @ (Code::ApplicationSuspended | Code::ApplicationToolNotGranted)) =
            row.refused
            && let Some(agent) = row.agent()
        {
            let (calls, last) = counts.entry((agent, code)).or_insert((0, row));
            (*calls, *last) = (*calls + row.calls, row);
        }
    }
    if counts.is_empty() {
        return Ok(());
    }
    tx.execute(
        "INSERT INTO refusal_counts AS old
         SELECT $1, unnest($2::uuid[]), unnest($3::text[]), unnest($4::text[]), unnest($5::int8[]),
             unnest($6::timestamptz[]), unnest($7::text[])
         ON CONFLICT ON CONSTRAINT refusal_counts_pkey DO UPDATE SET calls = old.calls + excluded.calls,
             last_at = excluded.last_at, last_resource = excluded.last_resource",
        columns!(tx.project; for ((agent, code), (calls, last)) in counts =>
            agent.0, agent.1, <&str>::from(*code), *calls, last.at, name(labels(&last.upstream, &last.uses).into())),
    )
    .await?;
    Ok(())
}

pub(super) async fn any_due(tx: &Tx) -> Result<bool> {
    let sql = format!("SELECT FROM refusal_counts WHERE {DUE} LIMIT 1");
    Ok(tx.query_opt(&sql, &[&(tx.now - PAUSE)]).await?.is_some())
}

pub(super) async fn audit(control: &Control, project: ProjectId) -> Result<()> {
    let _turn = control.hub().auditing.acquire().await;
    while any_due(&control.read(project).await?).await? {
        let mut tx = control.write(&Actor::system(project)).await?;
        // Rows that ingest is adding to are left for the call that follows its commit.
        let sql = format!(
            "UPDATE refusal_counts AS new SET calls = 0, audited_at = $2
             FROM (SELECT * FROM refusal_counts WHERE {DUE} LIMIT $3 FOR UPDATE SKIP LOCKED) AS old
             WHERE (new.application_id, new.environment, new.code) = (old.application_id, old.environment, old.code)
             RETURNING old.*"
        );
        let rows = tx.query(&sql, &[&(tx.now - PAUSE), &tx.now, &AT_ONCE]).await?;
        if rows.is_empty() {
            break;
        }
        for row in rows {
            let application: ApplicationId = row.get("application_id");
            let detail = json!({
                "environment": row.get::<_, &str>("environment"), "calls": row.get::<_, i64>("calls"),
                "last_at": row.get::<_, Timestamp>("last_at"), "last_resource": row.get::<_, &str>("last_resource"),
            });
            let event = Event::new("application.call", application).application(application);
            tx.append(event.reason(row.get::<_, String>("code")).detail(detail), Outcome::Deny)
                .await?;
        }
        tx.commit().await?;
    }
    Ok(())
}
