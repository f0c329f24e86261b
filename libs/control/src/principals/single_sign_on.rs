//! People whom an identity provider vouches for. Its word sets their roles at each sign-in.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use remit_policy::{digest::Digest, governance::review::FINGERPRINT_DIGITS};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::{
    Actor, Control, Denial, Event, ProjectId, Result, Role, Tx, Write,
    principals::{self, NewPrincipal, NewToken, Principal, Revoked},
    projects,
    secret::Secret,
};

/// How long the provider's word on a person's groups is relied on.
const LIFETIME: SignedDuration = SignedDuration::from_hours(8);
/// Leaves room for a fingerprint in a principal's name.
const MAX_NAME_CHARS: usize = 100;

/// Who someone is to their provider. Unlike a name or an address, it is never given to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Identity {
    pub issuer: String,
    pub subject: String,
}

#[derive(Debug)]
pub struct Person {
    pub identity: Identity,
    /// What their principal is called, if it is new.
    pub name: String,
    /// Whether the provider has checked that the name is theirs.
    pub name_is_verified: bool,
    /// By the project's name.
    pub roles: BTreeMap<String, BTreeSet<Role>>,
}

#[derive(Debug)]
pub enum Admission {
    /// A token for their session to rest on.
    Token(Secret),
    /// They have roles in these projects, and must name one.
    Choose(Vec<String>),
}

/// Brings a person's roles up to date in every project, then lets them into one.
pub async fn admit(control: &Control, person: &Person, wanted: Option<&str>) -> Result<Admission> {
    let mut theirs = Vec::new();
    for project in projects::all(control).await? {
        let roles = Vec::from_iter(person.roles.get(&project.name).into_iter().flatten().copied());
        update_roles(control, project.id, &person.identity, &roles).await?;
        if !roles.is_empty() && wanted.is_none_or(|name| name == project.name) {
            theirs.push((project, roles));
        }
    }
    match theirs.as_slice() {
        [] => {
            let message = format!(
                "You signed in as {}, but none of your groups has a role in {}. Ask whoever runs \
                 Remit which group to join.",
                person.name,
                wanted.unwrap_or("Remit"),
            );
            Err(Denial::forbidden("no_mapped_group", message).into())
        }
        [(project, roles)] => enter(control, project.id, person, roles).await.map(Admission::Token),
        _ => Ok(Admission::Choose(theirs.into_iter().map(|(project, _)| project.name).collect())),
    }
}

async fn find(tx: &Tx, identity: &Identity) -> Result<Option<Principal>> {
    tx.first("SELECT * FROM principals WHERE identity = $1", &[&json!(identity)]).await
}

async fn update_roles(
    control: &Control,
    project: ProjectId,
    identity: &Identity,
    roles: &[Role],
) -> Result<()> {
    let outdated = |principal: &Principal| principal.roles != roles;
    // Most sign-ins change nothing, and need not wait for each project's lock.
    if find(&control.read(project).await?, identity).await?.filter(outdated).is_none() {
        return Ok(());
    }
    let mut tx = control.write(&Actor::system(project)).await?;
    if let Some(before) = find(&tx, identity).await?.filter(outdated) {
        let after = Principal { roles: roles.into(), ..before.clone() };
        tx.update("principals", &after).await?;
        for &role in before.roles.iter().filter(|role| !roles.contains(role)) {
            tx.revoked(Revoked::Role(after.id, role)).await?;
        }
        let event = Event::new("principal.updated", &after.name)
            .reason("Their groups at the identity provider changed".to_owned());
        tx.audit(event.detail(json!({"before": before, "after": after}))).await?;
    }
    tx.commit().await
}

async fn enter(
    control: &Control,
    project: ProjectId,
    person: &Person,
    roles: &[Role],
) -> Result<Secret> {
    let mut tx = control.write(&Actor::system(project)).await?;
    let principal = match find(&tx, &person.identity).await? {
        Some(principal) => principal,
        None => register(&mut tx, person, roles).await?,
    };
    let result = async {
        if principal.disabled {
            let message = format!("An administrator has disabled {}.", principal.name);
            return Err(Denial::forbidden("principal_disabled", message).into());
        }
        let (name, expires_at) = ("single sign-on".into(), (tx.now + LIFETIME).to_string());
        let new = NewToken { name: Some(name), expires_at: Some(expires_at) };
        let token = Secret::generate(principals::TOKEN_PREFIX)?;
        principals::store_token(&mut tx, &principal, new, &token).await?;
        Ok(token)
    }
    .await;
    tx.conclude(Event::new("token.issued", &principal.name), result).await
}

/// Applications name their owners, so a name that is in use, or that the person could have made up,
/// is marked with a fingerprint of their identity.
async fn register(tx: &mut Write, person: &Person, roles: &[Role]) -> Result<Principal> {
    let plain = |c: &char| c.is_alphanumeric() || " @.-_+'".contains(*c);
    let mut name: String = person.name.chars().filter(plain).take(MAX_NAME_CHARS).collect();
    let is_theirs = person.name_is_verified && name == person.name && name.contains('@');
    if !is_theirs || principals::find(tx, &name).await?.is_some() {
        let fingerprint = Digest::of_json(&person.identity)?.to_string();
        name = format!("{name} ({})", &fingerprint[..FINGERPRINT_DIGITS]);
    }
    let new = NewPrincipal::person(name.trim(), roles.into());
    principals::add_as(tx, new, Some(person.identity.clone())).await
}
