//! Recording and revoking attestations. None is ever deleted.

use remit_policy::{
    digest::Digest,
    governance::{
        AttestationId,
        attestation::{Attestation, AttestationKind, SubjectType},
    },
    ids::ApplicationId,
    restore::Revoked,
};
use serde::Deserialize;
use url::Url;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use crate::{
    Actor, Control, Denial, Event, Page, Paging, Result, Role, Tx, Write,
    applications::{self, Application},
    input::{self, Reason},
    releases,
};

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAttestation {
    pub kind: AttestationKind,
    #[serde(default)]
    pub subject_type: SubjectType,
    /// An application's id or name; a release's id, or `application@version`; otherwise any name.
    pub subject_id: String,
    /// Who did the review or produced the document. The caller, by default.
    #[serde(alias = "produced_by", alias = "producer")]
    pub attester: Option<String>,
    #[serde(default)]
    pub independent: bool,
    /// A time, or a date that holds to its end in UTC.
    pub valid_until: Option<String>,
    /// An http or https URL.
    pub evidence_url: Option<String>,
    /// Where the document is kept, in any scheme.
    pub uri: Option<String>,
    pub sha256: Option<String>,
    pub title: Option<String>,
    pub note: Option<String>,
    /// For `supplier_information` only: one of the application's `dependencies`.
    pub dependency_id: Option<String>,
}

/// The subject's id as it is stored, and its application.
async fn subject(
    tx: &Tx,
    subject_type: SubjectType,
    subject: &str,
) -> Result<(String, Option<Application>)> {
    Ok(match (subject_type, subject.split_once('@')) {
        (SubjectType::Agent, _) => {
            let app = applications::load(tx, subject).await?;
            (app.id.to_string(), Some(app))
        }
        (SubjectType::Release, Some((application, version))) => {
            let app = applications::load(tx, application).await?;
            (releases::load(tx, &app, version).await?.id.to_string(), Some(app))
        }
        (SubjectType::Release, None) => {
            let id = subject.parse().map_err(|_| {
                Denial::invalid("subject_id: a release's id, or `application@version`")
            })?;
            let release = releases::by_id(tx, id).await?;
            (release.id.to_string(), Some(applications::by_id(tx, release.application_id).await?))
        }
        _ => input::label("subject_id", subject).map(|()| (subject.into(), None))?,
    })
}

fn fingerprint(text: &str) -> Result<Digest, Denial> {
    let digest = text.trim_start_matches("sha256:").parse();
    digest.map_err(|_| Denial::invalid("sha256: 64 hexadecimal digits"))
}

fn check_dependency(new: &NewAttestation, app: Option<&Application>) -> Result<(), Denial> {
    let dependencies = app
        .filter(|_| new.subject_type == SubjectType::Agent)
        .map_or(&[][..], |app| &app.record.dependencies);
    let problem = match (new.kind == AttestationKind::SupplierInformation, &new.dependency_id) {
        (false, None) => return Ok(()),
        (false, Some(_)) => "dependency_id: only `supplier_information` names a dependency",
        (true, id) if !dependencies.iter().any(|one| Some(&one.id) == id.as_ref()) => {
            "dependency_id: `supplier_information` names one of the application's `dependencies`"
        }
        (true, _) if new.sha256.is_none() => {
            "sha256: `supplier_information` needs the document's fingerprint"
        }
        (true, _) => return Ok(()),
    };
    Err(Denial::invalid(problem))
}

/// Only `evidence_url` is ever shown as a link, so a `uri` on the web fills it too.
fn locations(
    evidence_url: Option<String>,
    uri: Option<String>,
) -> Result<(Option<String>, Option<String>), Denial> {
    let (evidence_url, uri) =
        (input::note("evidence_url", evidence_url)?, input::note("uri", uri)?);
    let scheme = |url: &String| Url::parse(url).ok().map(|url| url.scheme().to_owned());
    let is_web = |url: &String| matches!(scheme(url).as_deref(), Some("http" | "https"));
    if !evidence_url.iter().all(is_web) {
        return Err(Denial::invalid("evidence_url: an http or https URL"));
    }
    if uri.iter().any(|uri| matches!(scheme(uri).as_deref(), None | Some("javascript" | "data"))) {
        return Err(Denial::invalid(
            "uri: where the document is kept, such as https://… or s3://…",
        ));
    }
    Ok((evidence_url.or(uri.clone().filter(is_web)), uri))
}

pub async fn record(control: &Control, actor: &Actor, new: NewAttestation) -> Result<Attestation> {
    let action = "agent.attestation.recorded";
    let attempt = Event::new(action, &new.subject_id);
    let mut tx = control.write(actor).await?;
    let result = async {
        actor.require(&[Role::Attester])?;
        let (subject_id, app) = subject(&tx, new.subject_type, &new.subject_id).await?;
        check_dependency(&new, app.as_ref())?;
        let (evidence_url, uri) = locations(new.evidence_url, new.uri)?;
        let attester = input::note("attester", new.attester)?.unwrap_or_else(|| actor.name.clone());
        if new.independent
            && app.iter().any(|app| app.record.all_owners().any(|owner| *owner == attester))
        {
            return Err(
                Denial::invalid(format!("independent: {attester} owns the application")).into()
            );
        }
        let attestation = Attestation {
            id: AttestationId(Uuid::now_v7()),
            kind: new.kind,
            subject_type: new.subject_type,
            subject_id,
            application_id: app.map(|app| app.id),
            attester,
            independent: new.independent,
            valid_until: new
                .valid_until
                .as_deref()
                .map(|end| input::end("valid_until", end))
                .transpose()?,
            evidence_url,
            uri,
            sha256: new.sha256.as_deref().map(fingerprint).transpose()?,
            title: input::note("title", new.title)?,
            note: input::note("note", new.note)?,
            dependency_id: new.dependency_id,
            recorded_by: actor.name.clone(),
            recorded_at: tx.now,
            revoked: None,
        };
        tx.insert("attestations", &attestation).await?;
        tx.audit(
            Event::new(action, attestation.id)
                .application(attestation.application_id)
                .detail(&attestation),
        )
        .await?;
        Ok(attestation)
    }
    .await;
    tx.conclude(attempt, result).await
}

async fn load(tx: &Tx, id: AttestationId) -> Result<Attestation> {
    let found = tx.first("SELECT * FROM attestations WHERE id = $1", &[&id]).await?;
    Ok(found.ok_or_else(|| {
        Denial::not_found("attestation_not_found", format!("No attestation has the id {id}."))
    })?)
}

pub async fn revoke(
    control: &Control,
    actor: &Actor,
    id: AttestationId,
    body: Reason,
) -> Result<Attestation> {
    let event = Event::new("agent.attestation.revoked", id);
    let mut tx = control.write(actor).await?;
    let result = async {
        let mut attestation = load(&tx, id).await?;
        tx.concerns = attestation.application_id;
        actor.require(&[Role::Attester])?;
        if let Some(stamp) = &attestation.revoked {
            return Err(Denial::conflict(
                "conflict",
                format!("{} has already revoked it.", stamp.by),
            )
            .into());
        }
        let reason = body.optional()?;
        attestation.revoked = Some(tx.stamp(reason.clone()));
        tx.update("attestations", &attestation).await?;
        tx.revoked(Revoked::Attestation(id)).await?;
        tx.audit(
            event
                .clone()
                .application(attestation.application_id)
                .reason(reason)
                .detail(&attestation),
        )
        .await?;
        Ok(attestation)
    }
    .await;
    tx.conclude(event, result).await
}

/// On the application or any of its releases, ended ones too. Oldest first.
pub async fn of_application(tx: &Tx, application: ApplicationId) -> Result<Vec<Attestation>> {
    tx.all("SELECT * FROM attestations WHERE application_id = $1 ORDER BY id", &[&application])
        .await
}

/// Keeps the documents of dependencies that were removed, but no longer on an edge.
pub(crate) async fn detach(tx: &Write, app: &Application) -> Result<()> {
    let kept: Vec<_> = app.record.dependencies.iter().map(|one| &one.id).collect();
    let sql = "UPDATE attestations SET dependency_id = NULL WHERE application_id = $1 AND dependency_id <> ALL ($2)";
    tx.execute(sql, &[&app.id, &kept]).await.map(drop)
}

/// Sets `supplier_information_on_file` on each dependency.
pub async fn count_supplier_information(tx: &Tx, apps: &mut [Application]) -> Result<()> {
    let ids: Vec<_> =
        apps.iter().filter(|app| !app.record.dependencies.is_empty()).map(|app| app.id).collect();
    if ids.is_empty() {
        return Ok(());
    }
    let sql =
        "SELECT * FROM attestations WHERE application_id = ANY ($1) AND dependency_id IS NOT NULL";
    let on_file: std::collections::HashSet<_> =
        (tx.all::<Attestation>(sql, &[&ids]).await?.into_iter())
            .filter(|one| one.holds(tx.now))
            .filter_map(|one| one.application_id.zip(one.dependency_id))
            .collect();
    for app in apps {
        for dependency in &mut app.record.dependencies {
            dependency.supplier_information_on_file =
                on_file.contains(&(app.id, dependency.id.clone()));
        }
    }
    Ok(())
}

pub async fn get(control: &Control, actor: &Actor, id: AttestationId) -> Result<Attestation> {
    load(&control.read(actor.project).await?, id).await
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AttestationFilter {
    /// Id or name. Includes those on its releases.
    pub application: Option<String>,
    pub subject_type: Option<SubjectType>,
    pub subject_id: Option<String>,
    pub kind: Option<AttestationKind>,
}

/// Newest first.
pub async fn list(
    control: &Control,
    actor: &Actor,
    filter: &AttestationFilter,
    paging: &Paging,
) -> Result<Page<Attestation>> {
    let tx = control.read(actor.project).await?;
    let application = applications::filter(&tx, filter.application.as_deref()).await?;
    let subject_type =
        filter.subject_type.or(filter.subject_id.as_ref().map(|_| SubjectType::default()));
    let subject_id = match &filter.subject_id {
        Some(id) => Some(subject(&tx, subject_type.unwrap_or_default(), id).await?.0),
        None => None,
    };
    let (subject_type, kind) =
        (subject_type.map(|one| one.to_string()), filter.kind.map(|one| one.to_string()));
    let sql = "SELECT * FROM attestations WHERE id < $1 AND ($2::uuid IS NULL OR application_id = $2)
                   AND ($3::text IS NULL OR subject_type = $3) AND ($4::text IS NULL OR subject_id = $4)
                   AND ($5::text IS NULL OR kind = $5) ORDER BY id DESC LIMIT $6";
    let rows = tx
        .all(
            sql,
            &[
                &paging.before_id()?,
                &application,
                &subject_type,
                &subject_id,
                &kind,
                &paging.fetch()?,
            ],
        )
        .await?;
    Ok(paging.page(rows, |attestation: &Attestation| attestation.id))
}
