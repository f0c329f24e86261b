//! What was sent to a webhook, and how it went.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use utoipa::{IntoParams, ToSchema};

use super::{
    DeliveryId,
    events::{self, EventType},
};
use crate::{Actor, Control, Denial, Page, Paging, Result, projects};

const KEPT_FOR: SignedDuration = SignedDuration::from_hours(30 * 24);
/// How long a test waits for the worker, before it answers that the event is pending.
const TEST_WAIT: Duration = Duration::from_secs(3);
const TEST_POLL: Duration = Duration::from_millis(50);
const SELECT: &str = "SELECT d.*, q.due_at AS next_attempt_at
                      FROM webhook_deliveries d LEFT JOIN webhook_queue q ON q.delivery = d.id";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schema(as = DeliveryState)]
pub enum State {
    Pending,
    Delivered,
    /// It will not be tried again.
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    /// The `webhook-id` header.
    pub id: DeliveryId,
    pub event: EventType,
    pub state: State,
    pub attempts: i32,
    /// The HTTP status of the last attempt, if it was answered.
    pub status: Option<u16>,
    /// Why the last attempt failed.
    pub error: Option<String>,
    pub created_at: Timestamp,
    pub attempted_at: Option<Timestamp>,
    pub next_attempt_at: Option<Timestamp>,
    #[schema(value_type = Object)]
    pub data: Value,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeliveryFilter {
    #[param(inline)]
    pub state: Option<State>,
}

/// Newest first.
pub async fn list(
    control: &Control,
    actor: &Actor,
    webhook: &str,
    filter: &DeliveryFilter,
    paging: &Paging,
) -> Result<Page<Delivery>> {
    let tx = control.read(actor.project).await?;
    let (id, state) =
        (super::load(&tx, webhook).await?.id, filter.state.map(|one| one.to_string()));
    let sql = format!(
        "{SELECT} WHERE webhook_id = $1 AND state = coalesce($2, state) AND id < $3
         ORDER BY id DESC LIMIT $4"
    );
    let rows = tx.all(&sql, &[&id, &state, &paging.before_id()?, &paging.fetch()?]).await?;
    Ok(paging.page(rows, |delivery: &Delivery| delivery.id))
}

/// Has the worker try one event, once, and waits a moment to say how that went.
pub async fn test(control: &Control, actor: &Actor, webhook: &str) -> Result<Delivery> {
    let id = super::administer(control, actor, "webhook.tested", webhook, async |tx, webhook| {
        let data = json!({"id": webhook.id, "webhook": webhook.name, "actor": actor.name});
        events::enqueue(tx, webhook.id, EventType::Test, None, &data).await
    })
    .await?;
    let (sql, deadline) = (format!("{SELECT} WHERE id = $1"), Instant::now() + TEST_WAIT);
    loop {
        sleep(TEST_POLL).await;
        let found = control.read(actor.project).await?.first(&sql, &[&id]).await?;
        let gone = || Denial::not_found("webhook_not_found", "The webhook has been deleted.");
        let delivery: Delivery = found.ok_or_else(gone)?;
        if delivery.state != State::Pending || Instant::now() >= deadline {
            return Ok(delivery);
        }
    }
}

/// Forgets the deliveries of more than 30 days ago.
pub async fn prune(control: &Control) -> Result<()> {
    for project in projects::all(control).await? {
        let tx = control.transaction(project.id).await?;
        let sql = "DELETE FROM webhook_deliveries WHERE created_at < $1";
        tx.execute(sql, &[&(tx.now - KEPT_FOR)]).await?;
        tx.commit().await?;
    }
    Ok(())
}
