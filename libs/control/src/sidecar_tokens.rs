//! The tokens that sidecars connect with, and what each lets them see.

use jiff::Timestamp;
use remit_policy::{governance::TokenId, ids::ApplicationId, restore::Revoked};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    Actor, Control, Denial, Event, Page, Paging, ProjectId, Result, Role, applications, input,
    secret::{self, Hashed, Secret},
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SidecarToken {
    pub id: TokenId,
    pub project_id: ProjectId,
    pub name: String,
    /// Null for all.
    pub environments: Option<Vec<String>>,
    /// Null for all.
    pub applications: Option<Vec<ApplicationId>>,
    pub created_by: String,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSidecarToken {
    pub name: String,
    pub environments: Option<Vec<String>>,
    /// Ids or names.
    pub applications: Option<Vec<String>>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct IssuedSidecarToken {
    #[serde(flatten)]
    pub record: SidecarToken,
    /// Shown once.
    pub token: Secret,
}

pub async fn authenticate(control: &Control, bearer: &Secret) -> Result<SidecarToken> {
    Ok(secret::find(control, "sidecar_tokens", bearer).await?.1)
}

pub async fn issue(
    control: &Control,
    actor: &Actor,
    new: NewSidecarToken,
) -> Result<IssuedSidecarToken> {
    let attempt = Event::new("sidecar_token.issued", &new.name);
    let mut tx = control.write(actor).await?;
    let result = async {
        actor.require(&[Role::Admin])?;
        input::label("name", &new.name)?;
        for environment in new.environments.iter().flatten() {
            input::name("environments", environment, "._-")?;
        }
        let mut applications = Vec::new();
        for application in new.applications.iter().flatten() {
            applications.push(applications::load(&tx, application).await?.id);
        }
        let record = SidecarToken {
            id: TokenId(Uuid::now_v7()),
            project_id: tx.project,
            name: new.name,
            environments: new.environments,
            applications: new.applications.map(|_| applications),
            created_by: actor.name.clone(),
            created_at: tx.now,
            revoked_at: None,
        };
        let token = Secret::generate("remit_sidecar")?;
        tx.insert("sidecar_tokens", &Hashed { row: &record, hash: token.hash() }).await?;
        tx.audit(Event::new("sidecar_token.issued", record.id).detail(&record)).await?;
        Ok(IssuedSidecarToken { record, token })
    }
    .await;
    tx.conclude(attempt, result).await
}

pub async fn list(control: &Control, actor: &Actor, paging: &Paging) -> Result<Page<SidecarToken>> {
    let sql = "SELECT * FROM sidecar_tokens WHERE id < $1 ORDER BY id DESC LIMIT $2";
    let tx = control.read(actor.project).await?;
    let rows = tx.all(sql, &[&paging.before_id()?, &paging.fetch()?]).await?;
    Ok(paging.page(rows, |token: &SidecarToken| token.id))
}

pub async fn revoke(control: &Control, actor: &Actor, id: TokenId) -> Result<SidecarToken> {
    let event = Event::new("sidecar_token.revoked", id);
    let mut tx = control.write(actor).await?;
    let result = async {
        actor.require(&[Role::Admin])?;
        let found = tx.first("SELECT * FROM sidecar_tokens WHERE id = $1", &[&id]).await?;
        let mut token: SidecarToken = found.ok_or_else(|| {
            Denial::not_found("token_not_found", format!("No sidecar token has the id {id}."))
        })?;
        if token.revoked_at.is_none() {
            token.revoked_at = Some(tx.now);
            tx.update("sidecar_tokens", &token).await?;
            tx.revoked(Revoked::SidecarToken(id)).await?;
            tx.audit(event.clone()).await?;
        }
        Ok(token)
    }
    .await;
    tx.conclude(event, result).await
}
