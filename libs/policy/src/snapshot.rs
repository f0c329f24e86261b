//! Everything a sidecar needs to decide a call, as keyed entries that admin sends in deltas.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    decide::VerifiedFunctions,
    digest::Digest,
    evidence::checkpoint::Checkpoint,
    function::Function,
    glob::Glob,
    ids::{ApplicationId, DeploymentId, GateId, HoldId, KeyId, ReleaseId},
    instructions::Template,
    manifest::Manifest,
    pins::Pins,
    restore::{Receipts, Revocation},
    tier::Tier,
    upstream::{Protocol, Upstream},
};

/// Never goes back. Restoring a backup starts a later epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = SnapshotVersion)]
pub struct Version {
    pub epoch: i64,
    pub sequence: i64,
}

/// The changes between two versions. One from the zero version replaces everything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Delta {
    pub from: Version,
    pub to: Version,
    pub put: Vec<Entry>,
    pub remove: Vec<EntryId>,
    /// The audit log as it stood at `to`, by which a restored database is recognised.
    pub checkpoint: Option<Arc<Checkpoint>>,
    pub receipts: Receipts,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Upstream(Arc<Upstream>),
    Agent(Arc<Agent>),
    Key(Arc<Key>),
    Hold(Arc<Hold>),
    Revocation(Revocation),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryId {
    Upstream { environment: String, name: String },
    Agent(AgentId),
    Key(Digest),
    Hold(HoldId),
    Revocation(Revocation),
}

impl Entry {
    pub fn id(&self) -> EntryId {
        match self {
            Self::Upstream(upstream) => EntryId::Upstream {
                environment: upstream.environment.clone(),
                name: upstream.name.clone(),
            },
            Self::Agent(agent) => EntryId::Agent(agent.id.clone()),
            Self::Key(key) => EntryId::Key(key.hash),
            Self::Hold(hold) => EntryId::Hold(hold.id),
            Self::Revocation(revocation) => EntryId::Revocation(*revocation),
        }
    }
}

/// Who a key acts as: an application in one environment, live or under test.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AgentId {
    pub application: ApplicationId,
    pub environment: String,
    /// The gate, and which of its identities this is, such as `candidate`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<(GateId, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Agent {
    pub id: AgentId,
    pub name: String,
    /// Absent unless a deployment is active and the application's stage lets it call.
    pub deployment: Option<Deployment>,
    /// For a gate's identity, the upstreams that it may reach besides sandboxes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gate_upstreams: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deployment {
    pub id: DeploymentId,
    pub release: ReleaseId,
    pub version: String,
    /// The tier that it was approved at.
    pub tier: Tier,
    pub manifest: Manifest,
    pub pins: Pins,
    /// When its certification lapses, if a lapse suspends it.
    pub stops_at: Option<Timestamp>,
    /// How long a sidecar may go on deciding without word from admin.
    pub stale_after_seconds: u32,
    pub overlap: Option<Overlap>,
    #[serde(skip)]
    pub verified: VerifiedFunctions,
}

/// What the previous release declared, which still passes during a changeover.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overlap {
    pub until: Timestamp,
    pub instructions: Option<Vec<Template>>,
    pub functions: Option<Vec<Function>>,
}

/// A revoked key is removed from the snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Key {
    pub id: KeyId,
    /// SHA-256 of the key's text.
    pub hash: Digest,
    pub agent: AgentId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    pub scopes: Scopes,
}

/// Which of its application's grants a key may use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scopes {
    pub models: bool,
    pub tools: bool,
}

impl Scopes {
    pub const ALL: Self = Self { models: true, tools: true };
}

/// A lifted hold is removed from the snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub id: HoldId,
    pub target: HoldTarget,
    /// Absent for all environments.
    pub environment: Option<String>,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HoldTarget {
    Project,
    Application(ApplicationId),
    Upstream(String),
    /// Matches `upstream.tool`.
    Tool(Glob),
}

impl Hold {
    pub fn application(&self) -> Option<ApplicationId> {
        match self.target {
            HoldTarget::Application(id) => Some(id),
            _ => None,
        }
    }
}

/// Holds, indexed so that other applications' holds cost a call nothing.
#[derive(Debug, Default)]
pub struct Holds(HashMap<Option<ApplicationId>, Vec<Arc<Hold>>>);

impl Holds {
    pub fn insert(&mut self, hold: Arc<Hold>) {
        let holds = self.0.entry(hold.application()).or_default();
        holds.retain(|other| other.id != hold.id);
        holds.push(hold);
    }

    fn remove(&mut self, id: HoldId) {
        self.0.retain(|_, holds| {
            holds.retain(|hold| hold.id != id);
            !holds.is_empty()
        });
    }

    /// The holds that can bear on an agent. Those on its application spare a gate's identity, so
    /// that a held application can test its fix.
    pub fn over<'a>(&'a self, agent: &'a AgentId) -> impl Iterator<Item = &'a Hold> {
        let own = self.0.get(&Some(agent.application)).filter(|_| agent.gate.is_none());
        let holds = own.into_iter().chain(self.0.get(&None)).flatten().map(Arc::as_ref);
        holds.filter(|hold| hold.environment.as_ref().is_none_or(|one| *one == agent.environment))
    }
}

/// An upstream with its digest, which every call compares with a pin.
#[derive(Clone, Debug)]
pub struct KnownUpstream {
    pub config: Arc<Upstream>,
    pub digest: Digest,
}

impl From<Arc<Upstream>> for KnownUpstream {
    fn from(config: Arc<Upstream>) -> Self {
        Self { digest: config.digest(), config }
    }
}

#[derive(Debug, Default)]
pub struct Snapshot {
    pub version: Version,
    /// By environment, then name.
    upstreams: HashMap<String, HashMap<String, KnownUpstream>>,
    agents: HashMap<AgentId, Arc<Agent>>,
    keys: HashMap<Digest, Arc<Key>>,
    pub holds: Holds,
    revocations: HashSet<Revocation>,
    receipts: Receipts,
    pub checkpoint: Option<Arc<Checkpoint>>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a delta from {from:?} to {to:?} does not follow version {current:?}")]
pub struct OutOfOrder {
    pub current: Version,
    pub from: Version,
    pub to: Version,
}

impl Snapshot {
    pub fn check(&self, &Delta { from, to, .. }: &Delta) -> Result<(), OutOfOrder> {
        let follows = from == Version::default() || from == self.version;
        if follows && to >= self.version {
            return Ok(());
        }
        Err(OutOfOrder { current: self.version, from, to })
    }

    pub fn apply(&mut self, delta: Delta) -> Result<(), OutOfOrder> {
        self.check(&delta)?;
        if delta.from == Version::default() {
            *self = Self::default();
        }
        (self.version, self.checkpoint) = (delta.to, delta.checkpoint);
        delta.remove.into_iter().for_each(|id| self.remove(id));
        delta.put.into_iter().for_each(|entry| self.put(entry));
        self.receipts.extend(delta.receipts);
        Ok(())
    }

    fn put(&mut self, entry: Entry) {
        match entry {
            Entry::Upstream(upstream) => {
                let named = self.upstreams.entry(upstream.environment.clone()).or_default();
                named.insert(upstream.name.clone(), upstream.into());
            }
            Entry::Agent(agent) => drop(self.agents.insert(agent.id.clone(), agent)),
            Entry::Key(key) => drop(self.keys.insert(key.hash, key)),
            Entry::Hold(hold) => self.holds.insert(hold),
            Entry::Revocation(revocation) => drop(self.revocations.insert(revocation)),
        }
    }

    fn remove(&mut self, id: EntryId) {
        match id {
            EntryId::Upstream { environment, name } => {
                self.upstreams.entry(environment).or_default().remove(&name);
            }
            EntryId::Agent(id) => drop(self.agents.remove(&id)),
            EntryId::Key(hash) => drop(self.keys.remove(&hash)),
            EntryId::Hold(id) => {
                self.holds.remove(id);
                self.receipts.remove(&id.0);
            }
            EntryId::Revocation(revocation) => drop(self.revocations.remove(&revocation)),
        }
    }

    /// The delta that builds this snapshot from nothing.
    pub fn whole(&self) -> Delta {
        let put = (self.upstreams().map(|upstream| Entry::Upstream(upstream.config.clone())))
            .chain(self.agents.values().cloned().map(Entry::Agent))
            .chain(self.keys.values().cloned().map(Entry::Key))
            .chain(self.holds.0.values().flatten().cloned().map(Entry::Hold))
            .chain(self.revocations.iter().copied().map(Entry::Revocation));
        let (to, checkpoint) = (self.version, self.checkpoint.clone());
        Delta {
            to,
            put: put.collect(),
            checkpoint,
            receipts: self.receipts.clone(),
            ..Delta::default()
        }
    }

    pub fn key(&self, hash: &Digest) -> Option<&Arc<Key>> {
        self.keys.get(hash)
    }

    pub fn agent(&self, id: &AgentId) -> Option<&Arc<Agent>> {
        self.agents.get(id)
    }

    pub fn upstream(&self, environment: &str, name: &str) -> Option<&KnownUpstream> {
        self.upstreams.get(environment)?.get(name)
    }

    /// The protocol of an upstream with this name in any environment, for wording a refusal.
    pub fn protocol_of(&self, name: &str) -> Option<Protocol> {
        self.upstreams.values().find_map(|named| Some(named.get(name)?.config.protocol))
    }

    pub fn agents(&self) -> impl Iterator<Item = &Agent> {
        self.agents.values().map(Arc::as_ref)
    }

    pub fn upstreams(&self) -> impl Iterator<Item = &KnownUpstream> {
        self.upstreams.values().flat_map(HashMap::values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_never_goes_back_or_skips_a_delta() {
        let delta = |from: (i64, i64), to: (i64, i64)| {
            let [from, to] = [from, to].map(|(epoch, sequence)| Version { epoch, sequence });
            Delta { from, to, ..Delta::default() }
        };
        let mut snapshot = Snapshot::default();
        snapshot.apply(delta((0, 0), (1, 5))).unwrap();
        assert!(snapshot.apply(delta((0, 0), (1, 4))).is_err());
        assert!(snapshot.apply(delta((1, 6), (1, 7))).is_err());
        snapshot.apply(delta((1, 5), (1, 7))).unwrap();
        snapshot.apply(delta((0, 0), (2, 1))).unwrap();
        assert!(snapshot.apply(delta((0, 0), (1, 9))).is_err());
    }
}
