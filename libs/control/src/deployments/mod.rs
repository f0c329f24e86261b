//! Deployments: a release in an environment, with its pins and its certificate.

mod activate;
mod submit;

use jiff::Timestamp;
use remit_policy::{
    governance::{
        ChangeRequestId,
        certification::{Certificate, Certification, DueReason},
        tier_policy::TierPolicy,
    },
    ids::{ApplicationId, DeploymentId, ReleaseId},
    pins::Pins,
    snapshot::{self, Agent, AgentId, Entry},
    tier::Tier,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(crate) use self::activate::approve;
pub use self::{
    activate::{Rollback, activate, roll_back},
    submit::{NewDeployment, Preview, preview, submit},
};
use crate::{
    Actor, Control, Denial, Page, Paging, Result, Tx, Write,
    applications::{self, Application},
    holds::{self, Hold},
    input,
    releases::{self, Release},
    tier_policy,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DeploymentStatus {
    Pending,
    Approved,
    Active,
    /// Active, and under a hold. It is derived on reading, and never stored.
    Suspended,
    /// It was active, until another took its place.
    Retired,
    Rejected,
    Withdrawn,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Deployment {
    pub id: DeploymentId,
    pub application_id: ApplicationId,
    pub release_id: ReleaseId,
    pub version: String,
    pub environment: String,
    pub status: DeploymentStatus,
    /// The tier that it was approved at.
    pub tier: Tier,
    /// Whether its release is in observe mode.
    pub observes: bool,
    #[schema(value_type = Object)]
    pub pins: Pins,
    /// The id of its change request.
    pub approval_id: ChangeRequestId,
    pub auto_activate: bool,
    pub requested_by: String,
    pub created_at: Timestamp,
    /// Who gave the final approval: the author, at a tier that needs none.
    pub approved_by: Option<String>,
    pub activated_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(ignore, value_type = Option<Object>)]
    pub certificate: Option<Certificate>,
    pub overlap: Option<Changeover>,
}

/// The release whose instructions and functions still pass, and until when.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Changeover {
    pub release_id: ReleaseId,
    pub until: Timestamp,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct DeploymentView {
    #[serde(flatten)]
    pub deployment: Deployment,
    #[serde(flatten)]
    pub certificate: CertificateView,
}

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct CertificateView {
    pub certification: Certification,
    pub certified_at: Option<Timestamp>,
    pub recertify_by: Option<Timestamp>,
    pub due_reasons: Vec<DueReason>,
}

impl CertificateView {
    pub(crate) fn new(certificate: Option<&Certificate>, now: Timestamp) -> Self {
        certificate.map_or_else(Self::default, |certificate| Self {
            certification: certificate.state(now),
            certified_at: Some(certificate.certified_at),
            recertify_by: certificate.recertify_by,
            due_reasons: certificate.due_reasons(now),
        })
    }
}

/// The body of a step that concerns one environment.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct InEnvironment {
    pub environment: Option<String>,
    /// At most 200 characters.
    pub reason: Option<String>,
}

impl InEnvironment {
    pub(crate) fn reason(&self) -> Result<Option<String>, Denial> {
        input::Reason { reason: self.reason.clone() }.optional()
    }

    /// The active deployment that it means. It need name no environment while only one has any.
    pub(crate) async fn active(&self, tx: &Tx, app: &Application) -> Result<Deployment> {
        let mut live = all_active(tx, app.id).await?;
        if self.environment.is_some() || live.len() > 1 {
            let environment = app.environment(self.environment.as_deref())?;
            live.retain(|one| one.environment == environment);
        }
        let message = || {
            format!(
                "No release of {} is active there. Deploy one, and activate it. (To replace a bad release, roll back before withdrawing it.)",
                app.name
            )
        };
        Ok(live.pop().ok_or_else(|| Denial::conflict("application_not_published", message()))?)
    }
}

impl Deployment {
    pub fn view(mut self, holds: &[Hold], now: Timestamp) -> DeploymentView {
        let held =
            holds.iter().any(|hold| hold.stops(self.application_id, Some(&self.environment)));
        if held && self.status == DeploymentStatus::Active {
            self.status = DeploymentStatus::Suspended;
        }
        let certificate = CertificateView::new(self.certificate.take().as_ref(), now);
        DeploymentView { deployment: self, certificate }
    }

    /// As a sidecar decides from it.
    pub(crate) async fn for_sidecars(
        &self,
        tx: &Tx,
        policy: &TierPolicy,
        app: &Application,
    ) -> Result<snapshot::Deployment> {
        let mut overlap = None;
        if let Some(Changeover { release_id, until }) =
            self.overlap.clone().filter(|one| tx.now < one.until)
        {
            let previous = releases::by_id(tx, release_id).await?.manifest;
            overlap = Some(snapshot::Overlap {
                until,
                instructions: previous.instructions,
                functions: previous.functions,
            });
        }
        let tier_now = policy.tier_in(&self.environment, app.record.tier);
        Ok(snapshot::Deployment {
            id: self.id,
            release: self.release_id,
            version: self.version.clone(),
            tier: self.tier,
            manifest: releases::by_id(tx, self.release_id).await?.manifest,
            pins: self.pins.clone(),
            stops_at: self.certificate.as_ref().and_then(Certificate::stops_at),
            stale_after_seconds: policy.rule(tier_now.max(self.tier)).stale_after_seconds,
            overlap,
            verified: Default::default(),
        })
    }
}

pub async fn by_id(tx: &Tx, id: DeploymentId) -> Result<Deployment> {
    let found = tx.first("SELECT * FROM deployments WHERE id = $1", &[&id]).await?;
    Ok(found.ok_or_else(|| not_found(&id.to_string()))?)
}

fn not_found(id: &str) -> Denial {
    Denial::not_found(
        "application_deployment_not_found",
        format!("The application has no deployment {id}."),
    )
}

async fn load(tx: &Tx, app: &Application, id: &str) -> Result<Deployment> {
    let deployment = by_id(tx, id.parse().map_err(|_| not_found(id))?).await?;
    if deployment.application_id == app.id { Ok(deployment) } else { Err(not_found(id).into()) }
}

pub async fn active(
    tx: &Tx,
    application: ApplicationId,
    environment: &str,
) -> Result<Option<Deployment>> {
    let sql = "SELECT * FROM deployments WHERE application_id = $1 AND environment = $2 AND status = 'active'";
    tx.first(sql, &[&application, &environment]).await
}

pub async fn all_active(tx: &Tx, application: ApplicationId) -> Result<Vec<Deployment>> {
    tx.all("SELECT * FROM deployments WHERE application_id = $1 AND status = 'active' ORDER BY environment", &[&application]).await
}

/// The active deployment, as a sidecar decides from it.
pub async fn live(
    tx: &Tx,
    application: ApplicationId,
    environment: &str,
) -> Result<Option<snapshot::Deployment>> {
    let Some(deployment) = active(tx, application, environment).await? else { return Ok(None) };
    let (policy, app) = (tier_policy::load(tx).await?, applications::by_id(tx, application).await?);
    deployment.for_sidecars(tx, &policy, &app).await.map(Some)
}

pub(crate) async fn recent(tx: &Tx, application: ApplicationId) -> Result<Vec<Deployment>> {
    let sql = "SELECT * FROM deployments WHERE application_id = $1 AND (status = 'active'
                   OR id IN (SELECT id FROM deployments WHERE application_id = $1 ORDER BY id DESC LIMIT 50))
               ORDER BY id DESC";
    tx.all(sql, &[&application]).await
}

/// Newest first.
pub(crate) async fn of_release(tx: &Tx, release: &Release) -> Result<Vec<Deployment>> {
    let sql =
        "SELECT * FROM deployments WHERE application_id = $1 AND release_id = $2 ORDER BY id DESC";
    tx.all(sql, &[&release.application_id, &release.id]).await
}

pub(crate) async fn pinning(
    tx: &Tx,
    upstream: &str,
    environment: &str,
    statuses: &[&str],
) -> Result<Vec<Deployment>> {
    let sql =
        "SELECT * FROM deployments WHERE pins ? $1 AND environment = $2 AND status = ANY ($3)";
    tx.all(sql, &[&upstream, &environment, &statuses]).await
}

pub(crate) async fn set_status(tx: &Tx, id: DeploymentId, status: DeploymentStatus) -> Result<()> {
    tx.execute("UPDATE deployments SET status = $2 WHERE id = $1", &[&id, &status.to_string()])
        .await
        .map(drop)
}

/// Tells sidecars what an application may do in one environment.
pub(crate) async fn publish(
    tx: &mut Write,
    policy: &TierPolicy,
    app: &Application,
    environment: &str,
) -> Result<()> {
    let deployment = match active(tx, app.id, environment).await?.filter(|_| app.stage.may_call()) {
        Some(deployment) => Some(deployment.for_sidecars(tx, policy, app).await?),
        None => None,
    };
    let id = AgentId { application: app.id, environment: environment.into(), gate: None };
    tx.publish(Entry::Agent(
        Agent { id, name: app.name.clone(), deployment, gate_upstreams: Vec::new() }.into(),
    ))
    .await
}

pub async fn views(
    tx: &Tx,
    application: ApplicationId,
    deployments: Vec<Deployment>,
) -> Result<Vec<DeploymentView>> {
    let holds = holds::over(tx, &[application]).await?;
    Ok(deployments.into_iter().map(|one| one.view(&holds, tx.now)).collect())
}

async fn view(tx: &Tx, id: DeploymentId) -> Result<DeploymentView> {
    view_of(tx, by_id(tx, id).await?).await
}

async fn view_of(tx: &Tx, deployment: Deployment) -> Result<DeploymentView> {
    let holds = holds::over(tx, &[deployment.application_id]).await?;
    Ok(deployment.view(&holds, tx.now))
}

pub async fn get(
    control: &Control,
    actor: &Actor,
    application: &str,
    id: &str,
) -> Result<DeploymentView> {
    let tx = control.read(actor.project).await?;
    view_of(&tx, load(&tx, &applications::load(&tx, application).await?, id).await?).await
}

/// Newest first.
pub async fn list(
    control: &Control,
    actor: &Actor,
    application: &str,
    paging: &Paging,
) -> Result<Page<DeploymentView>> {
    let tx = control.read(actor.project).await?;
    let app = applications::load(&tx, application).await?;
    let sql =
        "SELECT * FROM deployments WHERE application_id = $1 AND id < $2 ORDER BY id DESC LIMIT $3";
    let rows = tx.all(sql, &[&app.id, &paging.before_id()?, &paging.fetch()?]).await?;
    Ok(paging.page(views(&tx, app.id, rows).await?, |view| view.deployment.id))
}
