//! How an upstream is used: who depends on it, what it offers, and what is about to change.

use std::collections::BTreeMap;

use remit_policy::governance::ChangeRequestId;

use super::{UpstreamView, environments, load};
use crate::{
    Actor, Control, Result,
    catalogs::{self, Listed},
};

#[derive(Debug)]
pub struct Usage {
    pub upstream: UpstreamView,
    /// Those that it is set up in.
    pub environments: Vec<InUse>,
    /// Change requests on it that wait for a decision.
    pub pending: Vec<ChangeRequestId>,
}

#[derive(Debug)]
pub struct InUse {
    pub environment: String,
    /// The active deployments that have pinned it.
    pub dependants: i64,
    /// Absent until a sidecar lists it as it is now configured.
    pub listed: Option<Listed>,
}

pub async fn usage(control: &Control, actor: &Actor, name: &str) -> Result<Usage> {
    let tx = control.read(actor.project).await?;
    let record = load(&tx, name).await?;
    let sql = "SELECT environment, count(*) FROM deployments WHERE status = 'active' AND pins ? $1
               GROUP BY environment";
    let rows = tx.query(sql, &[&name]).await?;
    let counts: BTreeMap<String, i64> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
    let mut used = Vec::new();
    for environment in environments(&tx).await? {
        let Some(upstream) = record.at(&environment) else { continue };
        let listed = catalogs::load(&tx, &environment, name).await?;
        used.push(InUse {
            dependants: counts.get(&environment).copied().unwrap_or(0),
            listed: listed.filter(|listed| listed.config == upstream.digest()),
            environment,
        });
    }
    let sql = "SELECT id FROM change_requests
               WHERE state = 'pending' AND starts_with(subject || '/', $1) ORDER BY id";
    let pending = tx.query(sql, &[&format!("upstream/{name}/")]).await?;
    let pending = pending.iter().map(|row| row.get(0)).collect();
    Ok(Usage { upstream: record.into(), environments: used, pending })
}
