//! Changing an upstream, with care for the deployments that have pinned it.

use std::collections::{BTreeMap, BTreeSet};

use remit_policy::{
    governance::{ChangeRequestId, UpstreamId, diff::Diff, upstream::UpstreamSettings},
    tier::Tier,
    upstream::Upstream,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    UpstreamRecord, UpstreamView, add_environments, dependants_tier, environments, find, load,
};
use crate::{
    Actor, Control, Denial, Event, Result, Role, Tx, Write, certification,
    changes::{self, Draft, Proposal, Reviewed},
    deployments, input,
};

/// The most applications that a refusal spells out in its message.
const NAMED: usize = 20;

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
pub struct UpstreamBody {
    /// Sets only this environment. Without it, the body replaces the settings of all.
    pub environment: Option<String>,
    /// For some environments, the settings that differ from the rest of the body.
    #[serde(default)]
    #[schema(value_type = Option<Object>)]
    pub environments: BTreeMap<String, Map<String, Value>>,
    /// Go ahead even though it stops deployments that pinned the upstream as it was.
    #[serde(default)]
    pub accept_drift: bool,
    pub reason: Option<String>,
    #[serde(flatten)]
    #[schema(value_type = UpstreamSettings)]
    pub settings: Map<String, Value>,
}

pub(super) fn overlay(
    base: Option<&UpstreamSettings>,
    fields: Map<String, Value>,
) -> Result<UpstreamSettings, Denial> {
    let mut merged = json!(base).as_object().cloned().unwrap_or_default();
    merged.extend(fields);
    merged.retain(|_, value| !value.is_null());
    // The parser's own message would quote what may be a pasted secret.
    if merged.get("credential").is_some_and(Value::is_string) {
        return Err(Denial::invalid(
            r#"credential: {"secret": NAME}, naming a secret that sidecars hold"#,
        ));
    }
    let settings: UpstreamSettings = input::read(merged.into())?;
    settings.validate().map(|()| settings)
}

impl UpstreamBody {
    fn applied_to(mut self, before: &UpstreamRecord) -> Result<UpstreamRecord, Denial> {
        let mut after = before.clone();
        // What a read gave can be sent back.
        self.settings.retain(|field, value| {
            !(matches!(field.as_str(), "id" | "updated_at")
                || (field == "name" && *value == before.name))
        });
        match self.environment {
            Some(_) if !self.environments.is_empty() => {
                return Err(Denial::invalid("Give `environment` or `environments`, not both."));
            }
            Some(environment) => drop(self.environments.insert(environment, self.settings)),
            None => {
                let shared = self.settings.contains_key("url") || self.environments.is_empty();
                after.settings =
                    shared.then(|| overlay(None, self.settings.clone())).transpose()?;
                after.environments.clear();
                for own in self.environments.values_mut() {
                    *own = self.settings.clone().into_iter().chain(std::mem::take(own)).collect();
                }
            }
        }
        for (environment, fields) in self.environments {
            input::name("environment", &environment, "._-")?;
            after.environments.insert(environment, overlay(after.settings.as_ref(), fields)?);
        }
        Ok(after)
    }
}

/// Creates or replaces an upstream. A change that loosens control waits, whole, in a change request.
pub async fn put(
    control: &Control,
    actor: &Actor,
    name: &str,
    body: UpstreamBody,
) -> Result<Reviewed<UpstreamView>> {
    let mut tx = control.write(actor).await?;
    let result = async {
        let pending = change(&mut tx, name, body).await?;
        Ok(Reviewed::new(load(&tx, name).await?.into(), pending))
    }
    .await;
    tx.conclude(Event::new("upstream.updated", name), result).await
}

async fn change(tx: &mut Write, name: &str, body: UpstreamBody) -> Result<Option<ChangeRequestId>> {
    tx.actor.require(&[Role::Admin, Role::Governance])?;
    input::name("name", name, "_-")?;
    let (accept_drift, reason) = (body.accept_drift, input::note("reason", body.reason.clone())?);
    let before = stored_or_blank(tx, name).await?;
    let after = body.applied_to(&before)?;
    replace(tx, &before, after, accept_drift, reason).await
}

async fn replace(
    tx: &mut Write,
    before: &UpstreamRecord,
    after: UpstreamRecord,
    accept_drift: bool,
    reason: Option<String>,
) -> Result<Option<ChangeRequestId>> {
    let Comparison { diff, reconfigures, tier } = compare(tx, before, &after).await?;
    if reconfigures {
        tx.actor.require(&[Role::Admin])?;
    }
    if !diff.widens {
        return apply(tx, after, accept_drift, reason).await.map(|()| None);
    }
    tx.actor.require_as("governance_role_required", &[Role::Governance])?;
    if !accept_drift {
        refuse_stopping(tx, before, &after).await?;
    }
    let proposal = Proposal::Upstream { upstream: after, accept_drift };
    let draft = Draft::new(proposal, format!("upstream/{}", before.name), tier, diff);
    Ok(changes::propose(tx, Draft { reason, ..draft }).await?.pending())
}

async fn stored_or_blank(tx: &Tx, name: &str) -> Result<UpstreamRecord> {
    Ok(find(tx, name).await?.unwrap_or_else(|| UpstreamRecord {
        id: UpstreamId(Uuid::now_v7()),
        name: name.into(),
        settings: None,
        environments: BTreeMap::new(),
        updated_at: tx.now,
    }))
}

struct Comparison {
    diff: Diff,
    /// Whether calls would go somewhere else, or as someone else.
    reconfigures: bool,
    /// The tier that a loosening leaves.
    tier: Tier,
}

async fn compare(tx: &Tx, before: &UpstreamRecord, after: &UpstreamRecord) -> Result<Comparison> {
    let sql =
        "SELECT FROM deployments WHERE status IN ('active', 'approved') AND pins ? $1 LIMIT 1";
    let (in_use, mut affects_dependants) =
        (tx.query_opt(sql, &[&before.name]).await?.is_some(), false);
    let mut found = Comparison { diff: Diff::default(), reconfigures: false, tier: Tier::Low };
    let own: BTreeSet<_> = before.environments.keys().chain(after.environments.keys()).collect();
    let own = own.into_iter().map(|one| {
        (format!("environments.{one}."), before.settings_in(one), after.settings_in(one))
    });
    for (scope, old, new) in
        [(String::new(), before.settings.as_ref(), after.settings.as_ref())].into_iter().chain(own)
    {
        let config = |one: Option<&UpstreamSettings>| {
            one.map(|one| json!({"protocol": one.protocol, "url": one.url, "credential": one.credential}))
        };
        found.reconfigures |= new.is_some() && config(old) != config(new);
        let mut controls = Diff::default();
        // What is removed could be added again with no controls, so removing it loosens them.
        let controlled = old.is_some_and(|old| old.min_tier > Tier::default() || in_use);
        controls.compare(
            &format!("{scope}config"),
            config(old),
            config(new),
            controlled && new.is_none(),
        );
        if let Some((old, new)) = old.zip(new) {
            old.compare_controls(new, &scope, in_use, &mut controls);
        }
        for change in controls.widenings() {
            affects_dependants |= !change.field.ends_with("min_tier");
            found.tier = found.tier.max(old.map_or(Tier::Low, |old| old.min_tier));
        }
        found.diff.extend(controls.changes);
    }
    if affects_dependants {
        found.tier =
            found.tier.max(dependants_tier(tx, &before.name, None).await?.unwrap_or(Tier::Low));
    }
    Ok(found)
}

/// The tier at which this change would be reviewed now.
pub(crate) async fn tier_left(tx: &Tx, after: &UpstreamRecord) -> Result<Tier> {
    Ok(compare(tx, &stored_or_blank(tx, &after.name).await?, after).await?.tier)
}

async fn refuse_stopping(tx: &Tx, before: &UpstreamRecord, after: &UpstreamRecord) -> Result<()> {
    let (name, mut stopped) = (&before.name, Vec::new());
    for environment in environments(tx).await? {
        let (old, new) = (before.at(&environment), after.at(&environment));
        let reach = |one: &Option<Upstream>| one.as_ref().map(|one| (one.digest(), one.min_tier));
        if old.is_none() || reach(&old) == reach(&new) {
            continue;
        }
        for deployment in deployments::pinning(tx, name, &environment, &["active"]).await? {
            let passes = |(digest, min_tier)| {
                deployment.pins[name].config.contains(&digest) && deployment.tier >= min_tier
            };
            if reach(&old).is_some_and(passes) && !reach(&new).is_some_and(passes) {
                stopped.push(deployment.application_id);
            }
        }
    }
    if stopped.is_empty() {
        return Ok(());
    }
    let rows = tx
        .query("SELECT name FROM applications WHERE id = ANY ($1) ORDER BY name", &[&stopped])
        .await?;
    let names: Vec<String> = rows.iter().map(|row| row.get(0)).collect();
    let message = format!(
        "This would stop {}{} from calling {name}. To edit it, have that approved first with \
         POST /v1/upstreams/{name}/changes, or PUT with `accept_drift: true`. To remove it, first \
         deploy releases that do without it.",
        names[..names.len().min(NAMED)].join(", "),
        if names.len() > NAMED { " and more" } else { "" },
    );
    Err(Denial::conflict("upstream_pinned", message).with("applications", names).into())
}

/// Stores and publishes settings that need no review, or have had it.
pub(crate) async fn apply(
    tx: &mut Write,
    mut after: UpstreamRecord,
    accept_drift: bool,
    reason: Option<String>,
) -> Result<()> {
    let before = stored_or_blank(tx, &after.name).await?;
    if (&before.settings, &before.environments) == (&after.settings, &after.environments) {
        return Ok(());
    }
    if !accept_drift {
        refuse_stopping(tx, &before, &after).await?;
    }
    after.updated_at = tx.now;
    tx.execute("DELETE FROM upstreams WHERE name = $1", &[&after.name]).await?;
    let exists = after.settings.is_some() || !after.environments.is_empty();
    if exists {
        tx.insert("upstreams", &after).await?;
    }
    let detail = json!({"before": before, "after": after, "accept_drift": accept_drift});
    let action = if exists { "upstream.updated" } else { "upstream.deleted" };
    tx.audit(Event::new(action, &after.name).reason(reason).detail(detail)).await?;
    add_environments(tx, &Vec::from_iter(after.environments.keys().cloned())).await?;
    for environment in environments(tx).await? {
        after.publish(tx, &environment).await?;
        let digest = |record: &UpstreamRecord| record.at(&environment).map(|one| one.digest());
        if digest(&before) != digest(&after) {
            certification::mark_drift(tx, &environment, &after.name).await?;
        }
    }
    Ok(())
}

/// Removes an upstream that no active deployment can call.
pub async fn delete(
    control: &Control,
    actor: &Actor,
    name: &str,
) -> Result<Reviewed<UpstreamView>> {
    let mut tx = control.write(actor).await?;
    let result = async {
        actor.require(&[Role::Admin, Role::Governance])?;
        let before = load(&tx, name).await?;
        let after =
            UpstreamRecord { settings: None, environments: BTreeMap::new(), ..before.clone() };
        refuse_stopping(&tx, &before, &after).await?;
        let pending = replace(&mut tx, &before, after, false, None).await?;
        Ok(Reviewed::new(before.into(), pending))
    }
    .await;
    tx.conclude(Event::new("upstream.deleted", name), result).await
}
