//! The worker's side of deliveries: claim those that are due, and record how each attempt went.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::{DeliveryId, Format, WebhookId, deliveries::State, events::EventType};
use crate::{Control, ProjectId, Result, secret::Secret};

/// After each failed attempt. Together they span more than a day.
const PAUSES_SECONDS: [u64; 11] = [1, 5, 30, 120, 600, 1800, 3600, 7200, 18_000, 36_000, 36_000];
/// Longer than an attempt may take. A worker that dies leaves its deliveries to others after this.
const LEASE: SignedDuration = SignedDuration::from_secs(30);
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
const OLD_SECRET_SIGNS_FOR: SignedDuration = SignedDuration::from_hours(24);

/// The right to attempt a delivery.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub delivery: DeliveryId,
    pub webhook: WebhookId,
    project: ProjectId,
}

/// All that an attempt needs.
#[derive(Deserialize)]
pub struct Letter {
    /// The webhook's name.
    pub name: String,
    pub url: Secret,
    pub format: Format,
    /// Each signs it.
    pub secrets: Vec<Secret>,
    pub event: EventType,
    pub created_at: Timestamp,
    pub data: Value,
}

#[derive(Debug, Default)]
pub struct Attempt {
    pub status: Option<u16>,
    /// Nothing if it was delivered. It quotes neither the URL nor the reply.
    pub error: Option<String>,
    /// How long the endpoint asked to be left alone.
    pub retry_after: Option<Duration>,
}

/// The delivery that has been due longest, for each webhook but the `busy` ones.
pub async fn claim(control: &Control, busy: &[WebhookId]) -> Result<Vec<Claim>> {
    let sql = "WITH due AS MATERIALIZED (
                   SELECT delivery FROM webhook_queue WHERE due_at <= $1 AND delivery IN (
                       SELECT DISTINCT ON (webhook) delivery FROM webhook_queue
                       WHERE due_at <= $1 AND webhook <> ALL ($2::uuid[]) ORDER BY webhook, due_at, delivery)
                   FOR UPDATE SKIP LOCKED)
               UPDATE webhook_queue q SET due_at = $3 FROM due WHERE q.delivery = due.delivery
               RETURNING q.delivery, webhook, project";
    let (client, now) = (control.client().await?, control.now());
    let rows =
        client.query(&client.prepare_cached(sql).await?, &[&now, &busy, &(now + LEASE)]).await?;
    let claim = |row: &tokio_postgres::Row| Claim {
        delivery: row.get(0),
        webhook: row.get(1),
        project: row.get(2),
    };
    Ok(rows.iter().map(claim).collect())
}

impl Claim {
    /// Nothing if the webhook has been deleted since.
    pub async fn letter(&self, control: &Control) -> Result<Option<Letter>> {
        let sql = "SELECT name, url, format, event, d.created_at, data,
                       array_remove(ARRAY[secret, CASE WHEN rotated_at > $2 THEN previous_secret END], NULL) AS secrets
                   FROM webhook_deliveries d JOIN webhooks w ON w.id = webhook_id WHERE d.id = $1";
        let tx = control.read(self.project).await?;
        tx.first(sql, &[&self.delivery, &(tx.now - OLD_SECRET_SIGNS_FOR)]).await
    }

    /// Gives the state that the attempt leaves the delivery in.
    pub async fn record(&self, control: &Control, attempt: &Attempt) -> Result<State> {
        let tx = control.transaction(self.project).await?;
        let sql = "SELECT attempts, event FROM webhook_deliveries
                   WHERE id = $1 AND state = 'pending' FOR UPDATE";
        let Some(row) = tx.query_opt(sql, &[&self.delivery]).await? else {
            return Ok(if attempt.error.is_none() { State::Delivered } else { State::Failed });
        };
        let is_test = row.get::<_, &str>(1) == EventType::Test.to_string();
        let pause = pause(self.delivery, row.get(0), attempt).filter(|_| !is_test);
        let state = match (&attempt.error, pause) {
            (None, _) => State::Delivered,
            (Some(_), None) => State::Failed,
            (Some(_), Some(_)) => State::Pending,
        };
        let sql = "UPDATE webhook_deliveries
                   SET state = $2, attempts = attempts + 1, attempted_at = $3, status = $4, error = $5
                   WHERE id = $1";
        let status = attempt.status.map(i32::from);
        tx.execute(sql, &[&self.delivery, &state.to_string(), &tx.now, &status, &attempt.error])
            .await?;
        if let Some(pause) = pause {
            let sql = "UPDATE webhook_queue SET due_at = $2 WHERE delivery = $1";
            tx.execute(sql, &[&self.delivery, &(tx.now + pause)]).await?;
        } else {
            tx.execute("DELETE FROM webhook_queue WHERE delivery = $1", &[&self.delivery]).await?;
        }
        if let Some(wait) = attempt.retry_after {
            // The rest wait too, or a burst would spend all its attempts on a rate limit.
            let sql = "UPDATE webhook_queue SET due_at = $2 WHERE webhook = $1 AND due_at < $2";
            tx.execute(sql, &[&self.webhook, &(tx.now + wait.min(MAX_RETRY_AFTER))]).await?;
        }
        tx.commit().await.map(|()| state)
    }
}

/// Until the next attempt, if there is to be one.
fn pause(id: DeliveryId, earlier_attempts: i32, attempt: &Attempt) -> Option<Duration> {
    let is_gone = attempt.status == Some(410);
    attempt.error.as_ref().filter(|_| !is_gone)?;
    let pause = Duration::from_secs(*PAUSES_SECONDS.get(usize::try_from(earlier_attempts).ok()?)?);
    // The id's random end spreads out those that failed together.
    Some(pause.mul_f64(1.0 + f64::from(id.0.as_bytes()[15]) / 2560.0))
}
