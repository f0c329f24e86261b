//! Releases: manifests that can no longer change.

use jiff::Timestamp;
use remit_policy::{
    digest::Digest,
    governance::{denial::Stamp, diff::Diff, widening},
    ids::{ApplicationId, ReleaseId},
    manifest::Manifest,
    restore::Revoked,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    Actor, Control, Denial, Event, Page, Paging, Result, Tx, Write,
    applications::{self, Application},
    certification, changes,
    deployments::{self, DeploymentStatus, DeploymentView, InEnvironment},
    input,
};

const WITHDRAWN: &str = "application_release.withdrawn";

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Release {
    pub id: ReleaseId,
    pub application_id: ApplicationId,
    pub version: String,
    pub manifest: Manifest,
    /// SHA-256 of the manifest's canonical JSON.
    pub digest: Digest,
    /// The revision of the draft that it froze.
    pub revision: i32,
    pub created_by: String,
    pub created_at: Timestamp,
    pub withdrawn: Option<Stamp>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ReleaseView {
    #[serde(flatten)]
    pub release: Release,
    /// Against the release before it.
    pub diff: Diff,
    /// With their pins.
    pub deployments: Vec<DeploymentView>,
}

impl Release {
    /// Who wrote it, and so cannot judge it. What an earlier, `reviewed` release held is left out.
    pub(crate) async fn editors(&self, tx: &Tx, reviewed: Option<&Self>) -> Result<Vec<String>> {
        let after = reviewed.map(|was| was.revision).filter(|&was| was < self.revision);
        let mut editors =
            applications::editors(tx, self.application_id, after.unwrap_or(0), self.revision)
                .await?;
        if !editors.contains(&self.created_by) {
            editors.push(self.created_by.clone());
        }
        Ok(editors)
    }

    pub(crate) fn unwithdrawn(&self) -> Result<(), Denial> {
        let Some(Stamp { by, .. }) = &self.withdrawn else { return Ok(()) };
        Err(Denial::conflict(
            "release_withdrawn",
            format!("{by} withdrew release {}. Deploy a new version.", self.version),
        ))
    }
}

pub async fn by_id(tx: &Tx, id: ReleaseId) -> Result<Release> {
    let found = tx.first("SELECT * FROM releases WHERE id = $1", &[&id]).await?;
    Ok(found.ok_or_else(|| {
        Denial::not_found("release_not_found", format!("No release has the id {id}."))
    })?)
}

/// By version or id.
pub(crate) async fn find(tx: &Tx, app: &Application, version: &str) -> Result<Option<Release>> {
    let sql = "SELECT * FROM releases WHERE application_id = $1 AND (version = $2 OR id = $3) ORDER BY version <> $2";
    tx.first(sql, &[&app.id, &version, &version.parse::<Uuid>().ok()]).await
}

pub(crate) async fn load(tx: &Tx, app: &Application, version: &str) -> Result<Release> {
    let missing = || {
        Denial::not_found("release_not_found", format!("{} has no release {version}.", app.name))
    };
    Ok(find(tx, app, version).await?.ok_or_else(missing)?)
}

pub(crate) async fn freeze(tx: &mut Write, app: &Application, version: &str) -> Result<Release> {
    input::label("version", version)?;
    if matches!(version, "." | "..") {
        return Err(Denial::invalid("version: `.` and `..` cannot stand in a URL").into());
    }
    let release = Release {
        id: ReleaseId(Uuid::now_v7()),
        application_id: app.id,
        version: version.into(),
        manifest: app.draft.clone(),
        digest: Digest::of_json(&app.draft)?,
        revision: app.revision,
        created_by: tx.actor.name.clone(),
        created_at: tx.now,
        withdrawn: None,
    };
    tx.insert("releases", &release).await?;
    let detail =
        json!({"version": version, "digest": release.digest, "revision": release.revision});
    tx.audit(
        Event::new("application_release.created", release.id).application(app.id).detail(detail),
    )
    .await?;
    Ok(release)
}

async fn view(tx: &Tx, release: Release) -> Result<ReleaseView> {
    let sql =
        "SELECT * FROM releases WHERE application_id = $1 AND id < $2 ORDER BY id DESC LIMIT 1";
    let before: Option<Release> = tx.first(sql, &[&release.application_id, &release.id]).await?;
    let diff = widening::manifests(
        &before.map(|before| before.manifest).unwrap_or_default(),
        &release.manifest,
    );
    let deployments = deployments::of_release(tx, &release).await?;
    Ok(ReleaseView {
        deployments: deployments::views(tx, release.application_id, deployments).await?,
        release,
        diff,
    })
}

pub async fn get(
    control: &Control,
    actor: &Actor,
    application: &str,
    version: &str,
) -> Result<ReleaseView> {
    let tx = control.read(actor.project).await?;
    view(&tx, load(&tx, &applications::load(&tx, application).await?, version).await?).await
}

/// Newest first.
pub async fn list(
    control: &Control,
    actor: &Actor,
    application: &str,
    paging: &Paging,
) -> Result<Page<Release>> {
    let tx = control.read(actor.project).await?;
    let app = applications::load(&tx, application).await?;
    let sql =
        "SELECT * FROM releases WHERE application_id = $1 AND id < $2 ORDER BY id DESC LIMIT $3";
    let rows = tx.all(sql, &[&app.id, &paging.before_id()?, &paging.fetch()?]).await?;
    Ok(paging.page(rows, |release: &Release| release.id))
}

/// Takes a release out of service for good. If the body names an environment and the release is
/// active in others, it leaves only that one.
pub async fn withdraw(
    control: &Control,
    actor: &Actor,
    application: &str,
    version: &str,
    body: InEnvironment,
) -> Result<ReleaseView> {
    let mut tx = control.write(actor).await?;
    let result = async {
        let app = applications::concerned(&mut tx, application).await?;
        app.record.may_operate(actor)?;
        let reason = body.reason()?;
        let mut release = load(&tx, &app, version).await?;
        release.unwithdrawn()?;
        let named =
            body.environment.as_deref().map(|one| app.environment(Some(one))).transpose()?;
        take_out(&mut tx, &app, &mut release, named, reason).await?;
        if release.withdrawn.is_some() {
            tx.revoked(Revoked::Release(release.id)).await?;
        }
        view(&tx, release).await
    }
    .await;
    tx.conclude(Event::new(WITHDRAWN, version), result).await
}

pub(crate) async fn take_out(
    tx: &mut Write,
    app: &Application,
    release: &mut Release,
    named: Option<String>,
    reason: Option<String>,
) -> Result<()> {
    let deployments = deployments::of_release(tx, release).await?;
    let active_elsewhere = |named: &String| {
        deployments
            .iter()
            .any(|one| one.status == DeploymentStatus::Active && one.environment != *named)
    };
    let only = named.filter(active_elsewhere);
    if only.is_none() {
        release.withdrawn = Some(tx.stamp(reason.clone()));
        tx.execute(
            "UPDATE releases SET withdrawn = $2 WHERE id = $1",
            &[&release.id, &json!(release.withdrawn)],
        )
        .await?;
    }
    let detail = json!({"version": release.version, "environment": only});
    tx.audit(
        Event::new(WITHDRAWN, release.id).application(app.id).reason(reason.clone()).detail(detail),
    )
    .await?;
    let concerned = |environment: &String| only.as_ref().is_none_or(|only| only == environment);
    for deployment in deployments.into_iter().filter(|one| concerned(&one.environment)) {
        changes::withdraw_for(tx, &deployment, reason.clone()).await?;
        if deployment.status != DeploymentStatus::Rejected {
            deployments::set_status(tx, deployment.id, DeploymentStatus::Withdrawn).await?;
        }
    }
    let sql = "UPDATE deployments SET overlap = NULL
               WHERE application_id = $1 AND (overlap ->> 'release_id')::uuid = $2 AND environment = coalesce($3, environment)";
    tx.execute(sql, &[&app.id, &release.id, &only]).await?;
    certification::reconcile(tx, app).await
}
