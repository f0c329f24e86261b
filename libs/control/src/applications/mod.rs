//! Applications: a registry record and a draft manifest.

mod body;
mod edit;
mod revisions;
mod view;
mod warnings;

use std::collections::BTreeMap;

use jiff::Timestamp;
use remit_policy::{
    governance::{lifecycle::Stage, record::Record},
    ids::ApplicationId,
    manifest::Manifest,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::{
    body::{ApplicationBody, Fields},
    edit::{create, update},
    revisions::{Revision, revisions},
    view::{ApplicationView, Standing, get, list, view},
};
pub(crate) use self::{edit::reclassify, revisions::editors};
use crate::{Actor, Control, Denial, Result, Tx, Write};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Application {
    pub id: ApplicationId,
    pub name: String,
    pub stage: Stage,
    pub record: Record,
    pub draft: Manifest,
    pub revision: i32,
    pub successor: Option<String>,
    pub created_by: String,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// By id or name.
pub async fn load(tx: &Tx, application: &str) -> Result<Application> {
    let found = match application.parse::<Uuid>() {
        Ok(id) => tx.first("SELECT * FROM applications WHERE id = $1", &[&id]).await?,
        Err(_) => tx.first("SELECT * FROM applications WHERE name = $1", &[&application]).await?,
    };
    let message = || format!("No application is called {application}. See GET /v1/applications.");
    Ok(found.ok_or_else(|| Denial::not_found("application_not_found", message()))?)
}

pub async fn by_id(tx: &Tx, id: ApplicationId) -> Result<Application> {
    load(tx, &id.to_string()).await
}

pub async fn names(
    control: &Control,
    actor: &Actor,
    ids: &[ApplicationId],
) -> Result<BTreeMap<ApplicationId, String>> {
    let sql = "SELECT id, name FROM applications WHERE id = ANY ($1)";
    let rows = control.read(actor.project).await?.query(sql, &[&ids]).await?;
    Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
}

/// The id of the application that a list is filtered by, if it is.
pub async fn filter(tx: &Tx, application: Option<&str>) -> Result<Option<ApplicationId>> {
    match application {
        Some(application) => Ok(Some(load(tx, application).await?.id)),
        None => Ok(None),
    }
}

/// Loads the application that a write is about, so that a refusal is filed under it.
pub async fn concerned(tx: &mut Write, application: &str) -> Result<Application> {
    let application = load(tx, application).await?;
    tx.concerns = Some(application.id);
    Ok(application)
}

impl Application {
    pub fn may_edit(&self, actor: &Actor) -> Result<(), Denial> {
        self.record.may_edit(actor)
    }

    pub fn unretired(&self) -> Result<(), Denial> {
        if self.stage == Stage::Retired {
            let message =
                format!("{} is retired, which is final. Register a new application.", self.name);
            return Err(Denial::conflict("application_suspended", message));
        }
        Ok(())
    }

    /// Checks the environment that a request names. With only one to choose from, it need name none.
    pub fn environment(&self, named: Option<&str>) -> Result<String, Denial> {
        match (named, self.record.environments.as_slice()) {
            (None, [only]) => Ok(only.clone()),
            (Some(named), all) if all.iter().any(|one| one == named) => Ok(named.into()),
            (_, all) => Err(Denial::invalid(format!(
                "environment: one of the `environments` of {}: {}",
                self.name,
                all.join(", ")
            ))),
        }
    }
}
