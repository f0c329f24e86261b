//! People and services, their roles, and their tokens.

pub mod single_sign_on;

use jiff::Timestamp;
use remit_policy::{
    governance::{PrincipalId, TokenId},
    restore::Revoked,
};
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use serde_json::json;
use utoipa::ToSchema;
use uuid::Uuid;

use self::single_sign_on::Identity;
use crate::{
    Actor, Control, Denial, Event, Page, Paging, ProjectId, Result, Role, Tx, Write, input,
    secret::{self, Hashed, Secret},
};

pub const TOKEN_PREFIX: &str = "remit_token";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PrincipalKind {
    #[default]
    #[serde(alias = "human", alias = "user")]
    Person,
    Service,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Principal {
    pub id: PrincipalId,
    pub name: String,
    pub kind: PrincipalKind,
    pub roles: Vec<Role>,
    pub disabled: bool,
    /// For a person who signs in through the identity provider, which then sets their roles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    pub created_at: Timestamp,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPrincipal {
    pub name: String,
    #[serde(default)]
    pub kind: PrincipalKind,
    #[serde(default, deserialize_with = "roles")]
    pub roles: Option<Vec<Role>>,
}

impl NewPrincipal {
    pub fn person(name: impl Into<String>, roles: Vec<Role>) -> Self {
        Self { name: name.into(), kind: PrincipalKind::Person, roles: Some(roles) }
    }
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PrincipalPatch {
    #[serde(default, deserialize_with = "roles")]
    pub roles: Option<Vec<Role>>,
    pub disabled: Option<bool>,
}

/// Also takes the names that other platforms give these roles.
fn roles<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<Role>>, D::Error> {
    let mut roles = std::collections::BTreeSet::new();
    for name in Vec::<String>::deserialize(input)? {
        match name.as_str() {
            "tenant_admin" => roles.extend([Role::Admin]),
            "security_officer" => roles.extend([Role::Governance, Role::Operator]),
            "application_owner" => roles.extend([Role::Developer]),
            _ => roles.extend([Role::deserialize(json!(name)).map_err(D::Error::custom)?]),
        }
    }
    Ok(Some(roles.into_iter().collect()))
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CreatedPrincipal {
    #[serde(flatten)]
    pub principal: Principal,
    /// Its first token. Shown once.
    pub token: Secret,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: TokenId,
    pub project_id: ProjectId,
    pub principal: String,
    pub name: String,
    /// Who issued it, who issued their token, and so on. It cannot approve their changes.
    pub issuers: Vec<String>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: Option<String>,
    /// A time or a date.
    pub expires_at: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct IssuedToken {
    #[serde(flatten)]
    pub record: Token,
    /// Shown once.
    pub token: Secret,
}

pub async fn authenticate(control: &Control, token: &Secret) -> Result<Actor> {
    Ok(bearer(control, token).await?.1)
}

pub(crate) async fn bearer(control: &Control, token: &Secret) -> Result<(Token, Actor)> {
    let (tx, token): (_, Token) = secret::find(control, "tokens", token).await?;
    secret::enter(&tx, token.project_id).await?;
    let actor = holder(&tx, &token).await?;
    Ok((token, actor))
}

/// Who acts with an unrevoked token, unless it has expired or they are disabled.
pub(crate) async fn holder(tx: &Tx, token: &Token) -> Result<Actor> {
    let Principal { name, kind, roles, disabled, identity, .. } =
        load(tx, &token.principal).await?;
    // Others may read with no role, but here it means that the provider no longer admits them.
    let dropped = identity.is_some() && roles.is_empty();
    if disabled || dropped || token.expires_at.is_some_and(|end| end <= tx.now) {
        return Err(secret::unauthenticated());
    }
    let human = kind == PrincipalKind::Person;
    Ok(Actor { project: token.project_id, name, roles, human, issuers: token.issuers.clone() })
}

/// By id or name.
pub(crate) async fn find(tx: &Tx, who: &str) -> Result<Option<Principal>> {
    tx.first(
        "SELECT * FROM principals WHERE name = $1 OR id = $2",
        &[&who, &who.parse::<Uuid>().ok()],
    )
    .await
}

async fn load(tx: &Tx, who: &str) -> Result<Principal> {
    let missing =
        || Denial::not_found("principal_not_found", format!("No principal is called {who}."));
    Ok(find(tx, who).await?.ok_or_else(missing)?)
}

pub async fn get(control: &Control, actor: &Actor, who: &str) -> Result<Principal> {
    load(&control.read(actor.project).await?, who).await
}

pub async fn list(control: &Control, actor: &Actor, paging: &Paging) -> Result<Page<Principal>> {
    let sql = "SELECT * FROM principals WHERE name > coalesce($1, '') ORDER BY name LIMIT $2";
    let rows =
        control.read(actor.project).await?.all(sql, &[&paging.after, &paging.fetch()?]).await?;
    Ok(paging.page(rows, |principal: &Principal| principal.name.clone()))
}

/// An administrator manages everyone but the platform's administrators.
pub fn may_manage(actor: &Actor, roles: &[Role]) -> Result<(), Denial> {
    actor.require(&[if roles.contains(&Role::PlatformAdmin) {
        Role::PlatformAdmin
    } else {
        Role::Admin
    }])
}

pub async fn create(
    control: &Control,
    actor: &Actor,
    new: NewPrincipal,
) -> Result<CreatedPrincipal> {
    let attempt = Event::new("principal.created", &new.name);
    let mut tx = control.write(actor).await?;
    let result = async {
        let (principal, token) = (add(&mut tx, new).await?, Secret::generate(TOKEN_PREFIX)?);
        store_token(&mut tx, &principal, NewToken::default(), &token).await?;
        Ok(CreatedPrincipal { principal, token })
    }
    .await;
    tx.conclude(attempt, result).await
}

pub(crate) async fn add(tx: &mut Write, new: NewPrincipal) -> Result<Principal> {
    add_as(tx, new, None).await
}

async fn add_as(
    tx: &mut Write,
    new: NewPrincipal,
    identity: Option<Identity>,
) -> Result<Principal> {
    let NewPrincipal { name, kind, roles } = new;
    let roles = roles.unwrap_or_default();
    input::label("name", &name)?;
    may_manage(&tx.actor, &roles)?;
    if name == Actor::SYSTEM || name.contains('/') || name.parse::<Uuid>().is_ok() {
        return Err(Denial::invalid("name: cannot be `system` or a UUID, or hold a slash").into());
    }
    if find(tx, &name).await?.is_some() {
        return Err(
            Denial::conflict("conflict", format!("A principal is already called {name}.")).into()
        );
    }
    let id = PrincipalId(Uuid::now_v7());
    let principal =
        Principal { id, name, kind, roles, disabled: false, identity, created_at: tx.now };
    tx.insert("principals", &principal).await?;
    tx.audit(Event::new("principal.created", &principal.name).detail(&principal)).await?;
    Ok(principal)
}

pub async fn update(
    control: &Control,
    actor: &Actor,
    who: &str,
    patch: PrincipalPatch,
) -> Result<Principal> {
    let event = Event::new("principal.updated", who);
    let mut tx = control.write(actor).await?;
    let result = async {
        let before = load(&tx, who).await?;
        let roles = patch.roles.unwrap_or_else(|| before.roles.clone());
        may_manage(actor, &[&roles[..], &before.roles].concat())?;
        if before.identity.is_some() && roles != before.roles {
            let message = format!(
                "The roles of {who} follow their groups. Change those at the identity provider."
            );
            return Err(Denial::conflict("roles_from_provider", message).into());
        }
        let gained = |role: &&Role| !before.roles.contains(role);
        let gains: Vec<_> = roles.iter().filter(gained).collect();
        if actor.could_be(&before.name)
            && gains.iter().any(|role| matches!(role, Role::Reviewer | Role::Governance))
        {
            return Err(Denial::forbidden(
                "forbidden",
                "Another administrator must give you a role that approves.",
            )
            .into());
        }
        let after = Principal {
            roles,
            disabled: patch.disabled.unwrap_or(before.disabled),
            ..before.clone()
        };
        tx.update("principals", &after).await?;
        for role in [Role::Admin, Role::PlatformAdmin]
            .into_iter()
            .filter(|role| before.roles.contains(role))
        {
            let sql = "SELECT FROM principals WHERE $1 = ANY (roles) AND NOT disabled LIMIT 1";
            if tx.query_opt(sql, &[&role.to_string()]).await?.is_none() {
                let message =
                    format!("{who} is the last {role}. Give someone else that role first.");
                return Err(Denial::conflict("last_administrator", message).into());
            }
        }
        for &role in before.roles.iter().filter(|role| !after.roles.contains(role)) {
            tx.revoked(Revoked::Role(after.id, role)).await?;
        }
        if after.disabled && !before.disabled {
            tx.revoked(Revoked::Principal(after.id)).await?;
        }
        tx.audit(event.clone().detail(json!({"before": before, "after": after}))).await?;
        Ok(after)
    }
    .await;
    tx.conclude(event, result).await
}

pub async fn issue_token(
    control: &Control,
    actor: &Actor,
    who: &str,
    new: NewToken,
) -> Result<IssuedToken> {
    let mut tx = control.write(actor).await?;
    let result = async {
        let (principal, token) = (load(&tx, who).await?, Secret::generate(TOKEN_PREFIX)?);
        may_manage(actor, &principal.roles)?;
        Ok(IssuedToken { record: store_token(&mut tx, &principal, new, &token).await?, token })
    }
    .await;
    tx.conclude(Event::new("token.issued", who), result).await
}

pub(crate) async fn store_token(
    tx: &mut Write,
    principal: &Principal,
    new: NewToken,
    secret: &Secret,
) -> Result<Token> {
    let name = new.name.unwrap_or_else(|| "default".into());
    input::label("name", &name)?;
    let mut issuers = tx.actor.issuers.clone();
    if !tx.actor.is_system() && !issuers.contains(&tx.actor.name) {
        issuers.push(tx.actor.name.clone());
    }
    let token = Token {
        id: TokenId(Uuid::now_v7()),
        project_id: tx.project,
        principal: principal.name.clone(),
        name,
        issuers,
        created_at: tx.now,
        expires_at: input::expiry(new.expires_at.as_deref(), tx.now)?,
        revoked_at: None,
    };
    tx.insert("tokens", &Hashed { row: &token, hash: secret.hash() }).await?;
    tx.audit(Event::new("token.issued", token.id).detail(&token)).await?;
    Ok(token)
}

pub async fn list_tokens(
    control: &Control,
    actor: &Actor,
    who: &str,
    paging: &Paging,
) -> Result<Page<Token>> {
    let tx = control.read(actor.project).await?;
    let name = load(&tx, who).await?.name;
    let sql = "SELECT * FROM tokens WHERE principal = $1 AND id < $2 ORDER BY id DESC LIMIT $3";
    let rows = tx.all(sql, &[&name, &paging.before_id()?, &paging.fetch()?]).await?;
    Ok(paging.page(rows, |token: &Token| token.id))
}

pub async fn revoke_token(
    control: &Control,
    actor: &Actor,
    who: &str,
    id: TokenId,
) -> Result<Token> {
    let event = Event::new("token.revoked", id);
    let mut tx = control.write(actor).await?;
    let result = async {
        let Principal { name, roles, .. } = load(&tx, who).await?;
        if name != actor.name {
            may_manage(actor, &roles)?;
        }
        let found = tx
            .first("SELECT * FROM tokens WHERE id = $1 AND principal = $2", &[&id, &name])
            .await?;
        let mut token: Token = found.ok_or_else(|| {
            Denial::not_found("token_not_found", format!("{name} has no token {id}."))
        })?;
        if token.revoked_at.is_none() {
            token.revoked_at = Some(tx.now);
            tx.update("tokens", &token).await?;
            tx.revoked(Revoked::Token(id)).await?;
            tx.audit(event.clone().detail(&token)).await?;
        }
        Ok(token)
    }
    .await;
    tx.conclude(event, result).await
}
