//! The queue's truth. A row stays until its job is done, so a lost message or worker only delays it.
//!
//! Leases use the database's clock, which all workers share.

use std::time::Duration;

use postgres_types::Json;
use remit_policy::ids::GateId;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;

use crate::{Control, Params, ProjectId, Result, Tx};

/// Redis jams at about 8,000 waiting jobs, so a backlog stays here.
const MAX_QUEUED: i64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[derive(strum::IntoStaticStr, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Job {
    Gate {
        project: ProjectId,
        id: GateId,
    },
    /// Judges every certification, and starts the re-evaluations that are due.
    Recertify,
    /// Drops what the ledger and webhooks no longer have to keep.
    Retain,
}

impl Job {
    pub const KINDS: &[&str] = <Self as strum::VariantNames>::VARIANTS;
}

/// The right to claim a job, good only until someone does.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ticket {
    job: Job,
    attempt: i32,
}

/// The right to work on a job, for as long as it is renewed.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub job: Job,
    attempt: i32,
    /// Claims since the job last made progress, this one included.
    pub tries: i32,
}

const ENQUEUE: &str = "INSERT INTO jobs (job) VALUES ($1) ON CONFLICT DO NOTHING";

pub async fn enqueue(tx: &Tx, job: Job) -> Result<()> {
    tx.execute(ENQUEUE, &[&Json(job)]).await.map(drop)
}

/// Makes sure that a recurring job has its row.
pub async fn ensure(control: &Control, job: Job) -> Result<()> {
    query(control, ENQUEUE, &[&Json(job)]).await.map(drop)
}

/// Ends a job. Whoever works on it finds out at their next renewal.
pub async fn remove(tx: &Tx, job: Job) -> Result<()> {
    tx.execute("DELETE FROM jobs WHERE job = $1", &[&Json(job)]).await.map(drop)
}

/// Tickets for the jobs that are due. One that is not claimed within `patience` is due again.
pub async fn dispatch(control: &Control, patience: Duration) -> Result<Vec<Ticket>> {
    let sql = "WITH due AS MATERIALIZED (
                   SELECT job FROM jobs WHERE due_at <= now() ORDER BY due_at
                   LIMIT (SELECT greatest($1 - count(*), 0) FROM jobs WHERE queued AND due_at > now())
                   FOR UPDATE SKIP LOCKED)
               UPDATE jobs SET queued = true, due_at = now() + make_interval(secs => $2)
               WHERE job = ANY (ARRAY(SELECT job FROM due)) RETURNING job, attempt";
    let rows = query(control, sql, &[&MAX_QUEUED, &patience.as_secs_f64()]).await?;
    // During an upgrade, a job of a kind that this version lacks is left for another worker.
    let ticket = |row: &Row| {
        Some(Ticket { job: row.try_get::<_, Json<Job>>(0).ok()?.0, attempt: row.get(1) })
    };
    Ok(rows.iter().filter_map(ticket).collect())
}

impl Ticket {
    /// Of all the copies of a ticket, one gets a claim.
    pub async fn claim(self, control: &Control, lease: Duration) -> Result<Option<Claim>> {
        let sql = "UPDATE jobs SET queued = false, attempt = attempt + 1, tries = tries + 1,
                                   due_at = now() + make_interval(secs => $3)
                   WHERE job = $1 AND attempt = $2 RETURNING attempt, tries";
        let Self { job, attempt } = self;
        let rows = query(control, sql, &[&Json(job), &attempt, &lease.as_secs_f64()]).await?;
        Ok(rows.first().map(|row| Claim { job, attempt: row.get(0), tries: row.get(1) }))
    }
}

impl Claim {
    /// Keeps the job from others for this long: to renew the lease, or to try again later.
    /// False if the job has ended, or passed to someone else.
    pub async fn defer(&self, control: &Control, by: Duration) -> Result<bool> {
        self.update(control, by, "tries").await
    }

    /// Gives the job back without fault, to run after a pause.
    pub async fn release(&self, control: &Control, pause: Duration) -> Result<()> {
        self.update(control, pause, "0").await.map(drop)
    }

    async fn update(&self, control: &Control, by: Duration, tries: &str) -> Result<bool> {
        let sql = format!(
            "UPDATE jobs SET queued = false, tries = {tries}, due_at = now() + make_interval(secs => $3)
             WHERE job = $1 AND attempt = $2 RETURNING 1"
        );
        let rows =
            query(control, &sql, &[&Json(self.job), &self.attempt, &by.as_secs_f64()]).await?;
        Ok(!rows.is_empty())
    }

    /// Notes progress, and keeps the claim until the transaction ends. False if it was lost.
    pub(super) async fn hold(&self, tx: &Tx, progress: bool) -> Result<bool> {
        let sql = "UPDATE jobs SET tries = CASE WHEN $3 THEN 0 ELSE tries END
                   WHERE job = $1 AND attempt = $2";
        Ok(tx.execute(sql, &[&Json(self.job), &self.attempt, &progress]).await? > 0)
    }
}

async fn query(control: &Control, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
    let client = control.client().await?;
    Ok(client.query(&client.prepare_cached(sql).await?, params).await?)
}
