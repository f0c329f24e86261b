//! The tier policy, as one table of settings by tier.

use askama::Template;
use axum::{extract::State, routing::get};
use remit_control::{
    Control, Denial, Role, input,
    tier_policy::{self, Scope},
};
use remit_policy::{
    governance::{
        attestation::AttestationKind,
        tier_policy::{LapseAction, Settings, TierPolicy},
    },
    tier::Tier,
};
use serde::Deserialize;
use serde_json::{Value, json};
use strum::VariantArray;

use super::saved;
use crate::{
    console::{Action, Form, Page, Routes, Viewer, render, show},
    extract::Query,
};

const PATH: &str = "/console/administration/tier-policy";

pub fn routes() -> Routes {
    Routes::new().route(PATH, get(page).post(save))
}

#[derive(Deserialize)]
struct Scoped {
    scope: Option<Scope>,
}

#[derive(Template)]
#[template(path = "console/administration/tier_policy.html")]
struct Policy {
    viewer: Viewer,
    platform: bool,
    settings: Value,
    editable: bool,
}

fn url(platform: bool) -> String {
    format!("{PATH}?scope={}", if platform { "platform" } else { "project" })
}

impl Policy {
    fn url(&self) -> String {
        url(self.platform)
    }

    fn get(&self, tier: &Tier, setting: &str) -> &Value {
        &self.settings[format!("{tier}_{setting}")]
    }

    /// Fewer approvals than the standard would be raised to it without a word.
    fn least(&self, tier: &Tier, setting: &str) -> u32 {
        let standard = TierPolicy::default().quorum(*tier);
        match setting {
            "approvals" => standard.approvals,
            "governance_approvals" => standard.governance_approvals,
            _ => 0,
        }
    }

    fn suspends(&self, tier: &Tier) -> bool {
        *self.get(tier, "lapse_action") == json!(LapseAction::Suspend)
    }

    fn requires(&self, tier: &Tier, kind: &AttestationKind) -> bool {
        self.get(tier, "attestations").as_array().is_some_and(|kinds| kinds.contains(&json!(kind)))
    }

    /// Someone who only reads needs only those that some tier requires.
    fn kinds(&self) -> Vec<AttestationKind> {
        let required = |kind| Tier::VARIANTS.iter().any(|tier| self.requires(tier, kind));
        let shown = |kind: &&'static _| {
            **kind != AttestationKind::Custom && (self.editable || required(*kind))
        };
        AttestationKind::VARIANTS.iter().filter(shown).copied().collect()
    }

    fn caps(&self) -> String {
        show::plain(&self.settings["environment_caps"])
    }

    fn quiet_days(&self) -> String {
        show::plain(&self.settings["quiet_period_days"])
    }
}

async fn page(
    State(control): State<Control>,
    viewer: Viewer,
    Form(Scoped { scope }): Form<Scoped>,
) -> Page {
    let mut settings = tier_policy::get(&control, &viewer.actor, scope).await?.settings;
    // It only repeats what every tier has.
    settings.remove("lapse_action");
    let platform = scope == Some(Scope::Platform);
    let editable = viewer.may(if platform {
        &[Role::PlatformAdmin]
    } else {
        &[Role::Admin, Role::Governance]
    });
    render(Policy { viewer, platform, settings: settings.into(), editable })
}

async fn save(
    State(control): State<Control>,
    viewer: Viewer,
    Query(Scoped { scope }): Query<Scoped>,
    Form(fields): Form<Vec<(String, String)>>,
) -> Action {
    let scope = scope.unwrap_or(Scope::Project);
    let updated =
        tier_policy::update(&control, &viewer.actor, Some(scope), edited(&fields)?).await?;
    saved(updated.approval_id, url(scope == Scope::Platform), "The policy is saved.")
}

/// Only the settings that differ from those that the form was `shown` with. Sending the rest would
/// undo what others have changed since, and stop the project from following the platform.
fn edited(fields: &[(String, String)]) -> Result<Settings, Denial> {
    let values = |name: &str| {
        Vec::from_iter(fields.iter().filter(|one| one.0 == name).map(|one| one.1.trim()))
    };
    let shown: Settings = input::parse(values("shown").concat().as_bytes())?;
    let mut edited = Settings::new();
    for (name, before) in shown {
        let (all, text) = (values(&name), values(&name).concat());
        let after = match before {
            Value::Array(_) => json!(all),
            Value::Object(_) => caps(&text)?,
            Value::Number(_) => text.parse::<u64>().map_or(Value::Null, Value::from),
            _ => text.into(),
        };
        if after != before {
            edited.insert(name, after);
        }
    }
    Ok(edited)
}

/// Reads `dev low, staging medium`.
fn caps(text: &str) -> Result<Value, Denial> {
    let cap = |entry: &str| match entry.split_whitespace().collect::<Vec<_>>()[..] {
        [environment, tier] => input::name("environment", environment, "._-")
            .map(|()| (environment.to_owned(), json!(tier))),
        _ => Err(Denial::invalid(
            "Caps: write each as an environment and a tier, such as `dev low`.",
        )),
    };
    text.split(',').filter(|entry| !entry.trim().is_empty()).map(cap).collect()
}
