//! The messages that bring a sidecar up to date.

use std::sync::Arc;

use bytes::Bytes;
use remit_policy::{
    digest::Digest,
    ids::ApplicationId,
    snapshot::{AgentId, Version},
};
use serde_json::json;

use super::{head, restore::Issuer};
use crate::{
    Control, Denial, Result,
    evidence::{audit, signing::KeyFile},
    sidecar_tokens::SidecarToken,
};

/// About how much of a delta goes in one message.
const PART_BYTES: usize = 64 << 10;

impl SidecarToken {
    /// Equal for tokens that see the same entries.
    pub(super) fn scope(&self) -> Digest {
        Digest::of(json!([self.project_id, self.environments, self.applications]).to_string())
    }

    pub(crate) fn covers(&self, environment: &str, application: Option<ApplicationId>) -> bool {
        self.sees(Some(environment), application)
    }

    /// Whether it is sent what concerns these. `None` concerns all.
    pub(super) fn sees(
        &self,
        environment: Option<&str>,
        application: Option<ApplicationId>,
    ) -> bool {
        let environments = self.environments.as_ref().zip(environment);
        let applications = self.applications.as_ref().zip(application);
        environments.is_none_or(|(names, environment)| names.iter().any(|name| name == environment))
            && applications.is_none_or(|(ids, id)| ids.contains(&id))
    }

    /// Whether it serves everything that these concern, and not only a part.
    pub(super) fn spans(
        &self,
        environment: Option<&str>,
        application: Option<ApplicationId>,
    ) -> bool {
        self.sees(environment, application)
            && (environment.is_some() || self.environments.is_none())
            && (application.is_some() || self.applications.is_none())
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
    pub messages: Arc<[Bytes]>,
}

/// A `FromAdmin::Delta` and its parts, spliced together from the stored JSON without parsing it.
pub(super) async fn load(
    control: &Control,
    keys: &KeyFile,
    token: &SidecarToken,
    from: Version,
) -> Result<Encoded> {
    let _turn = control.hub().loading.acquire().await;
    let tx = control.read(token.project_id).await?;
    let to = head(&tx).await?;
    let from = if from.epoch == to.epoch { from } else { Version::default() };
    let rows = tx
        .query(
            "SELECT entry, CASE WHEN entry IS NULL THEN id END FROM snapshot_entries
             WHERE sequence > $1 AND sequence <= $2 AND (entry IS NOT NULL OR $1 > 0)
                 AND (environment = ANY($3) OR environment IS NULL OR $3 IS NULL)
                 AND (application_id = ANY($4) OR application_id IS NULL OR $4 IS NULL)",
            &[&from.sequence, &to.sequence, &token.environments, &token.applications],
        )
        .await?;
    let (mut messages, mut put, mut bytes) = (Vec::new(), Vec::new(), 0);
    let entries = || rows.iter().filter_map(|row| row.get::<_, Option<&str>>(0));
    for entry in entries() {
        if bytes >= PART_BYTES {
            messages.push(format!(r#"{{"part":[{}]}}"#, put.join(",")));
            (put, bytes) = Default::default();
        }
        put.push(entry);
        bytes += entry.len();
    }
    let remove: Vec<&str> = rows.iter().filter_map(|row| row.get(1)).collect();
    messages.push(format!(
        r#"{{"delta":{{"from":{},"to":{},"put":[{}],"remove":[{}],"checkpoint":{},"receipts":{}}}}}"#,
        json!(from),
        json!(to),
        put.join(","),
        remove.join(","),
        json!(audit::sign(&tx, keys).await?),
        json!(Issuer::new(keys, tx.project)?.issue(entries())?),
    ));
    Ok(Encoded { to, messages: messages.into_iter().map(Bytes::from).collect() })
}
