//! Who a gate calls as. Each identity is in the sidecars' snapshot only while the gate runs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use postgres_types::Json;
use remit_policy::{
    glob::Glob,
    ids::{GateId, KeyId},
    manifest::{Limits, Manifest, Model, qualified},
    pins::{Pins, UpstreamPin},
    snapshot::{Agent, AgentId, Deployment, Entry, EntryId, Key, Scopes},
    upstream::Upstream,
};
use uuid::Uuid;

use super::Subject;
use crate::{Result, Tx, Write, secret::Secret};

/// How long a gate's keys outlive a worker that died.
pub const KEY_LIFETIME: Duration = Duration::from_mins(15);

pub struct Identities {
    pub candidate: Secret,
    pub baseline: Option<Secret>,
    /// Reaches the judges and endpoints, which neither release is granted.
    pub examiner: Option<Secret>,
}

/// Replaces the gate's keys, so that a worker which lost the job can call no more.
pub(super) async fn issue(
    tx: &mut Write,
    id: GateId,
    subject: &Subject,
    examined_by: &[Model],
    upstreams: &BTreeMap<String, Upstream>,
) -> Result<Identities> {
    withdraw(tx, id).await?;
    let mut keys = Vec::new();
    let mut identity = async |role: &str, deployment: Deployment, reaches: Vec<String>| {
        let agent = AgentId {
            application: subject.application,
            environment: subject.environment.clone(),
            gate: Some((id, role.into())),
        };
        let manifest = Manifest { limits: Limits::default(), ..deployment.manifest };
        let deployment = Deployment { manifest, stops_at: None, overlap: None, ..deployment };
        let entry = Agent {
            id: agent.clone(),
            name: subject.name.clone(),
            deployment: Some(deployment),
            gate_upstreams: reaches,
        };
        tx.publish(Entry::Agent(Arc::new(entry))).await?;
        let secret = Secret::key()?;
        let id = KeyId(Uuid::now_v7());
        keys.push(Key { id, hash: secret.hash(), agent, expires_at: None, scopes: Scopes::ALL });
        Result::<_>::Ok(secret)
    };
    // Naming a tool server as its model must not open that server to an unapproved release.
    let model_of = |release: &Deployment| {
        let named = release.manifest.model.iter().filter_map(|one| upstreams.get(&one.upstream));
        named.filter(|one| one.protocol.serves_models()).map(|one| one.name.clone()).collect()
    };
    let release = &subject.candidate;
    let candidate = identity("candidate", release.clone(), model_of(release)).await?;
    let baseline = match subject.baseline.clone() {
        Some(mut baseline) => {
            // Drift is a common reason to deploy, and must not keep the old release from being measured.
            for (name, pin) in &mut baseline.pins {
                pin.config.extend(upstreams.get(name).map(Upstream::digest));
            }
            baseline.tier = baseline.tier.max(release.tier);
            let reaches = model_of(&baseline);
            Some(identity("baseline", baseline, reaches).await?)
        }
        None => None,
    };
    let examiner = if examined_by.is_empty() {
        None
    } else {
        let examiner = examiner(release, examined_by, upstreams);
        let reaches = examiner.pins.keys().cloned().collect();
        Some(identity("examiner", examiner, reaches).await?)
    };
    publish(tx, id, keys).await?;
    Ok(Identities { candidate, baseline, examiner })
}

/// A stand-in for the candidate, at its tier, that may chat with these models and do nothing else.
fn examiner(
    candidate: &Deployment,
    models: &[Model],
    upstreams: &BTreeMap<String, Upstream>,
) -> Deployment {
    let used = || models.iter().filter_map(|model| upstreams.get(&model.upstream));
    let plain = used().filter(|upstream| !upstream.protocol.serves_models());
    let manifest = Manifest {
        models: models.iter().map(|model| Glob::new(&model.name)).collect(),
        tools: plain.map(|one| qualified(&one.name, "POST */chat/completions").into()).collect(),
        upstreams: Some(used().map(|upstream| Glob::new(&upstream.name)).collect()),
        ..Manifest::default()
    };
    let pin = |one: &Upstream| (one.name.clone(), UpstreamPin::resolve(&manifest, one, None));
    let pins: Pins = used().map(pin).collect();
    Deployment { manifest, pins, ..candidate.clone() }
}

async fn keys(tx: &Tx, id: GateId) -> Result<Vec<Key>> {
    let row = tx.query_one("SELECT keys FROM gates WHERE id = $1", &[&id]).await?;
    Ok(row.try_get::<_, Json<_>>(0)?.0)
}

async fn publish(tx: &mut Write, id: GateId, mut keys: Vec<Key>) -> Result<()> {
    for key in &mut keys {
        key.expires_at = Some(tx.now + KEY_LIFETIME);
        tx.publish(Entry::Key(Arc::new(key.clone()))).await?;
    }
    tx.execute("UPDATE gates SET keys = $2 WHERE id = $1", &[&id, &Json(keys)]).await.map(drop)
}

pub(super) async fn extend(tx: &mut Write, id: GateId) -> Result<()> {
    let keys = keys(tx, id).await?;
    publish(tx, id, keys).await
}

pub(super) async fn withdraw(tx: &mut Write, id: GateId) -> Result<()> {
    for key in keys(tx, id).await? {
        tx.unpublish(EntryId::Key(key.hash)).await?;
        tx.unpublish(EntryId::Agent(key.agent)).await?;
    }
    Ok(())
}
