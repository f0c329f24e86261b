//! The tier policy in force: the platform's, tightened by the project's.

use postgres_types::Json;
use remit_policy::{
    governance::{
        ChangeRequestId,
        tier_policy::{self, LapseAction, Settings, TierPolicy},
    },
    tier::Tier,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use strum::VariantArray;
use utoipa::ToSchema;

use crate::{
    Actor, Control, Denial, Event, Result, Role, Tx, Write, certification,
    changes::{self, Draft, Proposal, Reviewed},
    projects,
};

const ACTION: &str = "tier_policy.updated";

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = PolicyScope)]
pub enum Scope {
    Platform,
    Project,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct PolicyView {
    #[serde(flatten)]
    #[schema(value_type = Object)]
    pub settings: Settings,
}

impl From<&TierPolicy> for PolicyView {
    fn from(policy: &TierPolicy) -> Self {
        let mut settings = policy.settings();
        let all = |action: &LapseAction| {
            Tier::VARIANTS.iter().all(|&tier| policy.rule(tier).lapse_action == *action)
        };
        if let Some(action) = [LapseAction::Warn, LapseAction::Suspend].into_iter().find(all) {
            settings.insert("lapse_action".into(), json!(action));
        }
        Self { settings }
    }
}

struct Layers {
    platform: TierPolicy,
    project: Settings,
}

impl Layers {
    async fn load(tx: &Tx) -> Result<Self> {
        let row = tx
            .query_one("SELECT platform.tier_policy, heads.tier_policy FROM platform, heads", &[])
            .await?;
        let (Json(platform), Json(project)) = (row.try_get(0)?, row.try_get(1)?);
        Ok(Self { platform: TierPolicy::default().with(&platform)?, project })
    }

    fn in_force(&self) -> Result<TierPolicy> {
        Ok(self.platform.strictest(&self.platform.with(&self.project)?))
    }
}

pub async fn load(tx: &Tx) -> Result<TierPolicy> {
    Layers::load(tx).await?.in_force()
}

pub async fn get(control: &Control, actor: &Actor, scope: Option<Scope>) -> Result<PolicyView> {
    let layers = Layers::load(&control.read(actor.project).await?).await?;
    Ok((&if scope == Some(Scope::Platform) { layers.platform } else { layers.in_force()? }).into())
}

/// Changes the settings given, and keeps the others. Without a scope, a platform administrator
/// changes the platform's policy, and anyone else their project's.
pub async fn update(
    control: &Control,
    actor: &Actor,
    scope: Option<Scope>,
    settings: Settings,
) -> Result<Reviewed<PolicyView>> {
    let widest = if actor.has(Role::PlatformAdmin) { Scope::Platform } else { Scope::Project };
    let scope = scope.unwrap_or(widest);
    let mut tx = control.write(actor).await?;
    let result = match scope {
        Scope::Platform => update_platform(&mut tx, &settings).await,
        Scope::Project => update_project(&mut tx, &settings).await,
    };
    let pending = tx.conclude(Event::new(ACTION, "tier_policy"), result).await?;
    for project in projects::all(control).await? {
        if scope == Scope::Platform && project.id != actor.project {
            // Taking each project's lock also waits out any write that read the old policy.
            let name = format!("platform/{}", actor.name);
            let mut tx = control.write(&Actor { name, ..Actor::system(project.id) }).await?;
            tx.audit(Event::new(ACTION, "platform").detail(&settings)).await?;
            tx.commit().await?;
        }
        if scope == Scope::Platform || project.id == actor.project {
            certification::sweep(control, project.id).await?;
        }
    }
    Ok(Reviewed::new(get(control, actor, None).await?, pending))
}

async fn update_platform(tx: &mut Write, settings: &Settings) -> Result<Option<ChangeRequestId>> {
    tx.actor.require(&[Role::PlatformAdmin])?;
    tx.execute("SELECT FROM platform FOR UPDATE", &[]).await?;
    let before = Layers::load(tx).await?.platform;
    let after = before.with(settings)?;
    tx.execute("UPDATE platform SET tier_policy = $1", &[&Json(after.settings())]).await?;
    tx.audit(Event::new(ACTION, "platform").detail(before.diff(&after))).await?;
    Ok(None)
}

async fn update_project(tx: &mut Write, settings: &Settings) -> Result<Option<ChangeRequestId>> {
    tx.actor.require(&[Role::Admin, Role::Governance])?;
    let mut layers = Layers::load(tx).await?;
    let before = layers.in_force()?;
    let settings = before.per_tier(settings);
    let below = layers.platform.diff(&layers.platform.with(&settings)?);
    if below.widens {
        let message = format!(
            "A project can only tighten the platform's policy, and this loosens {}.",
            below.widened_fields()
        );
        return Err(Denial::forbidden("forbidden", message).into());
    }
    layers.project.extend(settings);
    let diff = before.diff(&layers.in_force()?);
    if !diff.widens {
        return apply(tx, &layers.project).await.map(|()| None);
    }
    tx.actor.require_as("governance_role_required", &[Role::Governance])?;
    let tier = tier_policy::tier_loosened(&diff);
    let proposal = Proposal::TierPolicy { settings: layers.project };
    Ok(changes::propose(tx, Draft::new(proposal, "tier_policy".into(), tier, diff))
        .await?
        .pending())
}

/// Replaces the project's own settings. Certificates follow in [`certification::sweep`].
pub(crate) async fn apply(tx: &mut Write, settings: &Settings) -> Result<()> {
    let before = load(tx).await?;
    tx.execute("UPDATE heads SET tier_policy = $1", &[&Json(settings)]).await?;
    let diff = before.diff(&load(tx).await?);
    tx.audit(Event::new(ACTION, "project").detail(diff)).await
}
