//! The endpoints that hear of a project's events.

pub mod address;
pub mod deliveries;
pub mod events;
pub mod queue;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;
use utoipa::ToSchema;
use uuid::Uuid;

use self::{address::Reach, events::EventType};
use crate::{
    Actor, Control, Denial, Event, Page, Paging, Result, Role, Tx, Write, input, secret::Secret,
};

const MAX_WEBHOOKS: i64 = 20;
const MAX_URL_CHARS: usize = 2000;
/// All that may be shown.
const SELECT: &str =
    "SELECT id, name, origin, format, events, rotated_at, created_by, created_at FROM webhooks";

remit_policy::ids! { WebhookId, DeliveryId }

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schema(as = WebhookFormat)]
pub enum Format {
    #[default]
    Json,
    /// A message for one of Slack's incoming webhooks.
    Slack,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Webhook {
    pub id: WebhookId,
    pub name: String,
    /// The URL's scheme, host and port. The rest may be a secret, and is never shown.
    pub origin: String,
    pub format: Format,
    pub events: Vec<EventType>,
    pub rotated_at: Option<Timestamp>,
    pub created_by: String,
    pub created_at: Timestamp,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWebhook {
    pub name: String,
    /// Where to post.
    pub url: Secret,
    /// `json` by default.
    pub format: Option<Format>,
    /// All by default.
    pub events: Option<Vec<EventType>>,
}

/// What is left out stays as it is.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookEdit {
    /// Where to post, pending deliveries too.
    pub url: Option<Secret>,
    pub format: Option<Format>,
    pub events: Option<Vec<EventType>>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct WebhookWithSecret {
    #[serde(flatten)]
    pub webhook: Webhook,
    /// Verifies its signatures. Shown once.
    pub secret: Secret,
}

pub async fn list(control: &Control, actor: &Actor, paging: &Paging) -> Result<Page<Webhook>> {
    let sql = format!("{SELECT} WHERE id < $1 ORDER BY id DESC LIMIT $2");
    let tx = control.read(actor.project).await?;
    let rows = tx.all(&sql, &[&paging.before_id()?, &paging.fetch()?]).await?;
    Ok(paging.page(rows, |webhook: &Webhook| webhook.id))
}

pub async fn get(control: &Control, actor: &Actor, webhook: &str) -> Result<Webhook> {
    load(&control.read(actor.project).await?, webhook).await
}

pub async fn create(
    control: &Control,
    actor: &Actor,
    new: NewWebhook,
) -> Result<WebhookWithSecret> {
    let event = Event::new("webhook.created", &new.name);
    let mut tx = control.write(actor).await?;
    let result = async {
        actor.require(&[Role::Admin])?;
        input::name("name", &new.name, "._-")?;
        let webhook = Webhook {
            id: WebhookId(Uuid::now_v7()),
            name: new.name,
            origin: origin(&new.url)?,
            format: new.format.unwrap_or_default(),
            events: subscription(new.events.as_deref().unwrap_or(EventType::SUBSCRIBABLE))?,
            rotated_at: None,
            created_by: actor.name.clone(),
            created_at: tx.now,
        };
        let sql = "SELECT count(*), coalesce(bool_or($1 IN (name, id::text)), false) FROM webhooks";
        let others = tx.query_one(sql, &[&webhook.name]).await?;
        if others.get(1) {
            let message = format!("A webhook is already called {}.", webhook.name);
            return Err(Denial::conflict("conflict", message).into());
        }
        if others.get::<_, i64>(0) >= MAX_WEBHOOKS {
            let message = format!("A project has at most {MAX_WEBHOOKS} webhooks. Delete one.");
            return Err(Denial::conflict("conflict", message).into());
        }
        let (mut row, secret) = (json!(webhook), new_secret()?);
        (row["url"], row["secret"]) = (json!(new.url), json!(secret));
        tx.insert("webhooks", &row).await?;
        tx.audit(event.clone().detail(&webhook)).await?;
        Ok(WebhookWithSecret { webhook, secret })
    }
    .await;
    tx.conclude(event, result).await
}

pub async fn update(
    control: &Control,
    actor: &Actor,
    webhook: &str,
    edit: WebhookEdit,
) -> Result<Webhook> {
    administer(control, actor, "webhook.updated", webhook, async |tx, webhook| {
        if let Some(url) = &edit.url {
            webhook.origin = origin(url)?;
            tx.update("webhooks", &json!({"id": webhook.id, "url": url})).await?;
        }
        webhook.format = edit.format.unwrap_or(webhook.format);
        webhook.events = subscription(edit.events.as_ref().unwrap_or(&webhook.events))?;
        tx.update("webhooks", &*webhook).await?;
        Ok(webhook.clone())
    })
    .await
}

/// Gives it a new secret. For a day the old one signs too, so that the receiver can follow.
pub async fn rotate(control: &Control, actor: &Actor, webhook: &str) -> Result<WebhookWithSecret> {
    administer(control, actor, "webhook.rotated", webhook, async |tx, webhook| {
        let secret = new_secret()?;
        let sql = "UPDATE webhooks SET previous_secret = secret, secret = $2, rotated_at = $3
                   WHERE id = $1";
        tx.execute(sql, &[&webhook.id, &secret.expose(), &tx.now]).await?;
        webhook.rotated_at = Some(tx.now);
        Ok(WebhookWithSecret { webhook: webhook.clone(), secret })
    })
    .await
}

/// Its deliveries go with it, pending or not.
pub async fn delete(control: &Control, actor: &Actor, webhook: &str) -> Result<Webhook> {
    administer(control, actor, "webhook.deleted", webhook, async |tx, webhook| {
        tx.execute("DELETE FROM webhooks WHERE id = $1", &[&webhook.id]).await?;
        Ok(webhook.clone())
    })
    .await
}

/// Does something to a webhook, and audits it as it then is.
async fn administer<T>(
    control: &Control,
    actor: &Actor,
    action: &'static str,
    webhook: &str,
    step: impl AsyncFnOnce(&Write, &mut Webhook) -> Result<T>,
) -> Result<T> {
    let mut tx = control.write(actor).await?;
    let mut attempt = Event::new(action, "webhook");
    let result = async {
        let mut webhook = load(&tx, webhook).await?;
        attempt = Event::new(action, &webhook.name);
        actor.require(&[Role::Admin])?;
        let done = step(&tx, &mut webhook).await?;
        tx.audit(attempt.clone().detail(&webhook)).await?;
        Ok(done)
    }
    .await;
    tx.conclude(attempt, result).await
}

/// By id or name.
async fn load(tx: &Tx, webhook: &str) -> Result<Webhook> {
    let missing =
        || Denial::not_found("webhook_not_found", format!("No webhook is called {webhook}."));
    let found = tx.first(&format!("{SELECT} WHERE $1 IN (name, id::text)"), &[&webhook]).await?;
    Ok(found.ok_or_else(missing)?)
}

/// Checks a URL, and gives the part that may be shown. No error quotes the rest.
fn origin(url: &Secret) -> Result<String, Denial> {
    input::text("url", url.expose(), MAX_URL_CHARS)?;
    let url = Url::parse(url.expose()).map_err(|error| Denial::invalid(format!("url: {error}")))?;
    if !matches!(url.scheme(), "https" | "http") {
        return Err(Denial::invalid("url: must start with https:// or http://"));
    }
    if address::literal(&url).is_some_and(|address| Reach::of(address) == Reach::Never) {
        return Err(Denial::invalid("url: no webhook may reach a link-local or metadata address"));
    }
    Ok(url.origin().ascii_serialization())
}

/// In order, and each once.
fn subscription(events: &[EventType]) -> Result<Vec<EventType>, Denial> {
    let chosen = EventType::SUBSCRIBABLE.iter().copied().filter(|event| events.contains(event));
    let chosen: Vec<_> = chosen.collect();
    if chosen.is_empty() {
        return Err(Denial::invalid("events: name at least one, besides webhook.test"));
    }
    Ok(chosen)
}

/// Standard Webhooks reads what follows `whsec_` as Base64, which 48 hexadecimal digits are too.
fn new_secret() -> Result<Secret> {
    Secret::generate("whsec")
}
