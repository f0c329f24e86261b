//! What a sidecar remembers that a database restored from a backup has forgotten. It can name only
//! stops, so believing it can never widen anything.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    digest::Digest,
    governance::{AttestationId, PrincipalId, TokenId, roles::Role},
    ids::{DeploymentId, KeyId, ReleaseId},
    snapshot::{Agent, AgentId, Entry, Hold, Snapshot},
    upstream::Upstream,
};

/// By the id of a hold or a revocation: a code that shows admin that it sent that entry itself.
pub type Receipts = BTreeMap<Uuid, Digest>;

/// Something that was taken away. It decides no call: sidecars only keep it safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Revocation {
    /// Tells it from another of the same thing, since a role can be given back.
    pub id: Uuid,
    pub of: Revoked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Revoked {
    Key(KeyId),
    SidecarToken(TokenId),
    Token(TokenId),
    Principal(PrincipalId),
    Role(PrincipalId, Role),
    Release(ReleaseId),
    Attestation(AttestationId),
}

/// Equal snapshots give equal recollections.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Recollection {
    pub revocations: Vec<Revocation>,
    pub holds: Vec<Arc<Hold>>,
    pub agents: Vec<Standing>,
    pub upstreams: Vec<Arc<Upstream>>,
    pub receipts: Receipts,
}

/// What was running for one application in one environment.
#[derive(Debug, Serialize, Deserialize)]
pub struct Standing {
    pub id: AgentId,
    pub deployment: Option<DeploymentId>,
    pub stops_at: Option<Timestamp>,
}

impl Recollection {
    pub fn of(snapshot: &Snapshot) -> Self {
        let whole = snapshot.whole();
        let mut all = Self { receipts: whole.receipts, ..Self::default() };
        for entry in whole.put {
            match entry {
                Entry::Revocation(revocation) => all.revocations.push(revocation),
                Entry::Hold(hold) => all.holds.push(hold),
                Entry::Upstream(upstream) => all.upstreams.push(upstream),
                Entry::Agent(agent) if agent.id.gate.is_none() => all.agents.push(Standing {
                    id: agent.id.clone(),
                    deployment: agent.deployment.as_ref().map(|active| active.id),
                    stops_at: agent.deployment.as_ref().and_then(|active| active.stops_at),
                }),
                Entry::Agent(_) | Entry::Key(_) => {}
            }
        }
        all.revocations.sort();
        all.holds.sort_by_key(|hold| hold.id);
        all.agents.sort_by_cached_key(|one| (one.id.application, one.id.environment.clone()));
        all.upstreams.sort_by_cached_key(|one| (one.name.clone(), one.environment.clone()));
        all
    }

    /// How the restored upstream had since been changed, if it may now be more open than it was.
    pub fn outdates(&self, restored: &Upstream) -> Option<&'static str> {
        let same = |one: &&Arc<Upstream>| {
            one.name == restored.name && one.environment == restored.environment
        };
        let Some(later) = self.upstreams.iter().find(same) else {
            let was_told = self.agents.iter().any(|one| one.id.environment == restored.environment);
            return was_told.then_some("removed");
        };
        let narrowed = later.min_tier > restored.min_tier || (restored.sandbox && !later.sandbox);
        (narrowed || later.digest() != restored.digest()).then_some("changed")
    }
}

impl Standing {
    /// What had since become of the restored agent's release, unless it was still running.
    pub fn outdates(&self, restored: &Agent) -> Option<&'static str> {
        let active = restored.deployment.as_ref()?;
        let end = |stops_at: Option<Timestamp>| stops_at.unwrap_or(Timestamp::MAX);
        match self.deployment {
            None => Some("taken out of service"),
            Some(later) if later != active.id => Some("replaced"),
            Some(_) => (end(self.stops_at) < end(active.stops_at))
                .then_some("given a shorter certification"),
        }
    }
}
