//! Planned changes: one review, ahead of time, for all that depend on an upstream.

use remit_policy::{
    catalog::{Catalog, Definition},
    governance::{diff::Diff, drift::Successors},
    pins::{Pins, ToolPin, UpstreamPin},
    tier::Tier,
    upstream::Upstream,
};
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{edit::overlay, environments, load};
use crate::{
    Actor, Control, Denial, Event, Result, Role, Tx, Write, catalogs, certification,
    changes::{self, ChangeRequestView, Draft, Proposal},
    deployments, input, pins, tier_policy,
};

/// With no new configuration and no source of definitions, it accepts what the upstream offers now.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PlannedChange {
    /// May be left out while the project has only one.
    pub environment: Option<String>,
    pub reason: Option<String>,
    /// The `protocol`, `url` or `credential` that it will have.
    #[schema(value_type = Option<Object>)]
    pub config: Option<Map<String, Value>>,
    /// An environment where the new definitions are already served.
    #[serde(alias = "from_environment")]
    pub definitions_from: Option<String>,
    /// Or the new definitions themselves, as `tools/list` will give them.
    #[schema(value_type = Option<Vec<Object>>)]
    pub tools: Option<Vec<Value>>,
}

/// The highest tier among the deployments that have pinned an upstream, if any has.
pub(crate) async fn dependants_tier(
    tx: &Tx,
    name: &str,
    environment: Option<&str>,
) -> Result<Option<Tier>> {
    let sql = "SELECT DISTINCT d.environment, d.tier, (a.record ->> 'tier')::tier
               FROM deployments d JOIN applications a ON a.id = d.application_id
               WHERE d.status IN ('active', 'approved') AND d.pins ? $1 AND d.environment = coalesce($2, d.environment)";
    let (rows, policy) =
        (tx.query(sql, &[&name, &environment]).await?, tier_policy::load(tx).await?);
    Ok(rows.iter().map(|row| policy.tier_in(row.get(0), row.get(2)).max(row.get(1))).max())
}

pub async fn plan(
    control: &Control,
    actor: &Actor,
    name: &str,
    planned: PlannedChange,
) -> Result<ChangeRequestView> {
    let prepared = prepare(control, actor, name, &planned).await;
    let mut tx = control.write(actor).await?;
    let result = async {
        let (upstream, catalog) = prepared?;
        let request =
            propose(&mut tx, &upstream, catalog, input::note("reason", planned.reason)?).await?;
        changes::view(&tx, request).await
    }
    .await;
    tx.conclude(Event::new("agent.change.submitted", name), result).await
}

/// The upstream and its definitions as they will be.
async fn prepare(
    control: &Control,
    actor: &Actor,
    name: &str,
    planned: &PlannedChange,
) -> Result<(Upstream, Option<Catalog>)> {
    actor.require(Role::MAINTAINERS)?;
    let tx = control.read(actor.project).await?;
    let (record, known) = (load(&tx, name).await?, environments(&tx).await?);
    drop(tx);
    let environment = match (&planned.environment, known.as_slice()) {
        (Some(environment), _) | (None, [environment]) => environment,
        _ => {
            return Err(Denial::invalid(format!("environment: one of {}", known.join(", "))).into());
        }
    };
    let absent = |environment: &str| {
        Denial::invalid(format!("{name} is not set up in the environment {environment}."))
    };
    let now = record.settings_in(environment).ok_or_else(|| absent(environment))?;
    let next = overlay(Some(now), planned.config.clone().unwrap_or_default())?;
    if (next.min_tier, next.sandbox, &next.prices) != (now.min_tier, now.sandbox, &now.prices) {
        return Err(Denial::invalid(
            "config: only `protocol`, `url` and `credential` are pinned; change the rest with PUT",
        )
        .into());
    }
    let source = match (&planned.definitions_from, &planned.tools) {
        (Some(_), Some(_)) => {
            return Err(Denial::invalid("Give `definitions_from` or `tools`, not both.").into());
        }
        (None, Some(tools)) => return Ok((next.at(name, environment), Some(written(tools)?))),
        (None, None) if planned.config.is_some() => return Ok((next.at(name, environment), None)),
        (source, None) => source.as_ref().unwrap_or(environment),
    };
    let source =
        record.at(source).filter(|_| known.contains(source)).ok_or_else(|| absent(source))?;
    pins::list(control, actor.project, std::slice::from_ref(&source)).await?;
    let mut catalog = catalogs::current(&control.read(actor.project).await?, &source).await?;
    // A server with no instructions has a profile too: the empty one.
    let none = || Definition { json: "null".into(), digest: Some(Default::default()) };
    if let Some(catalog) = &mut catalog {
        catalog.profile.get_or_insert_with(none);
    }
    Ok((next.at(name, environment), catalog))
}

fn written(tools: &[Value]) -> Result<Catalog, Denial> {
    let mut catalog = Catalog::default();
    for tool in tools {
        let name =
            tool["name"].as_str().ok_or_else(|| Denial::invalid("tools: each needs a `name`"))?;
        catalog.add_tool(name, &tool.to_string());
    }
    Ok(catalog)
}

async fn propose(
    tx: &mut Write,
    upstream: &Upstream,
    catalog: Option<Catalog>,
    reason: Option<String>,
) -> Result<changes::ChangeRequest> {
    let Upstream { name, environment, .. } = upstream;
    pins::remember(tx, upstream, catalog.as_ref()).await?;
    let catalog = catalog.unwrap_or_default();
    let pin = |(name, tool): (&String, &Definition)| {
        Some((name.clone(), ToolPin { definition: tool.digest?, function: tool.as_function() }))
    };
    let mut successors = Successors {
        config: Some(upstream.digest()),
        profile: catalog.profile.as_ref().and_then(|profile| profile.digest),
        tools: catalog.tools.iter().filter_map(pin).collect(),
    };

    // Dependants mostly share their pins, and reviewers need each difference only once.
    let mut pinned: Vec<UpstreamPin> = Vec::new();
    let dependants = deployments::pinning(tx, name, environment, &["active", "approved"]).await?;
    for pin in dependants.iter().map(|deployment| &deployment.pins[name]) {
        if !pinned.contains(pin) {
            pinned.push(pin.clone());
        }
    }
    successors.tools.retain(|tool, _| pinned.iter().any(|pin| pin.tools.contains_key(tool)));
    let mut diff = Diff::default();
    for before in pinned {
        let mut after = before.clone();
        successors.accept(&mut after);
        let alone = |pin| Pins::from([(name.clone(), pin)]);
        for change in pins::changes(tx, &alone(before), &alone(after)).await? {
            if !diff.changes.contains(&change) {
                diff.extend([change]);
            }
        }
    }
    let Some(tier) = dependants_tier(tx, name, Some(environment)).await?.filter(|_| diff.widens)
    else {
        let message = format!(
            "Nothing that is pinned on {name} in {environment} would change, so there is nothing to review."
        );
        return Err(Denial::conflict("conflict", message).into());
    };
    diff.notes
        .push(format!("Deployments that depend on {name} in {environment}: {}.", dependants.len()));
    let proposal = Proposal::Planned { upstream: name.clone(), successors };
    let draft = Draft::new(proposal, format!("upstream/{name}/{environment}"), tier, diff);
    changes::propose(tx, Draft { environment: Some(environment.clone()), reason, ..draft }).await
}

/// Adds approved successors to the pins of all that the review was strict enough for. Earlier
/// deployments gain them too, so that a rollback still works after the change.
pub(crate) async fn accept(
    tx: &mut Write,
    name: &str,
    environment: &str,
    tier: Tier,
    successors: &Successors,
) -> Result<()> {
    for mut deployment in
        deployments::pinning(tx, name, environment, &["active", "approved", "retired"]).await?
    {
        if deployment.tier <= tier {
            deployment.pins.get_mut(name).into_iter().for_each(|pin| successors.accept(pin));
            certification::repinned(tx, deployment).await?;
        }
    }
    Ok(())
}
