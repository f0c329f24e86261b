//! Registering an application and editing it. An edit never changes what runs.

use remit_policy::{
    governance::{
        ChangeRequestId,
        diff::Diff,
        lifecycle::Stage,
        record::{Loosening, Record},
    },
    ids::ApplicationId,
};
use serde_json::json;
use uuid::Uuid;

use super::{Application, ApplicationBody, ApplicationView, Fields, concerned, revisions, view};
use crate::{
    Actor, Control, Denial, Event, Result, Role, Write, attestations, certification,
    changes::{self, Draft, Proposal, Reviewed},
    deployments, input, upstreams,
};

impl Application {
    pub(super) fn body(&self) -> ApplicationBody {
        ApplicationBody {
            name: self.name.clone(),
            record: self.record.clone(),
            draft: self.draft.clone(),
        }
    }
}

pub async fn create(control: &Control, actor: &Actor, fields: Fields) -> Result<ApplicationView> {
    let attempt = Event::new(
        "application.create",
        fields.get("name").and_then(|name| name.as_str()).unwrap_or_default(),
    );
    let mut tx = control.write(actor).await?;
    let result = async {
        actor.require(Role::AUTHORS)?;
        let record = Record { technical_owner: Some(actor.name.clone()), ..Record::default() };
        let ApplicationBody { name, record, draft } =
            ApplicationBody { record, ..ApplicationBody::default() }.with(&tx, fields).await?;
        input::name("name", &name, "._-")?;
        if name.parse::<Uuid>().is_ok() {
            return Err(
                Denial::invalid("name: must not be a UUID, which would read as an id").into()
            );
        }
        if tx.query_opt("SELECT FROM applications WHERE name = $1", &[&name]).await?.is_some() {
            return Err(Denial::conflict(
                "conflict",
                format!("An application is already called {name}."),
            )
            .into());
        }
        let app = Application {
            id: ApplicationId(Uuid::now_v7()),
            name,
            stage: Stage::Proposed,
            record,
            draft,
            revision: 1,
            successor: None,
            created_by: actor.name.clone(),
            created_at: tx.now,
            updated_at: tx.now,
        };
        tx.insert("applications", &app).await?;
        revisions::record(&tx, None, &app).await?;
        upstreams::add_environments(&mut tx, &app.record.environments).await?;
        let detail = json!({"name": app.name, "record": app.record});
        tx.audit(Event::new("application.create", app.id).application(app.id).detail(detail))
            .await?;
        view(&tx, app).await
    }
    .await;
    tx.conclude(attempt, result).await
}

/// Applies what can be applied at once. What loosens control waits in a change request, which
/// takes the body's `reason`.
pub async fn update(
    control: &Control,
    actor: &Actor,
    application: &str,
    fields: Fields,
) -> Result<Reviewed<ApplicationView>> {
    let mut tx = control.write(actor).await?;
    let result = async {
        let mut app = concerned(&mut tx, application).await?;
        let pending = edit(&mut tx, &mut app, fields).await?;
        Ok(Reviewed::new(view(&tx, super::by_id(&tx, app.id).await?).await?, pending))
    }
    .await;
    tx.conclude(Event::new("agent.registry.updated", application), result).await
}

async fn edit(
    tx: &mut Write,
    app: &mut Application,
    mut fields: Fields,
) -> Result<Option<ChangeRequestId>> {
    app.may_edit(&tx.actor)?;
    app.unretired()?;
    let reason = input::note("reason", input::read(fields.remove("reason").unwrap_or_default())?)?;
    let ApplicationBody { name, mut record, draft } = app.body().with(tx, fields).await?;
    if name != app.name {
        return Err(Denial::invalid("name: cannot change").into());
    }
    if draft != app.draft {
        tx.actor.require(Role::MAINTAINERS)?;
    }
    for environment in
        app.record.environments.iter().filter(|one| !record.environments.contains(one))
    {
        if deployments::active(tx, app.id, environment).await?.is_some() {
            let message = format!(
                "A release is active in {environment}. Withdraw it before removing the environment."
            );
            return Err(Denial::conflict("conflict", message).into());
        }
    }
    let loosening = app.record.withhold_loosening(&mut record, &tx.actor)?;
    let edited = Application { record, draft, ..app.clone() };
    save(tx, app, edited, reason.clone()).await?;

    let Some(to) = loosening else { return Ok(None) };
    let (from, mut diff) = (&app.record, Diff::default());
    diff.compare("tier", from.tier, to.tier, true);
    diff.compare("eu_ai_act_risk_tier", from.eu_ai_act_risk_tier, to.eu_ai_act_risk_tier, true);
    let draft =
        Draft::new(Proposal::Classification(to), format!("{}/record", app.id), from.tier, diff);
    Ok(changes::propose(tx, Draft { application: Some(app.id), reason, ..draft }).await?.pending())
}

/// Applies a loosening that has been approved.
pub(crate) async fn reclassify(tx: &mut Write, app: &mut Application, to: Loosening) -> Result<()> {
    let record =
        Record { tier: to.tier, eu_ai_act_risk_tier: to.eu_ai_act_risk_tier, ..app.record.clone() };
    let edited = Application { record, ..app.clone() };
    save(tx, app, edited, None).await
}

async fn save(
    tx: &mut Write,
    app: &mut Application,
    edited: Application,
    reason: Option<String>,
) -> Result<()> {
    if edited.body() == app.body() {
        return Ok(());
    }
    let before = std::mem::replace(
        app,
        Application { revision: edited.revision + 1, updated_at: tx.now, ..edited },
    );
    tx.update("applications", app).await?;
    let diff = revisions::record(tx, Some(&before), app).await?;
    let event = |action| Event::new(action, app.id).application(app.id).reason(reason.clone());
    tx.audit(
        event("agent.registry.updated").detail(json!({"revision": app.revision, "diff": diff})),
    )
    .await?;
    upstreams::add_environments(tx, &app.record.environments).await?;
    if before.record.dependencies != app.record.dependencies {
        attestations::detach(tx, app).await?;
    }
    if before.record.tier != app.record.tier {
        let detail = json!({"from": before.record.tier, "to": app.record.tier});
        tx.audit(event("agent.registry.tier_changed").detail(detail)).await?;
        certification::follow_tier(tx, app).await?;
    }
    Ok(())
}
