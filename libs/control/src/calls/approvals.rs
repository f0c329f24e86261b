//! Calls that a rule holds for a person. An approval covers one identical call, once.

use std::{pin::pin, time::Duration};

use jiff::{SignedDuration, Timestamp};
use remit_policy::{
    approval::{ApprovalAnswer, ApprovalRequest, MAX_ARGUMENT_BYTES},
    digest::Digest,
    governance::denial::Stamp,
    ids::{ApplicationId, GateId, ReleaseId},
};
use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};
use tokio::time::{Instant, timeout_at};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    Actor, Control, Denial, Event, Paging, ProjectId, Result, Role, Tx,
    changes::{Decision, Verdict},
    input,
    ledger::{name, text},
    link::DECISION_CHANNEL,
    sidecar_tokens::SidecarToken,
    webhooks::events::{EventType, announce},
};

/// How long a request waits for a decision, and then how long an approval waits to be used.
const LIFETIME: SignedDuration = SignedDuration::from_hours(1);
/// How long a rejection answers the identical call, so that a looping agent cannot ask again.
const REJECTION_LIFETIME: SignedDuration = SignedDuration::from_mins(10);
/// For one application in one environment. Its gates count apart, and cannot crowd it out.
const MAX_PENDING: i64 = 20;
const POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schema(as = CallApprovalState)]
pub enum State {
    Pending,
    Approved,
    Rejected,
    /// The call has passed.
    Used,
    /// It was not decided, or not used, in time.
    Expired,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct CallApproval {
    pub id: Uuid,
    /// Always `call`.
    pub kind: String,
    pub state: State,
    pub application: String,
    pub application_id: ApplicationId,
    pub environment: String,
    /// The release's version.
    pub release: Option<String>,
    pub release_id: ReleaseId,
    /// The gate that made the call.
    pub gate_id: Option<GateId>,
    /// `upstream.tool`
    pub tool: String,
    /// Exactly what the tool would be given.
    #[schema(value_type = Object)]
    pub arguments: Box<RawValue>,
    pub rule: String,
    pub run: Option<String>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub decided: Option<Stamp>,
}

/// `$1` is the time.
const SELECT: &str = "SELECT * FROM (
    SELECT id, 'call' AS kind, application_id, environment, release_id, gate_id, tool,
        arguments::json, rule, run, created_at, expires_at, decided, state AS stored,
        CASE WHEN state IN ('pending', 'approved') AND expires_at <= $1 THEN 'expired' ELSE state END AS state,
        (SELECT name FROM applications WHERE id = application_id) AS application,
        (SELECT version FROM releases WHERE id = release_id) AS release
    FROM call_approvals) AS approvals";

pub(crate) async fn find(tx: &Tx, id: Uuid) -> Result<Option<CallApproval>> {
    tx.first(&format!("{SELECT} WHERE id = $2"), &[&tx.now, &id]).await
}

/// Newest first.
pub(crate) async fn list(
    tx: &Tx,
    application: Option<ApplicationId>,
    state: State,
    paging: &Paging,
) -> Result<Vec<CallApproval>> {
    let stored =
        if state == State::Expired { vec![State::Pending, State::Approved] } else { vec![state] };
    let stored: Vec<_> = stored.iter().map(State::to_string).collect();
    let sql = format!(
        "{SELECT} WHERE id < $2 AND ($3::uuid IS NULL OR application_id = $3) AND stored = ANY($4) AND state = $5
         ORDER BY id DESC LIMIT $6"
    );
    tx.all(
        &sql,
        &[
            &tx.now,
            &paging.before_id()?,
            &application,
            &stored,
            &state.to_string(),
            &paging.fetch()?,
        ],
    )
    .await
}

/// Answers a sidecar as soon as there is a decision, or when its wait is over.
pub async fn request(
    control: &Control,
    token: &SidecarToken,
    request: &ApprovalRequest,
) -> Result<ApprovalAnswer> {
    token.require(&request.agent)?;
    if request.arguments.len() > MAX_ARGUMENT_BYTES {
        return Err(
            Denial::invalid(format!("arguments: at most {MAX_ARGUMENT_BYTES} bytes")).into()
        );
    }
    remit_policy::digest::canonical(&request.arguments)?;
    let seat = control.hub().waiting.try_acquire();
    let wait = if seat.is_ok() { request.wait_seconds.into() } else { 0 };
    let deadline = Instant::now() + Duration::from_secs(wait).min(LIFETIME.unsigned_abs());
    loop {
        let mut decided = pin!(control.hub().decisions.notified());
        decided.as_mut().enable();
        let answer = ask(control, token.project_id, request).await?;
        if !matches!(answer, ApprovalAnswer::Pending { .. }) || Instant::now() >= deadline {
            return Ok(answer);
        }
        timeout_at(deadline.min(Instant::now() + POLL), decided).await.ok();
    }
}

/// Uses an approval up, or joins or opens a request. An application's calls do this one at a time.
async fn ask(
    control: &Control,
    project: ProjectId,
    request: &ApprovalRequest,
) -> Result<ApprovalAnswer> {
    let ApprovalRequest { agent, release, tool, arguments, rule, run, .. } = request;
    let digest = Digest::of(json!([agent, release, tool, arguments]).to_string());
    let _turn = control.hub().admitting.acquire().await;
    let tx = control.transaction(project).await?;
    tx.execute("SELECT pg_advisory_xact_lock(4, hashtext($1::uuid::text))", &[&agent.application])
        .await?;
    let sql = "SELECT id, state, decided->>'reason' FROM call_approvals
               WHERE application_id = $1 AND expires_at > $2 AND digest = $3 AND state <> 'used'
               ORDER BY id LIMIT 1";
    if let Some(row) = tx.query_opt(sql, &[&agent.application, &tx.now, &digest]).await? {
        let (id, reason): (_, Option<String>) = (row.get(0), row.get(2));
        return Ok(match row.get(1) {
            "approved" => {
                tx.execute("UPDATE call_approvals SET state = 'used' WHERE id = $1", &[&id])
                    .await?;
                tx.commit().await?;
                ApprovalAnswer::Granted { id }
            }
            "rejected" => ApprovalAnswer::Rejected { id, reason: reason.unwrap_or_default() },
            _ => ApprovalAnswer::Pending { id },
        });
    }
    let id = Uuid::now_v7();
    let opened = tx
        .execute(
            "INSERT INTO call_approvals (id, application_id, environment, release_id, gate_id, tool,
                 arguments, digest, rule, run, state, created_at, expires_at)
             SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, 'pending', $11, $12
             WHERE $13 > (SELECT count(*) FROM call_approvals
                 WHERE application_id = $2 AND environment = $3 AND expires_at > $11
                     AND state = 'pending' AND (gate_id IS NULL) = ($5::uuid IS NULL))",
            &[
                &id,
                &agent.application,
                &name(agent.environment.as_str().into()),
                release,
                &agent.gate.as_ref().map(|(gate, _)| gate),
                &text(tool.into()),
                arguments,
                &digest,
                &text(rule.into()),
                &run.as_deref().map(|run| name(run.into())),
                &tx.now,
                &(tx.now + LIFETIME),
                &MAX_PENDING,
            ],
        )
        .await?;
    if opened == 0 {
        return Ok(ApprovalAnswer::TooMany);
    }
    // The arguments stay here, for those who may sign in.
    let data = json!({
        "id": id, "kind": "call", "environment": name(agent.environment.as_str().into()),
        "tool": text(tool.into()), "rule": text(rule.into()), "expires_at": tx.now + LIFETIME,
    });
    announce(&tx, EventType::ApprovalWaiting, Some(agent.application), data).await?;
    tx.commit().await?;
    Ok(ApprovalAnswer::Pending { id })
}

pub(crate) async fn decide(
    control: &Control,
    actor: &Actor,
    id: Uuid,
    Decision { decision, reason }: Decision,
) -> Result<CallApproval> {
    let (action, state, lifetime) = if decision == Verdict::Approve {
        ("agent.call.approved", State::Approved, LIFETIME)
    } else {
        ("agent.call.rejected", State::Rejected, REJECTION_LIFETIME)
    };
    let (event, reason) = (Event::new(action, id), input::note("reason", reason)?);
    let mut tx = control.write(actor).await?;
    let result = async {
        let missing =
            || Denial::not_found("approval_not_found", format!("No approval has the id {id}."));
        let call = find(&tx, id).await?.ok_or_else(missing)?;
        tx.concerns = Some(call.application_id);
        actor.require_as("approver_role_required", Role::APPROVERS)?;
        if state == State::Rejected && reason.is_none() {
            return Err(Denial::invalid("reason: say why it is rejected; the agent is told").into());
        }
        if call.state != State::Pending {
            let message =
                format!("This call's approval is {}, so it cannot be decided.", call.state);
            return Err(Denial::conflict("conflict", message).into());
        }
        let (stamp, expires_at) = (tx.stamp(reason.clone()), tx.now + lifetime);
        let sql =
            "UPDATE call_approvals SET state = $2, decided = $3, expires_at = $4 WHERE id = $1";
        tx.execute(sql, &[&id, &state.to_string(), &json!(stamp), &expires_at]).await?;
        tx.execute("SELECT pg_notify($1, '')", &[&DECISION_CHANNEL]).await?;
        // The audit log is kept for ever and goes to other systems, so it gets only a fingerprint.
        let detail = json!({
            "environment": call.environment, "release": call.release, "tool": call.tool,
            "arguments_sha256": Digest::of(call.arguments.get()),
        });
        tx.audit(event.clone().application(call.application_id).reason(reason).detail(detail))
            .await?;
        Ok(CallApproval { state, expires_at, decided: Some(stamp), ..call })
    }
    .await;
    tx.conclude(event, result).await
}
