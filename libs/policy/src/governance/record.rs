//! What the registry says about an application, and who may change it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    denial::Denial,
    roles::{Actor, Role},
};
use crate::tier::Tier;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = RegistryRecord)]
pub struct Record {
    pub kind: ApplicationKind,
    pub origin: Origin,
    /// 1 to 10 names that a deployment may target.
    pub environments: Vec<String>,
    pub tier: Tier,
    pub description: Option<String>,
    pub business_owner: Option<String>,
    pub technical_owner: Option<String>,
    /// Further principals who may edit it.
    pub owners: Vec<String>,
    pub intended_use: Option<String>,
    pub out_of_scope_use: Option<String>,
    pub data_classes: Vec<String>,
    pub eu_ai_act_risk_tier: Option<EuRiskTier>,
    pub liveness: Option<Liveness>,
    pub dependencies: Vec<Dependency>,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            kind: ApplicationKind::AgentApp,
            origin: Origin::Internal,
            environments: vec!["dev".into()],
            tier: Tier::default(),
            description: None,
            business_owner: None,
            technical_owner: None,
            owners: Vec::new(),
            intended_use: None,
            out_of_scope_use: None,
            data_classes: Vec::new(),
            eu_ai_act_risk_tier: None,
            liveness: None,
            dependencies: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApplicationKind {
    AgentApp,
    Assistant,
    Workflow,
    /// Always of a third party's origin.
    ExternalAgent,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Internal,
    ThirdParty,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EuRiskTier {
    Minimal,
    Limited,
    High,
}

/// How often it is expected to run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Liveness {
    Continuous,
    Scheduled,
    Sporadic,
    OnDemand,
}

/// Something that the application relies on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Dependency {
    /// What an attestation calls it. Each of `id` and `name` defaults to the other.
    pub id: String,
    pub name: String,
    /// Free text, such as `external_agent` or `shared_service`.
    #[serde(alias = "type")]
    pub kind: Option<String>,
    pub supplier_legal_entity: Option<String>,
    /// Worked out from the attestations on each read.
    pub supplier_information_on_file: bool,
}

impl Dependency {
    pub fn needs_supplier_information(&self) -> bool {
        self.supplier_legal_entity.is_some() || self.kind.as_deref() == Some("external_agent")
    }
}

impl Record {
    pub fn all_owners(&self) -> impl Iterator<Item = &String> {
        self.business_owner.iter().chain(&self.technical_owner).chain(&self.owners)
    }

    fn is_owned_by(&self, actor: &Actor) -> bool {
        self.all_owners().any(|owner| *owner == actor.name)
    }

    pub fn is_eu_high_risk(&self) -> bool {
        self.eu_ai_act_risk_tier == Some(EuRiskTier::High)
    }

    /// Its owners and governance may edit it; if it has no owner, so may any author.
    pub fn may_edit(&self, actor: &Actor) -> Result<(), Denial> {
        if actor.has(Role::Governance) || self.is_owned_by(actor) {
            return Ok(());
        }
        if self.all_owners().next().is_none() {
            return actor.require(Role::AUTHORS);
        }
        let owners: Vec<_> = self.all_owners().map(String::as_str).collect();
        let message =
            format!("Only an owner ({}) or the governance role may do this.", owners.join(", "));
        Err(Denial::forbidden("registry_owner_required", message))
    }

    /// Those who may edit it, and administrators, may run its day: keys, stages and withdrawals.
    pub fn may_operate(&self, actor: &Actor) -> Result<(), Denial> {
        actor.require(Role::MAINTAINERS)?;
        if actor.has(Role::Admin) { Ok(()) } else { self.may_edit(actor) }
    }

    /// Takes out of an edit whatever would loosen control, since that needs a review.
    pub fn withhold_loosening(
        &self,
        edited: &mut Self,
        actor: &Actor,
    ) -> Result<Option<Loosening>, Denial> {
        let lowers = edited.tier < self.tier;
        let clears = self.is_eu_high_risk() && !edited.is_eu_high_risk();
        if !lowers && !clears {
            return Ok(None);
        }
        let code =
            if lowers { "tier_lowering_requires_governance" } else { "governance_role_required" };
        actor.require_as(code, &[Role::Governance])?;
        let loosening =
            Loosening { tier: edited.tier, eu_ai_act_risk_tier: edited.eu_ai_act_risk_tier };
        edited.tier = edited.tier.max(self.tier);
        if clears {
            edited.eu_ai_act_risk_tier = self.eu_ai_act_risk_tier;
        }
        Ok(Some(loosening))
    }
}

/// The classification that an application would have after a review.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Loosening {
    pub tier: Tier,
    pub eu_ai_act_risk_tier: Option<EuRiskTier>,
}

impl From<&Record> for Loosening {
    fn from(record: &Record) -> Self {
        Self { tier: record.tier, eu_ai_act_risk_tier: record.eu_ai_act_risk_tier }
    }
}
