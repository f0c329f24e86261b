//! A token for each role, and the sidecar's, which last across restarts.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::Result;
use remit_control::{
    Actor, Control, Error, Role,
    principals::{self, NewPrincipal, NewToken},
    projects,
    secret::Secret,
    sidecar_tokens::{self, NewSidecarToken},
};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::dev::session::{read_json, write_private};

/// Kept apart from `dev.json`, whose presence means that Remit is running.
#[derive(Default, Serialize, Deserialize)]
pub struct Tokens {
    pub sidecar: String,
    pub roles: BTreeMap<String, String>,
}

impl Tokens {
    /// The tokens of the last run, with new ones for any that are missing or revoked.
    pub async fn restore(dir: &Path, control: &Control, first_token: Secret) -> Result<Self> {
        let path = dir.join("tokens.json");
        let mut tokens: Self = if fs::exists(&path)? { read_json(&path)? } else { Self::default() };
        tokens.roles.entry(Role::Admin.to_string()).or_insert(first_token.expose().into());
        // Remit itself issues them: a token that admin issued could not approve admin's changes.
        let system = Actor::system(projects::all(control).await?[0].id);
        for &role in Role::VARIANTS {
            let name = role.to_string();
            let token = tokens.roles.entry(name.clone()).or_default();
            if !denied(principals::authenticate(control, &token.clone().into()).await)? {
                continue;
            }
            let issued = if denied(principals::get(control, &system, &name).await)? {
                principals::create(control, &system, NewPrincipal::person(name, vec![role]))
                    .await?
                    .token
            } else {
                principals::issue_token(control, &system, &name, NewToken::default()).await?.token
            };
            *token = issued.expose().into();
        }
        if denied(sidecar_tokens::authenticate(control, &tokens.sidecar.clone().into()).await)? {
            let new = NewSidecarToken { name: "dev".into(), ..Default::default() };
            tokens.sidecar =
                sidecar_tokens::issue(control, &system, new).await?.token.expose().into();
        }
        write_private(&path, &tokens)?;
        Ok(tokens)
    }
}

fn denied<T>(result: Result<T, Error>) -> Result<bool, Error> {
    match result {
        Err(Error::Denied(_)) => Ok(true),
        other => other.map(|_| false),
    }
}
