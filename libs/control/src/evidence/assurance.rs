//! One application for an auditor: what runs, who approved it on what evidence, and what it called.

use jiff::{SignedDuration, Timestamp};
use remit_policy::{
    evidence::{
        checkpoint::Checkpoint,
        gaps::{Gap, Running, gaps},
        runs::label,
    },
    governance::{
        ChangeRequestId, attestation::Attestation, denial::Stamp, review::Approval,
        tier_policy::TierPolicy,
    },
    tier::Tier,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{audit, signing::KeyFile};
use crate::{
    Actor, Control, Result, Tx,
    applications::{self, ApplicationView},
    attestations, certification, changes,
    deployments::{self, DeploymentView},
    gates::{self, Gate},
    ledger::{self, resources, summary},
    releases::{self, Release},
    tier_policy,
};

const PERIOD: SignedDuration = SignedDuration::from_hours(29 * 24);
const MAX_RESOURCES: i64 = 200;

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = AssuranceReport)]
pub struct Report {
    pub generated_at: Timestamp,
    pub application: ApplicationView,
    /// What is not covered.
    pub gaps: Vec<Gap>,
    pub deployments: Vec<Deployed>,
    pub evidence: Vec<Evidence>,
    /// The start of the 30 days that `traffic` and `resources` cover.
    pub since: Timestamp,
    pub traffic: summary::Summary,
    /// The 200 most used, apart from gates' calls.
    pub resources: Vec<UsedResource>,
    /// Of the project's audit log, as it stood.
    pub checkpoint: Checkpoint,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = AssuredDeployment)]
pub struct Deployed {
    #[serde(flatten)]
    pub view: DeploymentView,
    pub release: Release,
    pub reason: String,
    /// The change request that gave `approvals` and `gate`: its last recertification, if it had one.
    pub review_id: ChangeRequestId,
    pub approvals: Vec<Approval>,
    pub gate: Gate,
    pub gate_override: Option<Stamp>,
    pub calls: i64,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = AssuredEvidence)]
pub struct Evidence {
    #[serde(flatten)]
    pub attestation: Attestation,
    /// `valid`, `expired` or `revoked`.
    pub status: &'static str,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct UsedResource {
    pub kind: &'static str,
    pub resource: String,
    pub upstream: String,
    pub allowed: i64,
    pub denied: i64,
}

pub async fn report(
    control: &Control,
    actor: &Actor,
    application: &str,
    keys: &KeyFile,
) -> Result<Report> {
    let tx = ledger::read(control, actor.project).await?;
    let mut app = applications::load(&tx, application).await?;
    attestations::count_supplier_information(&tx, std::slice::from_mut(&mut app)).await?;
    let since = ledger::start_of_day(tx.now - PERIOD);
    let period = |environment| summary::Filter {
        application: Some(app.id.to_string()),
        environment,
        since: Some(since),
        until: None,
    };
    let mut deployments = Vec::new();
    for view in deployments::views(&tx, app.id, deployments::all_active(&tx, app.id).await?).await?
    {
        let traffic =
            summary::load(&tx, &period(Some(view.deployment.environment.clone()))).await?;
        deployments.push(deployed(&tx, view, traffic.counts.calls).await?);
    }
    let attestations = attestations::of_application(&tx, app.id).await?;
    let policy = tier_policy::load(&tx).await?;
    let running = deployments.iter().map(|one| one.running(&policy, app.record.tier));
    let gaps = gaps(&app.record, &attestations, &Vec::from_iter(running), tx.now);
    let evidence = attestations
        .into_iter()
        .map(|attestation| Evidence { status: attestation.status(tx.now), attestation });
    let evidence = evidence.collect();
    let used = resources::used(&tx, app.id, None, Some(since), Some(MAX_RESOURCES)).await?;
    let resources =
        used.into_iter().filter_map(|resources::Used { upstream, resource, allowed, denied }| {
            Some(UsedResource {
                kind: resource.kind(),
                resource: label(&upstream, &resource)?,
                upstream,
                allowed,
                denied,
            })
        });
    let resources = resources.collect();
    Ok(Report {
        generated_at: tx.now,
        gaps,
        deployments,
        evidence,
        since,
        traffic: summary::load(&tx, &period(None)).await?,
        resources,
        checkpoint: audit::sign(&tx, keys).await?,
        application: ApplicationView { deployments: None, ..applications::view(&tx, app).await? },
    })
}

async fn deployed(tx: &Tx, view: DeploymentView, calls: i64) -> Result<Deployed> {
    let request = certification::latest_review(tx, &view.deployment).await?;
    Ok(Deployed {
        release: releases::by_id(tx, view.deployment.release_id).await?,
        review_id: request.id,
        approvals: changes::approvals(tx, request.id).await?,
        gate: match request.gate_id {
            Some(id) => gates::state(tx, id).await?,
            None => Gate::not_run(),
        },
        gate_override: request.gate_override,
        reason: changes::load(tx, view.deployment.approval_id).await?.reason,
        view,
        calls,
    })
}

impl Deployed {
    fn running(&self, policy: &TierPolicy, tier: Tier) -> Running<'_> {
        let environment = &self.view.deployment.environment;
        Running {
            environment,
            approved_tier: self.view.deployment.tier,
            tier: policy.tier_in(environment, tier),
            manifest: &self.release.manifest,
            approvals: self.approvals.len(),
            gate: self.gate.status,
            certification: self.view.certificate.certification,
            calls: self.calls,
        }
    }
}
