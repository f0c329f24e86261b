//! An application as it is read, with all that is derived.

use std::collections::HashMap;

use jiff::Timestamp;
use remit_policy::{
    governance::{
        certification::{Certificate, Certification, DueReason},
        lifecycle::{Stage, Status},
    },
    ids::ApplicationId,
    tier::Tier,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Application, ApplicationBody, load,
    warnings::{Warning, warnings},
};
use crate::{
    Actor, Control, Page, Paging, Result, Tx, attestations,
    deployments::{self, CertificateView, DeploymentView},
    holds::{self, Hold},
};

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ApplicationView {
    pub id: ApplicationId,
    #[serde(flatten)]
    pub body: ApplicationBody,
    /// The same as `tier`.
    pub risk_level: Tier,
    pub stage: Stage,
    #[serde(flatten)]
    pub standing: Standing,
    pub successor: Option<String>,
    pub revision: i32,
    pub created_by: String,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    /// The active ones and the latest, newest first. Left out of lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployments: Option<Vec<DeploymentView>>,
    /// Those in force on it or on the project. Left out of lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holds: Option<Vec<Hold>>,
}

/// The certification is that of the worst active deployment.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Standing {
    pub status: Status,
    pub certification: Certification,
    /// The version of that deployment's release.
    pub certified_release: Option<String>,
    /// The lowest tier that an active deployment was approved at. Raising `tier` does not raise it.
    pub approved_tier: Option<Tier>,
    pub certified_at: Option<Timestamp>,
    pub recertify_by: Option<Timestamp>,
    pub due_reasons: Vec<DueReason>,
    pub warnings: Vec<Warning>,
}

#[derive(Deserialize)]
struct Live {
    application_id: ApplicationId,
    environment: String,
    version: String,
    tier: Tier,
    certificate: Certificate,
}

impl Standing {
    /// Of many applications, in a few queries.
    pub(crate) async fn of(tx: &Tx, applications: &[(ApplicationId, Stage)]) -> Result<Vec<Self>> {
        let ids: Vec<_> = applications.iter().map(|(id, _)| *id).collect();
        let sql = "SELECT application_id, environment, version, tier, certificate FROM deployments
                   WHERE application_id = ANY ($1) AND status = 'active'";
        let mut live: HashMap<_, Vec<Live>> = HashMap::new();
        for one in tx.all::<Live>(sql, &[&ids]).await? {
            live.entry(one.application_id).or_default().push(one);
        }
        let holds = holds::over(tx, &ids).await?;
        let mut warnings = warnings(tx, &ids).await?;
        let standing = |&(id, stage): &(ApplicationId, Stage)| {
            let live = live.get(&id).map_or(&[][..], Vec::as_slice);
            let stops =
                |environment: Option<&str>| holds.iter().any(|hold| hold.stops(id, environment));
            let held = stops(None)
                || (!live.is_empty() && live.iter().all(|one| stops(Some(&one.environment))));
            let soonest = |one: &Live| {
                std::cmp::Reverse(one.certificate.recertify_by.unwrap_or(Timestamp::MAX))
            };
            let worst = live.iter().max_by_key(|one| (one.certificate.state(tx.now), soonest(one)));
            let CertificateView { certification, certified_at, recertify_by, due_reasons } =
                CertificateView::new(worst.map(|one| &one.certificate), tx.now);
            let (status, certified_release) =
                (Status::of(stage, held, !live.is_empty()), worst.map(|one| one.version.clone()));
            Self {
                status,
                certification,
                certified_release,
                approved_tier: live.iter().map(|one| one.tier).min(),
                certified_at,
                recertify_by,
                due_reasons,
                warnings: warnings.remove(&id).unwrap_or_default(),
            }
        };
        Ok(applications.iter().map(standing).collect())
    }
}

async fn summaries(tx: &Tx, mut apps: Vec<Application>) -> Result<Vec<ApplicationView>> {
    attestations::count_supplier_information(tx, &mut apps).await?;
    let standings =
        Standing::of(tx, &Vec::from_iter(apps.iter().map(|app| (app.id, app.stage)))).await?;
    let summary = |(app, standing): (Application, Standing)| ApplicationView {
        id: app.id,
        risk_level: app.record.tier,
        body: ApplicationBody { name: app.name, record: app.record, draft: app.draft },
        stage: app.stage,
        standing,
        successor: app.successor,
        revision: app.revision,
        created_by: app.created_by,
        created_at: app.created_at,
        updated_at: app.updated_at,
        deployments: None,
        holds: None,
    };
    Ok(apps.into_iter().zip(standings).map(summary).collect())
}

pub async fn view(tx: &Tx, app: Application) -> Result<ApplicationView> {
    let holds = holds::over(tx, &[app.id]).await?;
    let deployments = deployments::recent(tx, app.id)
        .await?
        .into_iter()
        .map(|one| one.view(&holds, tx.now))
        .collect();
    let summary = summaries(tx, vec![app]).await?.remove(0);
    Ok(ApplicationView { deployments: Some(deployments), holds: Some(holds), ..summary })
}

pub async fn get(control: &Control, actor: &Actor, application: &str) -> Result<ApplicationView> {
    let tx = control.read(actor.project).await?;
    view(&tx, load(&tx, application).await?).await
}

/// By name.
pub async fn list(
    control: &Control,
    actor: &Actor,
    paging: &Paging,
) -> Result<Page<ApplicationView>> {
    let (tx, after) =
        (control.read(actor.project).await?, paging.after.as_deref().unwrap_or_default());
    let rows = tx
        .all(
            "SELECT * FROM applications WHERE name > $1 ORDER BY name LIMIT $2",
            &[&after, &paging.fetch()?],
        )
        .await?;
    Ok(paging.page(summaries(&tx, rows).await?, |app| app.body.name.clone()))
}
