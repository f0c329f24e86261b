//! Keys: an agent's identity in one environment.

use jiff::Timestamp;
use remit_policy::{
    ids::{ApplicationId, KeyId},
    restore::Revoked,
    snapshot::{self, AgentId, Entry, EntryId, Scopes},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    Actor, Control, Denial, Event, Page, Paging, Result, Role, Write,
    applications::{self, Application},
    deployments, input,
    secret::{Hashed, Secret},
    tier_policy,
};

const TOOLS: &str = "tools:invoke";
const MODELS: &str = "models:invoke";
const MAX_SCOPES: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Key {
    pub id: KeyId,
    pub application_id: ApplicationId,
    pub environment: String,
    pub name: String,
    pub scopes: Vec<String>,
    pub created_by: String,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewKey {
    pub name: String,
    /// The application's first, by default.
    pub environment: Option<String>,
    /// A time or a date.
    pub expires_at: Option<String>,
    /// Naming only one of `tools:invoke` and `models:invoke` narrows the key to it. Any other scope
    /// is a label, and grants nothing.
    #[serde(default)]
    pub scopes: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct IssuedKey {
    #[serde(flatten)]
    pub key: Key,
    /// Always `agent`: a key opens nothing on this API.
    pub role: &'static str,
    /// Shown once.
    pub api_key: Secret,
}

pub async fn issue(
    control: &Control,
    actor: &Actor,
    application: &str,
    new: NewKey,
) -> Result<IssuedKey> {
    let mut tx = control.write(actor).await?;
    let result = async {
        let app = applications::concerned(&mut tx, application).await?;
        actor.require(Role::AUTHORS)?;
        app.record.may_operate(actor)?;
        input::label("name", &new.name)?;
        mint(&mut tx, &app, new).await
    }
    .await;
    tx.conclude(Event::new("application.key.issued", application), result).await
}

/// Gives a third party's agent an identity of its own.
pub async fn register_external_agent(
    control: &Control,
    actor: &Actor,
    application: &str,
    new: NewKey,
) -> Result<IssuedKey> {
    let mut tx = control.write(actor).await?;
    let result = async {
        let app = applications::concerned(&mut tx, application).await?;
        actor.require(&[Role::Admin])?;
        input::label("name", &new.name)?;
        mint(&mut tx, &app, NewKey { name: format!("app:{}:{}", app.name, new.name), ..new }).await
    }
    .await;
    tx.conclude(Event::new("application.key.issued", application), result).await
}

pub(crate) fn scopes(names: &[String]) -> Scopes {
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    Scopes { models: has(MODELS), tools: has(TOOLS) }
}

async fn mint(tx: &mut Write, app: &Application, new: NewKey) -> Result<IssuedKey> {
    let NewKey { name, environment, expires_at, mut scopes } = new;
    app.unretired()?;
    let environment = app.environment(
        environment.as_ref().or(app.record.environments.first()).map(String::as_str),
    )?;
    let expires_at = input::expiry(expires_at.as_deref(), tx.now)?;
    if scopes.len() > MAX_SCOPES {
        return Err(Denial::invalid(format!("scopes: at most {MAX_SCOPES}")).into());
    }
    scopes.iter().try_for_each(|scope| input::label("scopes", scope))?;
    // As a mere label, a misspelling would leave the key wider than was meant.
    let is_near_miss = |scope: &&String| {
        let lower = scope.to_lowercase();
        let alike =
            lower.contains("invoke") && (lower.starts_with("tool") || lower.starts_with("model"));
        alike && *scope != TOOLS && *scope != MODELS
    };
    if let Some(scope) = scopes.iter().find(is_near_miss) {
        return Err(
            Denial::invalid(format!("scopes: write {TOOLS} or {MODELS}, not {scope}")).into()
        );
    }
    if !scopes.iter().any(|scope| scope == TOOLS || scope == MODELS) {
        scopes.splice(..0, [TOOLS.into(), MODELS.into()]);
    }
    let (api_key, id) = (Secret::key()?, KeyId(Uuid::now_v7()));
    let agent = AgentId { application: app.id, environment: environment.clone(), gate: None };
    let entry = snapshot::Key {
        id,
        hash: api_key.hash(),
        agent,
        expires_at,
        scopes: self::scopes(&scopes),
    };
    tx.publish(Entry::Key(entry.into())).await?;
    let policy = tier_policy::load(tx).await?;
    deployments::publish(tx, &policy, app, &environment).await?;

    let (created_by, created_at) = (tx.actor.name.clone(), tx.now);
    let key = Key {
        id,
        application_id: app.id,
        environment,
        name,
        scopes,
        created_by,
        created_at,
        expires_at,
        revoked_at: None,
    };
    tx.insert("keys", &Hashed { row: &key, hash: api_key.hash() }).await?;
    tx.audit(Event::new("application.key.issued", id).application(app.id).detail(&key)).await?;
    Ok(IssuedKey { key, role: "agent", api_key })
}

/// Newest first.
pub async fn list(
    control: &Control,
    actor: &Actor,
    application: &str,
    paging: &Paging,
) -> Result<Page<Key>> {
    let tx = control.read(actor.project).await?;
    let app = applications::load(&tx, application).await?;
    let sql = "SELECT * FROM keys WHERE application_id = $1 AND id < $2 ORDER BY id DESC LIMIT $3";
    let rows = tx.all(sql, &[&app.id, &paging.before_id()?, &paging.fetch()?]).await?;
    Ok(paging.page(rows, |key: &Key| key.id))
}

pub async fn revoke(control: &Control, actor: &Actor, application: &str, id: KeyId) -> Result<Key> {
    let event = Event::new("application.key.revoked", id);
    let mut tx = control.write(actor).await?;
    let result = async {
        let app = applications::concerned(&mut tx, application).await?;
        if !actor.has(Role::Operator) {
            app.record.may_operate(actor)?;
        }
        let found = tx
            .first("SELECT * FROM keys WHERE id = $1 AND application_id = $2", &[&id, &app.id])
            .await?;
        let mut key: Key = found.ok_or_else(|| {
            Denial::not_found("key_not_found", format!("{} has no key {id}.", app.name))
        })?;
        if withdraw(&mut tx, id).await?.is_some() {
            key.revoked_at = Some(tx.now);
            tx.revoked(Revoked::Key(id)).await?;
            tx.audit(event.clone().application(app.id).detail(json!({"name": key.name}))).await?;
        }
        Ok(key)
    }
    .await;
    tx.conclude(event, result).await
}

/// Ends a key that is still good, and gives its application.
pub(crate) async fn withdraw(tx: &mut Write, id: KeyId) -> Result<Option<ApplicationId>> {
    let sql = "UPDATE keys SET revoked_at = $2 WHERE id = $1 AND revoked_at IS NULL
               RETURNING decode(hash, 'hex'), application_id";
    let Some(key) = tx.query_opt(sql, &[&id, &tx.now]).await? else { return Ok(None) };
    tx.unpublish(EntryId::Key(key.get(0))).await?;
    Ok(Some(key.get(1)))
}
