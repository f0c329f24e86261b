//! Each kind of change: what it rests on, and what approving it does.

use std::collections::BTreeMap;

use remit_policy::{
    digest::Digest,
    governance::{
        drift::Successors,
        record::Loosening,
        review::Quorum,
        tier_policy::{Settings, TierPolicy},
    },
    ids::{DeploymentId, ReleaseId},
    pins::Pins,
    tier::Tier,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::ChangeRequest;
use crate::{
    Error, Result, Tx, Write,
    applications::{self, Application},
    certification,
    deployments::{self, Deployment},
    gates::{self, SuiteChange},
    tier_policy,
    upstreams::{self, UpstreamRecord},
};

/// By what each digest is of, in words that fit "… changed".
pub type Basis = BTreeMap<String, Digest>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ChangeKind {
    #[serde(alias = "deployment")]
    ApplicationDeployment,
    Recertification,
    RegistryChange,
    SuiteChange,
    UpstreamChange,
    PlannedChange,
    TierPolicyChange,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proposal {
    Deployment(Target),
    /// With the pins as they are now, if they were resolved again.
    Recertification {
        target: Target,
        pins: Option<Pins>,
    },
    Classification(Loosening),
    Suite(SuiteChange),
    Upstream {
        upstream: UpstreamRecord,
        accept_drift: bool,
    },
    Planned {
        upstream: String,
        successors: Successors,
    },
    TierPolicy {
        settings: Settings,
    },
}

/// The deployment under review.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Target {
    pub deployment_id: DeploymentId,
    pub release_id: ReleaseId,
    pub version: String,
    pub observes: bool,
}

impl Target {
    pub(crate) fn of(deployment: &Deployment) -> Self {
        let Deployment { id, release_id, observes, .. } = *deployment;
        Self { deployment_id: id, release_id, version: deployment.version.clone(), observes }
    }
}

impl Proposal {
    pub(super) fn kind(&self) -> ChangeKind {
        match self {
            Self::Deployment(_) => ChangeKind::ApplicationDeployment,
            Self::Recertification { .. } => ChangeKind::Recertification,
            Self::Classification(_) => ChangeKind::RegistryChange,
            Self::Suite(_) => ChangeKind::SuiteChange,
            Self::Upstream { .. } => ChangeKind::UpstreamChange,
            Self::Planned { .. } => ChangeKind::PlannedChange,
            Self::TierPolicy { .. } => ChangeKind::TierPolicyChange,
        }
    }

    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Deployment(target) | Self::Recertification { target, .. } => Some(target),
            _ => None,
        }
    }

    pub(super) fn quorum(&self, policy: &TierPolicy, tier: Tier) -> Quorum {
        let quorum = policy
            .quorum(tier)
            .for_release(tier, self.target().is_some_and(|target| target.observes));
        if matches!(self, Self::Recertification { .. }) { quorum.at_least_one() } else { quorum }
    }
}

pub(super) async fn application(tx: &Tx, request: &ChangeRequest) -> Result<Application> {
    let id = request
        .application_id
        .ok_or_else(|| Error::Internal("a request lacks its application".into()))?;
    applications::by_id(tx, id).await
}

/// What a request would rest on if it were written now.
pub(super) async fn basis(tx: &Tx, request: &ChangeRequest) -> Result<Basis> {
    let (policy, environment) = (tier_policy::load(tx).await?, request.environment.as_deref());
    let mut facts = vec![("the tier policy", json!(policy.rule(request.tier)))];
    match &request.proposal {
        Proposal::Deployment(_) | Proposal::Recertification { .. } => {
            let (app, environment) =
                (application(tx, request).await?, environment.unwrap_or_default());
            facts.push(("the tier", json!(policy.tier_in(environment, app.record.tier))));
            facts.push((
                "the list of environments",
                json!(app.environment(Some(environment)).is_ok()),
            ));
            let baseline = deployments::active(tx, app.id, environment).await?;
            facts.push(("the active release", json!(baseline.map(|baseline| baseline.id))));
        }
        Proposal::Classification(_) | Proposal::Suite(_) => {
            facts.push((
                "the classification",
                json!(Loosening::from(&application(tx, request).await?.record)),
            ));
            if let Proposal::Suite(change) = &request.proposal {
                facts.push(("the suite", json!(change.present(tx).await?)));
            }
        }
        Proposal::Upstream { upstream, .. } => {
            facts.push(("the upstream", json!(upstreams::find(tx, &upstream.name).await?)));
            facts.push((
                "the tier of its dependants",
                json!(upstreams::tier_left(tx, upstream).await?),
            ));
        }
        Proposal::Planned { upstream, .. } => {
            let highest = upstreams::dependants_tier(tx, upstream, environment).await?;
            facts.push(("the tier of its dependants", json!(highest.max(Some(request.tier)))));
        }
        Proposal::TierPolicy { .. } => facts = vec![("the tier policy", json!(policy.settings()))],
    }
    facts.into_iter().map(|(what, fact)| Ok((what.into(), Digest::of_json(&fact)?))).collect()
}

/// Makes the change that has just had its final approval.
pub(super) async fn apply(tx: &mut Write, request: &mut ChangeRequest) -> Result<()> {
    match request.proposal.clone() {
        Proposal::Deployment(target) => {
            let deployment = deployments::by_id(tx, target.deployment_id).await?;
            deployments::approve(tx, request, deployment).await
        }
        Proposal::Recertification { target, pins } => {
            certification::recertify(tx, target.deployment_id, request.tier, pins).await
        }
        Proposal::Classification(to) => {
            let mut app = application(tx, request).await?;
            applications::reclassify(tx, &mut app, to).await
        }
        Proposal::Suite(change) => gates::apply_suite_change(tx, &change).await,
        Proposal::Upstream { upstream, accept_drift } => {
            upstreams::apply(tx, upstream, accept_drift, None).await
        }
        Proposal::Planned { upstream, successors } => {
            let environment = request.environment.as_deref().unwrap_or_default();
            upstreams::accept(tx, &upstream, environment, request.tier, &successors).await
        }
        Proposal::TierPolicy { settings } => tier_policy::apply(tx, &settings).await,
    }
}
