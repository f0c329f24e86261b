//! Shares of a budget. A share is spent from the moment it is granted, until its holder returns it.

use jiff::SignedDuration;
use remit_policy::limits::{Budget, Lease, LeaseRequest};

use crate::{Control, Params, Result, Tx, ledger::name, sidecar_tokens::SidecarToken};

const WINDOW: &str =
    "application_id = $1 AND environment = $2 AND budget = $3 AND window_start = $4";

pub async fn set(control: &Control, token: &SidecarToken, request: &LeaseRequest) -> Result<Lease> {
    let LeaseRequest { holder, agent, budget, .. } = request;
    token.require(agent)?;
    let (environment, start) =
        (name(agent.environment.as_str().into()), budget.window(request.window).start);
    let window: Params = &[&agent.application, &environment, &budget.to_string(), &start];
    let tx = control.transaction(token.project_id).await?;
    let lock = format!("{} {environment} {budget}", agent.application);
    tx.execute("SELECT pg_advisory_xact_lock(3, hashtext($1))", &[&lock]).await?;

    let sql = format!("SELECT holder, serial, share FROM leases WHERE {WINDOW}");
    let (mut own, mut others) = (None, 0_u64);
    for row in tx.query(&sql, window).await? {
        let [serial, share] = [1, 2].map(|column| row.get::<_, i64>(column).cast_unsigned());
        if *holder == row.get(0) {
            own = Some((serial, share));
        } else {
            others = others.saturating_add(share);
        }
    }
    if let Some((_, share)) = own.filter(|&(serial, _)| serial > request.serial) {
        return Ok(Lease {
            share,
            unleased: request.limit.saturating_sub(others).saturating_sub(share),
        });
    }

    let lease = request.grant(others);
    let sql = "INSERT INTO leases (application_id, environment, budget, window_start, holder, serial, share)
               VALUES ($1, $2, $3, $4, $5, $6, $7)
               ON CONFLICT ON CONSTRAINT leases_pkey DO UPDATE SET serial = $6, share = $7";
    let (serial, share) = (request.serial.cast_signed(), lease.share.cast_signed());
    tx.execute(sql, &[window, &[holder, &serial, &share]].concat()).await?;
    tx.commit().await?;
    Ok(lease)
}

/// Keeps a window for a day after it ends, for sidecars whose clocks are behind.
pub(crate) async fn forget_past_windows(tx: &Tx) -> Result<()> {
    for budget in Budget::ALL {
        let oldest = budget.window(tx.now - SignedDuration::from_hours(24)).start;
        let sql = "DELETE FROM leases WHERE budget = $1 AND window_start < $2";
        tx.execute(sql, &[&budget.to_string(), &oldest]).await?;
    }
    Ok(())
}
