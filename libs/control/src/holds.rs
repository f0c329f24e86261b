//! Holds: suspensions that block calls, and nothing else.

use jiff::Timestamp;
use remit_policy::{
    glob::Glob,
    governance::denial::Stamp,
    ids::{ApplicationId, HoldId},
    snapshot::{self, Entry, EntryId, HoldTarget},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use crate::{
    Actor, Control, Denial, Event, Page, Paging, Result, Role, Tx, Write,
    applications::{self, ApplicationView},
    input::{self, Reason},
    lifecycle,
    link::{self, Acknowledgements},
    upstreams,
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = HoldRecord)]
pub struct Hold {
    pub id: HoldId,
    pub target: HoldTarget,
    pub application_id: Option<ApplicationId>,
    /// Null for all.
    pub environment: Option<String>,
    pub reason: String,
    pub placed_by: String,
    pub placed_at: Timestamp,
    pub lifted: Option<Stamp>,
}

/// Names one of `application`, `upstream` and `tool`. With none, it holds the whole project.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewHold {
    pub reason: String,
    /// Id or name.
    #[serde(alias = "application_id")]
    pub application: Option<String>,
    pub upstream: Option<String>,
    /// A glob on `upstream.tool`.
    pub tool: Option<String>,
    /// True says outright that the whole project is meant.
    pub project: Option<bool>,
    pub environment: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct PlacedHold {
    #[serde(flatten)]
    pub hold: Hold,
    /// The same as `id`.
    pub hold_id: HoldId,
    pub sidecars: Acknowledgements,
}

impl Hold {
    /// Whether it stops all of an application's calls: in one environment or, given none, in every one.
    pub fn stops(&self, application: ApplicationId, environment: Option<&str>) -> bool {
        (self.target == HoldTarget::Project || self.application_id == Some(application))
            && self.environment.as_deref().is_none_or(|own| Some(own) == environment)
    }
}

/// The holds in force on the project, or on any of these applications.
pub async fn over(tx: &Tx, applications: &[ApplicationId]) -> Result<Vec<Hold>> {
    let sql = "SELECT * FROM holds WHERE lifted IS NULL AND (application_id = ANY ($1) OR target = '\"project\"') ORDER BY id";
    tx.all(sql, &[&applications]).await
}

/// Answers once every sidecar has stored the hold and cut the streams that it stops, or is counted as pending.
pub async fn place(control: &Control, actor: &Actor, new: NewHold) -> Result<PlacedHold> {
    let mut tx = control.write(actor).await?;
    let hold = match insert(&mut tx, new).await {
        Ok(hold) => hold,
        Err(error) => return tx.conclude(Event::new("hold.placed", "hold"), Err(error)).await,
    };
    let version = tx.commit_now().await?;
    let sidecars = link::confirm(
        control,
        actor.project,
        version,
        hold.environment.as_deref(),
        hold.application_id,
    )
    .await?;
    Ok(PlacedHold { hold_id: hold.id, hold, sidecars })
}

async fn insert(tx: &mut Write, new: NewHold) -> Result<Hold> {
    let NewHold { reason, application, upstream, tool, project, environment } = new;
    let app = match application {
        Some(application) => Some(applications::concerned(tx, &application).await?),
        None => None,
    };
    tx.actor.require(Role::SUSPENDERS)?;
    let reason =
        input::note("reason", Some(reason))?.ok_or_else(|| Denial::invalid("reason: say why"))?;
    // A hold on something misspelt would report success and stop nothing.
    let target = match (&app, upstream, tool, project) {
        (None, None, None, None | Some(true)) => HoldTarget::Project,
        (Some(app), None, None, None | Some(false)) => {
            app.unretired().map(|()| HoldTarget::Application(app.id))?
        }
        (None, Some(name), None, None | Some(false)) => {
            HoldTarget::Upstream(upstreams::load(tx, &name).await?.name)
        }
        (None, upstream, Some(tool), None | Some(false)) => {
            let tool = tool.trim();
            input::text("tool", tool, 512)?;
            let pattern = upstream
                .map(|name| format!("{name}."))
                .filter(|prefix| !tool.starts_with(prefix))
                .unwrap_or_default()
                + tool;
            let glob = Glob::new(&pattern);
            let names = tx.query("SELECT name || '.' FROM upstreams", &[]).await?;
            if !names.iter().any(|row| glob.may_start_with(row.get(0))) {
                return Err(Denial::invalid(format!(
                    "tool: `{pattern}` matches no upstream; write it as `upstream.tool`"
                ))
                .into());
            }
            HoldTarget::Tool(glob)
        }
        _ => {
            return Err(Denial::invalid(
                "Name one of `application`, `upstream`, `tool` and `project`.",
            )
            .into());
        }
    };
    match (&environment, &app) {
        (Some(environment), Some(app)) => drop(app.environment(Some(environment))?),
        (Some(environment), None) if !upstreams::environments(tx).await?.contains(environment) => {
            return Err(Denial::invalid(format!(
                "environment: nothing is set up in {environment}"
            ))
            .into());
        }
        _ => {}
    }
    store(tx, snapshot::Hold { id: HoldId(Uuid::now_v7()), target, environment, reason }).await
}

pub(crate) async fn store(tx: &mut Write, entry: snapshot::Hold) -> Result<Hold> {
    let application_id = entry.application();
    tx.publish(Entry::Hold(entry.clone().into())).await?;
    let snapshot::Hold { id, target, environment, reason } = entry;
    let hold = Hold {
        id,
        target,
        application_id,
        environment,
        reason,
        placed_by: tx.actor.name.clone(),
        placed_at: tx.now,
        lifted: None,
    };
    tx.insert("holds", &hold).await?;
    tx.audit(
        Event::new("hold.placed", id)
            .application(application_id)
            .reason(hold.reason.clone())
            .detail(&hold),
    )
    .await?;
    Ok(hold)
}

/// Governance lifts any hold, and others only their own.
pub async fn lift(control: &Control, actor: &Actor, id: HoldId, body: Reason) -> Result<Hold> {
    let event = Event::new("hold.lifted", id);
    let mut tx = control.write(actor).await?;
    let result = async {
        let found = tx.first("SELECT * FROM holds WHERE id = $1", &[&id]).await?;
        let mut hold: Hold = found.ok_or_else(|| {
            Denial::not_found("hold_not_found", format!("No hold has the id {id}."))
        })?;
        tx.concerns = hold.application_id;
        actor.require(Role::SUSPENDERS)?;
        if hold.placed_by != actor.name {
            actor.require_as("governance_role_required", &[Role::Governance])?;
        }
        if let Some(Stamp { by, .. }) = &hold.lifted {
            return Err(Denial::conflict(
                "conflict",
                format!("{by} has already lifted this hold."),
            )
            .into());
        }
        let reason = body.optional()?;
        hold.lifted = Some(tx.stamp(reason.clone()));
        tx.update("holds", &hold).await?;
        tx.unpublish(EntryId::Hold(id)).await?;
        tx.audit(event.clone().application(hold.application_id).reason(reason).detail(&hold))
            .await?;
        Ok(hold)
    }
    .await;
    tx.conclude(event, result).await
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HoldFilter {
    /// Id or name.
    pub application: Option<String>,
    /// True for those in force, false for those lifted.
    pub active: Option<bool>,
}

/// Newest first.
pub async fn list(
    control: &Control,
    actor: &Actor,
    filter: &HoldFilter,
    paging: &Paging,
) -> Result<Page<Hold>> {
    let tx = control.read(actor.project).await?;
    let application = applications::filter(&tx, filter.application.as_deref()).await?;
    let sql = "SELECT * FROM holds WHERE id < $1 AND ($2::uuid IS NULL OR application_id = $2)
                   AND ($3::bool IS NULL OR $3 = (lifted IS NULL)) ORDER BY id DESC LIMIT $4";
    let rows = tx
        .all(sql, &[&paging.before_id()?, &application, &filter.active, &paging.fetch()?])
        .await?;
    Ok(paging.page(rows, |hold: &Hold| hold.id))
}

#[derive(Clone, Copy, Debug, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Suspended,
    Retired,
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewStatus {
    pub status: Stop,
    pub reason: String,
    /// Suspends in this one only.
    pub environment: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Stopped {
    #[serde(flatten)]
    pub application: ApplicationView,
    /// The hold that a suspension placed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold_id: Option<HoldId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sidecars: Option<Acknowledgements>,
}

/// Suspends an application with a hold, or retires it.
pub async fn set_status(
    control: &Control,
    actor: &Actor,
    application: &str,
    new: NewStatus,
) -> Result<Stopped> {
    let NewStatus { status, reason, environment } = new;
    match status {
        Stop::Retired if environment.is_some() => {
            Err(Denial::invalid("environment: an application retires from all at once").into())
        }
        Stop::Retired => {
            let application = lifecycle::retire(control, actor, application, reason).await?;
            Ok(Stopped { application, hold_id: None, sidecars: None })
        }
        Stop::Suspended => {
            let new = NewHold {
                reason,
                application: Some(application.into()),
                environment,
                ..NewHold::default()
            };
            let PlacedHold { hold_id, sidecars, .. } = place(control, actor, new).await?;
            let application = applications::get(control, actor, application).await?;
            Ok(Stopped { application, hold_id: Some(hold_id), sidecars: Some(sidecars) })
        }
    }
}
