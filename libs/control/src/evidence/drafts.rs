//! What the ledger says about an application's draft: how it would have decided, and what it needs.

use jiff::Timestamp;
use remit_policy::{
    evidence::{
        learn::{self, Learned, Seen},
        replay::{DEFAULT_SAMPLE, MAX_SAMPLE, Report},
    },
    ids::{ApplicationId, DeploymentId, ReleaseId},
    pins::Pins,
    snapshot::Deployment,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::replay::against;
use crate::{
    Actor, Control, Denial, Page, Paging, ProjectId, Result, Role,
    applications::{self, Application},
    catalogs,
    ledger::{self, resources},
    pins::{self, Reach},
    tier_policy,
};

#[derive(Debug, Default, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct NewReplay {
    /// Needed if the application has several
    #[arg(long, short, env = "REMIT_ENVIRONMENT")]
    pub environment: Option<String>,
    /// How many runs to sample: 1 to 1,000, and 50 by default
    #[arg(long)]
    #[serde(alias = "sample_size", alias = "size", alias = "runs")]
    pub sample: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Replay {
    pub id: Uuid,
    pub application_id: ApplicationId,
    pub environment: String,
    /// The revision of the draft that was replayed.
    pub revision: i32,
    pub created_by: String,
    pub created_at: Timestamp,
    #[serde(flatten)]
    pub report: Report,
}

/// The draft as it would be deployed, pinned to what sidecars last listed.
pub(crate) async fn candidate(
    control: &Control,
    project: ProjectId,
    app: &Application,
    environment: &str,
) -> Result<Deployment> {
    let tx = control.read(project).await?;
    let tier = tier_policy::load(&tx).await?.tier_in(environment, app.record.tier);
    let reach = Reach::load(&tx, &app.draft, environment, tier).await?;
    let mut unlisted = Vec::new();
    for upstream in &reach.within {
        if catalogs::current(&tx, upstream).await?.is_none() {
            unlisted.push(upstream.clone());
        }
    }
    drop(tx);
    pins::list(control, project, &unlisted).await?;
    Ok(Deployment {
        id: DeploymentId(Uuid::nil()),
        release: ReleaseId(Uuid::nil()),
        version: "draft".into(),
        tier,
        manifest: app.draft.clone(),
        // The transaction is dropped, and with it the definitions that pinning keeps.
        pins: reach.pin(&control.transaction(project).await?, &app.draft, &Pins::new()).await?,
        stops_at: None,
        stale_after_seconds: 0,
        overlap: None,
        verified: Default::default(),
    })
}

pub async fn replay(
    control: &Control,
    actor: &Actor,
    application: &str,
    new: NewReplay,
) -> Result<Replay> {
    let app = applications::load(&control.read(actor.project).await?, application).await?;
    actor.require(&[Role::Developer, Role::Reviewer, Role::Governance, Role::Admin])?;
    let (environment, size) =
        (app.environment(new.environment.as_deref())?, new.sample.unwrap_or(DEFAULT_SAMPLE));
    if !(1..=MAX_SAMPLE).contains(&size) {
        return Err(Denial::invalid(format!("sample: between 1 and {MAX_SAMPLE}")).into());
    }
    let candidate = candidate(control, actor.project, &app, &environment).await?;
    let report =
        against(&control.read(actor.project).await?, app.id, &environment, &candidate, size)
            .await?;
    let tx = control.transaction(actor.project).await?;
    let replay = Replay {
        id: Uuid::now_v7(),
        application_id: app.id,
        environment,
        revision: app.revision,
        created_by: actor.name.clone(),
        created_at: tx.now,
        report,
    };
    let sql =
        "INSERT INTO replays (id, application_id, created_at, replay) VALUES ($1, $2, $3, $4)";
    tx.execute(sql, &[&replay.id, &app.id, &tx.now, &serde_json::to_string(&replay)?]).await?;
    tx.commit().await?;
    Ok(replay)
}

pub async fn get_replay(
    control: &Control,
    actor: &Actor,
    application: &str,
    id: Uuid,
) -> Result<Replay> {
    let tx = control.read(actor.project).await?;
    let app = applications::load(&tx, application).await?;
    let sql = "SELECT replay FROM replays WHERE application_id = $1 AND id = $2";
    let missing =
        || Denial::not_found("replay_not_found", format!("{} has no replay {id}.", app.name));
    Ok(serde_json::from_str(tx.query_opt(sql, &[&app.id, &id]).await?.ok_or_else(missing)?.get(0))?)
}

/// Newest first.
pub async fn list_replays(
    control: &Control,
    actor: &Actor,
    application: &str,
    paging: &Paging,
) -> Result<Page<Replay>> {
    let tx = control.read(actor.project).await?;
    let app = applications::load(&tx, application).await?;
    let sql = "SELECT replay FROM replays WHERE application_id = $1 AND id < $2 ORDER BY id DESC LIMIT $3";
    let rows = tx.query(sql, &[&app.id, &paging.before_id()?, &paging.fetch()?]).await?;
    let replays =
        rows.iter().map(|row| serde_json::from_str(row.get(0))).collect::<Result<_, _>>()?;
    Ok(paging.page(replays, |replay: &Replay| replay.id))
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Period {
    /// Only calls in this environment
    #[arg(long, short, env = "REMIT_ENVIRONMENT")]
    pub environment: Option<String>,
    /// Only calls on or after this date, in UTC
    #[arg(long)]
    #[param(value_type = Option<String>, format = Date)]
    pub since: Option<jiff::civil::Date>,
}

pub async fn learn(
    control: &Control,
    actor: &Actor,
    application: &str,
    period: &Period,
) -> Result<Learned> {
    let tx = ledger::read(control, actor.project).await?;
    let app = applications::load(&tx, application).await?;
    let environment =
        period.environment.as_deref().map(|name| app.environment(Some(name))).transpose()?;
    let since = period.since.map(|date| {
        jiff::tz::TimeZone::UTC.to_timestamp(date.max(jiff::civil::date(1970, 1, 1)).into())
    });
    let since = since.transpose().map_err(|error| Denial::invalid(format!("since: {error}")))?;
    let used = resources::used(&tx, app.id, environment.as_deref(), since, None).await?;
    if used.iter().all(|used| used.allowed == 0) {
        let message = format!(
            "The ledger has no allowed call of {} to learn from. Deploy it with `mode: observe`, and let it run.",
            app.name
        );
        return Err(Denial::conflict("nothing_recorded", message).into());
    }
    let seen = |used: resources::Used| Seen {
        upstream: used.upstream,
        resource: used.resource,
        forwarded: used.allowed > 0,
    };
    Ok(learn::learn(app.draft, &used.into_iter().map(seen).collect::<Vec<_>>()))
}
