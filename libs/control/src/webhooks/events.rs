//! What webhooks hear of. An event is stored by the transaction that causes it, so none is lost
//! and none tells of something that was undone.

use remit_policy::{
    governance::{ChangeRequestId, audit::AuditEntry},
    ids::ApplicationId,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{DeliveryId, WebhookId};
use crate::{
    Result, Tx,
    changes::{self, Proposal},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = WebhookEvent)]
pub enum EventType {
    /// A change request or a single call needs a decision.
    #[serde(rename = "approval.waiting")]
    ApprovalWaiting,
    #[serde(rename = "gate.settled")]
    GateSettled,
    #[serde(rename = "release.drifted")]
    ReleaseDrifted,
    #[serde(rename = "certification.due")]
    CertificationDue,
    #[serde(rename = "certification.lapsed")]
    CertificationLapsed,
    #[serde(rename = "certification.suspended")]
    CertificationSuspended,
    #[serde(rename = "hold.placed")]
    HoldPlaced,
    #[serde(rename = "hold.lifted")]
    HoldLifted,
    #[serde(rename = "database.restored")]
    DatabaseRestored,
    /// Sent only on request, whatever the webhook's events.
    #[serde(rename = "webhook.test")]
    Test,
}

impl EventType {
    pub const SUBSCRIBABLE: &[Self] = &[
        Self::ApprovalWaiting,
        Self::GateSettled,
        Self::ReleaseDrifted,
        Self::CertificationDue,
        Self::CertificationLapsed,
        Self::CertificationSuspended,
        Self::HoldPlaced,
        Self::HoldLifted,
        Self::DatabaseRestored,
    ];

    /// The event that an audited action is, if any.
    fn of(action: &str) -> Option<Self> {
        Some(match action {
            "agent.change.submitted" => Self::ApprovalWaiting,
            "agent.gate.settled" => Self::GateSettled,
            "agent.certification.due" => Self::CertificationDue,
            "agent.certification.lapsed" => Self::CertificationLapsed,
            "agent.certification.suspended" => Self::CertificationSuspended,
            "hold.placed" => Self::HoldPlaced,
            "hold.lifted" => Self::HoldLifted,
            // Many sidecars may each tell of a restore, but it starts one epoch.
            "snapshot.epoch_started" => Self::DatabaseRestored,
            _ => return None,
        })
    }

    /// What its data takes from the detail of an audit entry.
    fn fields(self) -> &'static [&'static str] {
        match self {
            Self::ApprovalWaiting => &["kind", "environment", "version", "tier", "widens"],
            Self::GateSettled => &["status", "environment", "version", "failures"],
            Self::HoldPlaced | Self::HoldLifted => &["target", "environment"],
            Self::DatabaseRestored => &["epoch"],
            _ => &["environment", "version", "recertify_by", "reasons", "note"],
        }
    }
}

impl std::fmt::Display for EventType {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Announces the entries that a write is about to commit.
pub(crate) async fn announce_audited(tx: &Tx, entries: &[AuditEntry]) -> Result<()> {
    for entry in entries {
        let Some(event) = EventType::of(&entry.action) else { continue };
        let detail =
            event.fields().iter().map(|&field| (field.into(), entry.detail[field].clone()));
        let mut data = Value::Object(detail.collect::<Map<_, _>>());
        (data["id"], data["actor"], data["reason"]) =
            (json!(entry.subject), json!(entry.actor), json!(entry.reason));
        if event == EventType::ApprovalWaiting {
            // At a tier that needs no approval, the same write has approved it.
            let id: ChangeRequestId = serde_json::from_value(data["id"].clone())?;
            let request = changes::load(tx, id).await?;
            if request.pending().is_none() {
                continue;
            }
            data["upstream"] = match request.proposal {
                Proposal::Upstream { upstream, .. } => json!(upstream.name),
                Proposal::Planned { upstream, .. } => json!(upstream),
                _ => Value::Null,
            };
        }
        if event == EventType::GateSettled {
            let sql =
                "SELECT id FROM change_requests WHERE application_id = $1 AND gate_id::text = $2";
            let request = tx.query_opt(sql, &[&entry.application_id, &entry.subject]).await?;
            data["approval_id"] = json!(request.map(|row| row.get::<_, ChangeRequestId>(0)));
        }
        announce(tx, event, entry.application_id, data).await?;
    }
    Ok(())
}

/// Queues an event for each webhook that wants it. `data` is an object.
pub(crate) async fn announce(
    tx: &Tx,
    event: EventType,
    application: Option<ApplicationId>,
    data: Value,
) -> Result<()> {
    // The lock keeps a webhook from being deleted under a transaction that is not governance.
    let sql = "SELECT id FROM webhooks WHERE $1 = ANY (events) FOR KEY SHARE";
    for row in tx.query(sql, &[&event.to_string()]).await? {
        enqueue(tx, row.get(0), event, application, &data).await?;
    }
    Ok(())
}

pub(super) async fn enqueue(
    tx: &Tx,
    webhook: WebhookId,
    event: EventType,
    application: Option<ApplicationId>,
    data: &Value,
) -> Result<DeliveryId> {
    let sql =
        "SELECT name, (SELECT name FROM applications WHERE id = $2) FROM projects WHERE id = $1";
    let (names, mut data) = (tx.query_one(sql, &[&tx.project, &application]).await?, data.clone());
    data["project"] = json!(names.get::<_, &str>(0));
    data["application"] = json!(names.get::<_, Option<&str>>(1));
    data["application_id"] = json!(application);
    let sql = "WITH delivery AS (
                   INSERT INTO webhook_deliveries (id, webhook_id, event, created_at, data)
                   VALUES ($1, $2, $3, $4, $5) RETURNING id, project_id, webhook_id, created_at)
               INSERT INTO webhook_queue SELECT * FROM delivery";
    let id = DeliveryId(Uuid::now_v7());
    tx.execute(sql, &[&id, &webhook, &event.to_string(), &tx.now, &data]).await?;
    Ok(id)
}
