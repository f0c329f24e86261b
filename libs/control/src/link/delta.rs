//! The message that brings a sidecar up to date.

use bytes::Bytes;
use remit_policy::{
    digest::Digest,
    ids::ApplicationId,
    snapshot::{AgentId, Version},
};
use serde_json::json;

use super::head;
use crate::{Control, Denial, Result, sidecar_tokens::SidecarToken};

impl SidecarToken {
    /// Equal for tokens that see the same entries.
    pub(super) fn scope(&self) -> Digest {
        Digest::of(json!([self.project_id, self.environments, self.applications]).to_string())
    }

    pub(crate) fn covers(&self, environment: &str, application: Option<ApplicationId>) -> bool {
        let applications = self.applications.as_ref().zip(application);
        self.environments.as_ref().is_none_or(|names| names.iter().any(|name| name == environment))
            && applications.is_none_or(|(ids, id)| ids.contains(&id))
    }

    /// Refuses a sidecar that asks on behalf of an agent which it does not serve.
    pub(crate) fn require(&self, agent: &AgentId) -> Result<(), Denial> {
        if self.covers(&agent.environment, Some(agent.application)) {
            return Ok(());
        }
        Err(Denial::forbidden(
            "forbidden",
            "This sidecar token does not cover that application there.",
        ))
    }
}

#[derive(Clone)]
pub(super) struct Encoded {
    pub to: Version,
    pub message: Bytes,
}

/// A `FromAdmin::Delta`, spliced together from the stored JSON without parsing it.
pub(super) async fn load(
    control: &Control,
    token: &SidecarToken,
    from: Version,
) -> Result<Encoded> {
    let _turn = control.hub().loading.acquire().await;
    let tx = control.read(token.project_id).await?;
    let to = head(&tx).await?;
    let from = if from.epoch == to.epoch { from } else { Version::default() };
    let row = tx
        .query_one(
            "SELECT coalesce(string_agg(entry, ','), ''),
                 coalesce(string_agg(id, ',') FILTER (WHERE entry IS NULL AND $1::int8 > 0), '')
             FROM snapshot_entries
             WHERE sequence > $1 AND sequence <= $2
                 AND (environment = ANY($3) OR environment IS NULL OR $3 IS NULL)
                 AND (application_id = ANY($4) OR application_id IS NULL OR $4 IS NULL)",
            &[&from.sequence, &to.sequence, &token.environments, &token.applications],
        )
        .await?;
    let (put, remove): (&str, &str) = (row.get(0), row.get(1));
    let message = format!(
        r#"{{"delta":{{"from":{},"to":{},"put":[{put}],"remove":[{remove}]}}}}"#,
        json!(from),
        json!(to)
    );
    Ok(Encoded { to, message: message.into() })
}
