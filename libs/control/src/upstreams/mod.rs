//! Upstreams: named endpoints, whose settings may differ by environment.

mod edit;
mod planned;
mod usage;

use std::collections::BTreeMap;

use jiff::Timestamp;
use remit_policy::{
    governance::{UpstreamId, upstream::UpstreamSettings},
    snapshot::{Entry, EntryId},
    upstream::Upstream,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{
    edit::{UpstreamBody, delete, put},
    planned::{PlannedChange, plan},
    usage::{InUse, Usage, usage},
};
pub(crate) use self::{
    edit::{apply, tier_left},
    planned::{accept, dependants_tier},
};
use crate::{Actor, Control, Denial, Page, Paging, Result, Tx, Write};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UpstreamRecord {
    pub id: UpstreamId,
    pub name: String,
    pub settings: Option<UpstreamSettings>,
    pub environments: BTreeMap<String, UpstreamSettings>,
    pub updated_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct UpstreamView {
    pub id: UpstreamId,
    pub name: String,
    /// For each environment that has none of its own.
    #[serde(flatten)]
    pub settings: Option<UpstreamSettings>,
    pub environments: BTreeMap<String, UpstreamSettings>,
    pub updated_at: Timestamp,
}

impl From<UpstreamRecord> for UpstreamView {
    fn from(
        UpstreamRecord { id, name, settings, environments, updated_at }: UpstreamRecord,
    ) -> Self {
        Self { id, name, settings, environments, updated_at }
    }
}

impl UpstreamRecord {
    fn settings_in(&self, environment: &str) -> Option<&UpstreamSettings> {
        self.environments.get(environment).or(self.settings.as_ref())
    }

    fn at(&self, environment: &str) -> Option<Upstream> {
        Some(self.settings_in(environment)?.at(&self.name, environment))
    }

    async fn publish(&self, tx: &mut Write, environment: &str) -> Result<()> {
        match self.at(environment) {
            Some(upstream) => tx.publish(Entry::Upstream(upstream.into())).await,
            None => {
                tx.unpublish(EntryId::Upstream {
                    environment: environment.into(),
                    name: self.name.clone(),
                })
                .await
            }
        }
    }
}

pub(crate) async fn find(tx: &Tx, name: &str) -> Result<Option<UpstreamRecord>> {
    tx.first("SELECT * FROM upstreams WHERE name = $1", &[&name]).await
}

pub(crate) async fn load(tx: &Tx, name: &str) -> Result<UpstreamRecord> {
    let missing = || {
        Denial::not_found(
            "upstream_not_found",
            format!("No upstream is called {name}. See GET /v1/upstreams."),
        )
    };
    Ok(find(tx, name).await?.ok_or_else(missing)?)
}

pub async fn in_environment(tx: &Tx, environment: &str, name: &str) -> Result<Option<Upstream>> {
    Ok(find(tx, name).await?.and_then(|record| record.at(environment)))
}

pub async fn all_in(tx: &Tx, environment: &str) -> Result<Vec<Upstream>> {
    let records: Vec<UpstreamRecord> = tx.all("SELECT * FROM upstreams ORDER BY name", &[]).await?;
    Ok(records.iter().filter_map(|record| record.at(environment)).collect())
}

pub(crate) async fn environments(tx: &Tx) -> Result<Vec<String>> {
    Ok(tx
        .query("SELECT name FROM environments ORDER BY name", &[])
        .await?
        .iter()
        .map(|row| row.get(0))
        .collect())
}

/// Gives sidecars the upstreams of any environment that is new.
pub(crate) async fn add_environments(tx: &mut Write, names: &[String]) -> Result<()> {
    let sql = "INSERT INTO environments (name) SELECT unnest($1::text[]) ON CONFLICT DO NOTHING RETURNING name";
    for row in tx.query(sql, &[&names]).await? {
        for upstream in all_in(tx, row.get(0)).await? {
            tx.publish(Entry::Upstream(upstream.into())).await?;
        }
    }
    Ok(())
}

pub async fn get(control: &Control, actor: &Actor, name: &str) -> Result<UpstreamView> {
    Ok(load(&control.read(actor.project).await?, name).await?.into())
}

/// By name.
pub async fn list(control: &Control, actor: &Actor, paging: &Paging) -> Result<Page<UpstreamView>> {
    let sql = "SELECT * FROM upstreams WHERE name > coalesce($1, '') ORDER BY name LIMIT $2";
    let rows =
        control.read(actor.project).await?.all(sql, &[&paging.after, &paging.fetch()?]).await?;
    Ok(paging.page(rows, |record: &UpstreamRecord| record.name.clone()).map(Into::into))
}
