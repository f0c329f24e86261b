//! The lifecycle gate: the only writer of an application's stage.

use jiff::Timestamp;
use remit_policy::{
    digest::Digest,
    governance::{
        attestation::{Attestation, SubjectType},
        denial::Checklist,
        lifecycle::{Facts, Stage},
        widening,
    },
    ids::ApplicationId,
    manifest::Manifest,
    tier::Tier,
};
use serde::{Deserialize, Deserializer, Serialize};
use strum::VariantArray;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    Actor, Control, Denial, Event, Result, Role, Tx, Write,
    applications::{self, Application, ApplicationView},
    attestations, certification,
    changes::{self, ChangeRequest},
    deployments::{self, DeploymentStatus},
    input, ledger, link,
    principals::{self, PrincipalKind},
    releases::Release,
    tier_policy,
};

const ACTION: &str = "agent.lifecycle.transitioned";
const NO_SUCCESSOR: &str = "none";

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Move {
    #[serde(alias = "stage")]
    pub to: Stage,
    /// Who answers for it, if not the caller, who is recorded in any case.
    pub approver: Option<String>,
    /// To deprecate: what replaces the application, or `none`.
    #[serde(default, deserialize_with = "successor")]
    pub successor: Option<String>,
    pub reason: Option<String>,
}

/// A null that is written out says that there is none.
fn successor<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let named = Option::<String>::deserialize(input)?;
    let says_none = |name: &String| {
        ["none", "no successor", "no_successor"].contains(&name.to_lowercase().as_str())
    };
    Ok(Some(named.filter(|name| !says_none(name)).unwrap_or_else(|| NO_SUCCESSOR.into())))
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Transition {
    pub id: Uuid,
    pub application_id: ApplicationId,
    pub from: Stage,
    pub to: Stage,
    pub approver: String,
    pub recorded_by: String,
    pub successor: Option<String>,
    pub reason: Option<String>,
    pub at: Timestamp,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Lifecycle {
    /// The application's.
    pub id: ApplicationId,
    pub stage: Stage,
    pub successor: Option<String>,
    /// Each stage that it can move to from here.
    pub reachable: Vec<Reachable>,
    /// Every move so far, oldest first.
    pub transitions: Vec<Transition>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Reachable {
    pub to: Stage,
    pub satisfied: bool,
    pub requirements: Checklist,
}

/// Adds what a release needs of its application to be approved, or to go live, at this tier: the
/// record's part, and the checklist of each stage that the application has yet to pass.
pub(crate) fn require_for_release(
    tx: &Tx,
    list: &mut Checklist,
    app: &Application,
    tier: Tier,
    to: Stage,
    human_approver: bool,
    attestations: &[Attestation],
) {
    let facts = Facts {
        record: &app.record,
        tier,
        now: tx.now,
        attestations,
        released: true,
        approved: true,
        widened: String::new(),
        successor_stated: false,
        human_approver,
        last_call: None,
        quiet_period_days: 0,
    };
    facts.require_for_approval(list);
    if to == Stage::Active {
        facts.require_for_activation(list);
    }
    for step in Stage::VARIANTS.windows(2).filter(|step| app.stage <= step[0] && step[1] <= to) {
        facts.require_step(list, step[0], step[1]);
    }
}

/// Takes the steps up to a stage, for a request that has met [`require_for_release`].
pub(crate) async fn advance(
    tx: &mut Write,
    app: &mut Application,
    to: Stage,
    request: &ChangeRequest,
) -> Result<()> {
    while let Some(next) = app.stage.next().filter(|&next| next <= to) {
        let approvals = changes::approvals(tx, request.id).await?;
        let person = approvals.into_iter().rfind(|one| one.human).map(|one| one.approver);
        let approver = person.unwrap_or_else(|| tx.actor.name.clone());
        record(tx, app, next, approver, None, Some(format!("Change request {}", request.id)))
            .await?;
    }
    Ok(())
}

async fn record(
    tx: &mut Write,
    app: &mut Application,
    to: Stage,
    approver: String,
    successor: Option<String>,
    reason: Option<String>,
) -> Result<()> {
    let transition = Transition {
        id: Uuid::now_v7(),
        application_id: app.id,
        from: app.stage,
        to,
        approver,
        recorded_by: tx.actor.name.clone(),
        successor: successor.clone(),
        reason: reason.clone(),
        at: tx.now,
    };
    app.stage = to;
    app.successor = successor.or(app.successor.take()).filter(|_| to >= Stage::Deprecated);
    tx.update("applications", app).await?;
    tx.insert("transitions", &transition).await?;
    tx.audit(Event::new(ACTION, app.id).application(app.id).reason(reason).detail(&transition))
        .await
}

async fn facts<'a>(
    tx: &Tx,
    app: &'a Application,
    attestations: &'a [Attestation],
    human_approver: bool,
) -> Result<Facts<'a>> {
    let sql = "SELECT FROM releases WHERE application_id = $1 AND digest = $2 AND withdrawn IS NULL LIMIT 1";
    let released =
        tx.query_opt(sql, &[&app.id, &Digest::of_json(&app.draft)?.to_string()]).await?.is_some();
    let sql = "SELECT * FROM releases WHERE id IN (SELECT release_id FROM deployments
                   WHERE application_id = $1 AND status IN ('approved', 'active')) ORDER BY id DESC";
    let approved: Vec<Release> = tx.all(sql, &[&app.id]).await?;
    let widened = |manifest: &Manifest| widening::manifests(manifest, &app.draft).widened_fields();
    let least = approved.iter().map(|release| widened(&release.manifest)).min_by_key(String::len);
    let policy = tier_policy::load(tx).await?;
    Ok(Facts {
        record: &app.record,
        tier: app.record.tier,
        now: tx.now,
        attestations,
        released,
        approved: !approved.is_empty(),
        widened: least.unwrap_or_else(|| widened(&Manifest::default())),
        successor_stated: false,
        human_approver,
        last_call: ledger::last_call(tx, app.id).await?,
        quiet_period_days: policy.quiet_period_days,
    })
}

async fn own_attestations(tx: &Tx, app: &Application) -> Result<Vec<Attestation>> {
    let mut attestations = attestations::of_application(tx, app.id).await?;
    attestations.retain(|one| one.subject_type == SubjectType::Agent);
    Ok(attestations)
}

async fn view(tx: &Tx, actor: &Actor, app: &Application) -> Result<Lifecycle> {
    let attestations = own_attestations(tx, app).await?;
    let facts = facts(tx, app, &attestations, actor.human).await?;
    let reachable =
        Stage::VARIANTS.iter().filter(|&&to| app.stage.may_move_to(to).is_ok()).map(|&to| {
            let mut requirements = Checklist::default();
            facts.require_step(&mut requirements, app.stage, to);
            Reachable { to, satisfied: requirements.is_satisfied(), requirements }
        });
    Ok(Lifecycle {
        id: app.id,
        stage: app.stage,
        successor: app.successor.clone(),
        reachable: reachable.collect(),
        transitions: transitions(tx, app.id).await?,
    })
}

/// Oldest first.
pub async fn transitions(tx: &Tx, application: ApplicationId) -> Result<Vec<Transition>> {
    tx.all("SELECT * FROM transitions WHERE application_id = $1 ORDER BY at, id", &[&application])
        .await
}

pub async fn get(control: &Control, actor: &Actor, application: &str) -> Result<Lifecycle> {
    let tx = control.read(actor.project).await?;
    view(&tx, actor, &applications::load(&tx, application).await?).await
}

pub async fn transition(
    control: &Control,
    actor: &Actor,
    application: &str,
    step: Move,
) -> Result<Lifecycle> {
    let mut list = Checklist::default();
    if step.to == Stage::Retired {
        require_whole_ledger(control, actor, application, &mut list).await?;
    }
    let mut tx = control.write(actor).await?;
    let result = async {
        let mut app = applications::concerned(&mut tx, application).await?;
        app.record.may_operate(actor)?;
        app.stage.may_move_to(step.to)?;
        let (approver, human) = approver(&tx, step.approver).await?;
        let successor = step.successor.filter(|_| step.to == Stage::Deprecated);
        successor.iter().try_for_each(|successor| input::label("successor", successor))?;
        if successor
            .as_ref()
            .is_some_and(|successor| [&app.name, &app.id.to_string()].contains(&successor))
        {
            return Err(Denial::invalid("successor: an application cannot succeed itself").into());
        }
        let attestations = own_attestations(&tx, &app).await?;
        let facts = Facts {
            successor_stated: successor.is_some(),
            ..facts(&tx, &app, &attestations, human).await?
        };
        facts.require_step(&mut list, app.stage, step.to);
        list.check()?;
        record(
            &mut tx,
            &mut app,
            step.to,
            approver,
            successor,
            input::note("reason", step.reason)?,
        )
        .await?;
        settle(&mut tx, &app).await?;
        view(&tx, actor, &app).await
    }
    .await;
    tx.conclude(Event::new(ACTION, application), result).await
}

/// The accountable name, and whether it is a person's. One that Remit does not know is taken to be.
async fn approver(tx: &Write, named: Option<String>) -> Result<(String, bool)> {
    let Some(name) = named else { return Ok((tx.actor.name.clone(), tx.actor.human)) };
    input::label("approver", &name)?;
    Ok(match principals::find(tx, &name).await? {
        Some(principal) => (principal.name, principal.kind == PrincipalKind::Person),
        None => (name.clone(), name != Actor::SYSTEM),
    })
}

/// Retirement is final and rests on when the application last ran, so it waits for calls in spools.
async fn require_whole_ledger(
    control: &Control,
    actor: &Actor,
    application: &str,
    list: &mut Checklist,
) -> Result<()> {
    let id = applications::load(&control.read(actor.project).await?, application).await?.id;
    let behind = link::unshipped(control, actor.project, id).await?;
    let fix = format!(
        "These sidecars may hold calls of it that are not in the ledger yet: {}. Let them catch up, \
         or forget those that are gone for good.",
        behind.join(", ")
    );
    let description = "Every sidecar has shipped its calls";
    list.require(
        "whole_ledger",
        "lifecycle_requirements_unmet",
        behind.is_empty(),
        description,
        fix,
    );
    Ok(())
}

/// Retires an application from any stage, through the same checklist.
pub async fn retire(
    control: &Control,
    actor: &Actor,
    application: &str,
    reason: String,
) -> Result<ApplicationView> {
    let mut list = Checklist::default();
    require_whole_ledger(control, actor, application, &mut list).await?;
    let mut tx = control.write(actor).await?;
    let result = async {
        let mut app = applications::concerned(&mut tx, application).await?;
        actor.require(&[Role::Admin, Role::Governance])?;
        let reason = input::note("reason", Some(reason))?
            .ok_or_else(|| Denial::invalid("reason: say why"))?;
        app.unretired()?;
        facts(&tx, &app, &[], actor.human).await?.require_retirement(&mut list, app.stage);
        list.check()?;
        record(&mut tx, &mut app, Stage::Retired, actor.name.clone(), None, Some(reason)).await?;
        settle(&mut tx, &app).await?;
        applications::view(&tx, app).await
    }
    .await;
    tx.conclude(Event::new(ACTION, application), result).await
}

/// Makes deployments, open requests and sidecars follow a new stage.
async fn settle(tx: &mut Write, app: &Application) -> Result<()> {
    if app.stage == Stage::Retired {
        let sql = "SELECT * FROM change_requests WHERE application_id = $1
                       AND (state = 'pending' OR (state = 'approved' AND kind = 'application_deployment'))";
        for mut request in tx.all::<ChangeRequest>(sql, &[&app.id]).await? {
            changes::close(
                tx,
                &mut request,
                changes::State::Withdrawn,
                Some("The application was retired.".into()),
            )
            .await?;
        }
        for deployment in deployments::all_active(tx, app.id).await? {
            deployments::set_status(tx, deployment.id, DeploymentStatus::Retired).await?;
        }
    }
    certification::reconcile(tx, app).await
}
