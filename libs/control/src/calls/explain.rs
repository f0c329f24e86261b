//! Explaining a call from the ledger, or an imagined one.

use std::sync::Arc;

use remit_policy::{
    call::{Call, Resource},
    decide::Context,
    evidence::{
        explain::{self, Explanation},
        replay::Answer,
    },
    refusal::Code,
    snapshot::{self, Agent, AgentId, Holds, Scopes},
    upstream::{Protocol, Upstream},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    Actor, Control, Denial, Result, Tx,
    applications::{self, Application},
    catalogs, deployments,
    evidence::drafts,
    holds, keys,
    ledger::{self, calls},
    releases, upstreams,
};

#[derive(Debug, Serialize, ToSchema)]
pub struct ExplainedCall {
    /// As it was decided.
    #[serde(flatten)]
    pub then: Explanation,
    /// As it would be decided now, apart from its key, its prompt and limits.
    pub now: Option<Explanation>,
    pub call: calls::Call,
}

/// Give a `model`, a `tool`, a `plugin`, or just the `upstream` of an A2A agent or an MCP server.
#[derive(Debug, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Imagined {
    /// Needed if the application has several
    #[arg(long, short, env = "REMIT_ENVIRONMENT")]
    pub environment: Option<String>,
    /// A model's name
    #[arg(long)]
    pub model: Option<String>,
    /// `upstream.tool`, or `upstream.METHOD /path`
    #[arg(long)]
    pub tool: Option<String>,
    /// The tool's arguments, as JSON
    #[arg(long, alias = "args")]
    pub arguments: Option<String>,
    /// A tool that the provider hosts
    #[arg(long)]
    pub plugin: Option<String>,
    /// Where the model is; on its own, an A2A agent or an MCP server's prompts and resources
    #[arg(long)]
    pub upstream: Option<String>,
    /// Ask the draft instead of the active release
    #[arg(long)]
    #[serde(default)]
    pub draft: bool,
}

pub async fn recorded(control: &Control, actor: &Actor, id: &str) -> Result<ExplainedCall> {
    let tx = ledger::read(control, actor.project).await?;
    let call = calls::load(&tx, id).await?;
    let (version, detail) = (call.release.clone(), call.detail.clone().unwrap_or_default());
    let then = match (call.code, call.observed) {
        (Some(code), _) => Explanation::refused(code.because(detail), version),
        (None, Some(code)) => Explanation::observed(code.because(detail), version),
        (None, None) => {
            let manifest = match call.release_id.filter(|_| version.is_some()) {
                Some(release) => releases::by_id(&tx, release).await?.manifest,
                None => Default::default(),
            };
            let allowed = Explanation::allowed(&manifest, &call.upstream, &call.uses, version);
            match call.approval_id {
                Some(id) => {
                    let detail = format!(
                        "A rule held it, and a person gave approval {id}. {}",
                        allowed.detail
                    );
                    Explanation { check: explain::Check::Rules, detail, ..allowed }
                }
                None => allowed,
            }
        }
    };
    let mut now = None;
    if let (Some(application), Some(environment)) = (&call.application, &call.environment)
        && call.gate_id.is_none()
        && !call.uses.is_empty()
    {
        let app = applications::load(&tx, application).await?;
        let key = tx.query_opt("SELECT scopes FROM keys WHERE id = $1", &[&call.key_id]).await?;
        let scopes = key.map_or(Scopes::ALL, |key| keys::scopes(&key.get::<_, Vec<String>>(0)));
        let asker = Asker { scopes, ..Asker::live(&tx, &app, environment).await? };
        let arguments = call.arguments.as_deref().map(Into::into);
        let again = Call { uses: call.uses.clone(), arguments, ..Call::default() };
        now = Some(match upstreams::in_environment(&tx, environment, &call.upstream).await? {
            Some(upstream) => asker.explain(&tx, upstream, &again).await?,
            None => no_upstream(&call.upstream, environment),
        });
    }
    Ok(ExplainedCall { then, now, call })
}

pub async fn imagined(
    control: &Control,
    actor: &Actor,
    application: &str,
    call: &Imagined,
) -> Result<Explanation> {
    let app = applications::load(&control.read(actor.project).await?, application).await?;
    let environment = app.environment(call.environment.as_deref())?;
    let (name, arguments) = (call.upstream_name()?, call.arguments.as_deref().unwrap_or("{}"));
    remit_policy::digest::canonical(arguments)
        .map_err(|error| Denial::invalid(format!("arguments: {error}")))?;
    let draft = if call.draft {
        Some(drafts::candidate(control, actor.project, &app, &environment).await?)
    } else {
        None
    };
    let tx = control.read(actor.project).await?;
    let mut asker = Asker::live(&tx, &app, &environment).await?;
    asker.agent.deployment = draft.or(asker.agent.deployment);

    let mut upstreams = upstreams::all_in(&tx, &environment).await?;
    upstreams.retain(|one| name.map_or(one.protocol.serves_models(), |name| one.name == name));
    // With no upstream named, the answer is the best that any would give.
    let mut best = None;
    for upstream in upstreams {
        let imagined = Call {
            uses: call.uses(&upstream),
            arguments: Some(arguments.into()),
            ..Call::default()
        };
        let explanation = asker.explain(&tx, upstream, &imagined).await?;
        if best.is_none() || explanation.verdict == Answer::Allowed {
            best = Some(explanation);
        }
    }
    Ok(best.unwrap_or_else(|| no_upstream(name.unwrap_or("that serves models"), &environment)))
}

fn no_upstream(name: &str, environment: &str) -> Explanation {
    let message = format!("There is no upstream {name} in {environment}. An admin can add one.");
    Explanation::refused(Code::UpstreamNotFound.because(message), None)
}

impl Imagined {
    fn upstream_name(&self) -> Result<Option<&str>, Denial> {
        let (upstream, for_model) =
            (self.upstream.as_deref(), self.model.is_some() || self.plugin.is_some());
        match self.tool.as_ref().map(|tool| tool.split_once('.')) {
            Some(Some((name, _))) if !for_model && upstream.is_none_or(|same| same == name) => {
                Ok(Some(name))
            }
            Some(_) => Err(Denial::invalid("tool: give it alone, as `upstream.tool`")),
            None if for_model || upstream.is_some() => Ok(upstream),
            None => Err(Denial::invalid(
                "Say what is called: a `model`, a `tool`, a `plugin` or an `upstream`.",
            )),
        }
    }

    fn uses(&self, upstream: &Upstream) -> Vec<Resource<'_>> {
        let tool =
            self.tool.as_ref().and_then(|tool| tool.split_once('.')).map(|(_, tool)| tool.into());
        let named: Vec<_> = [
            self.model.as_deref().map(|model| Resource::Model(model.into())),
            self.plugin.as_deref().map(|plugin| Resource::Plugin(plugin.into())),
            tool.map(if upstream.protocol == Protocol::Mcp {
                Resource::Tool
            } else {
                Resource::Route
            }),
        ]
        .into_iter()
        .flatten()
        .collect();
        match upstream.protocol {
            _ if !named.is_empty() => named,
            Protocol::A2a => vec![Resource::Agent],
            Protocol::Mcp => vec![Resource::Server],
            _ => vec![Resource::Discovery],
        }
    }
}

/// An application in an environment, as a current sidecar sees it.
struct Asker {
    agent: Agent,
    holds: Holds,
    scopes: Scopes,
}

impl Asker {
    async fn live(tx: &Tx, app: &Application, environment: &str) -> Result<Self> {
        let deployment =
            deployments::live(tx, app.id, environment).await?.filter(|_| app.stage.may_call());
        let id = AgentId { application: app.id, environment: environment.into(), gate: None };
        let sql = "SELECT * FROM holds WHERE lifted IS NULL AND (application_id = $1 OR application_id IS NULL)";
        let mut holds = Holds::default();
        for holds::Hold { id, target, environment, reason, .. } in tx.all(sql, &[&app.id]).await? {
            holds.insert(snapshot::Hold { id, target, environment, reason }.into());
        }
        let agent = Agent { id, name: app.name.clone(), deployment, gate_upstreams: Vec::new() };
        Ok(Self { agent, holds, scopes: Scopes::ALL })
    }

    async fn explain(&self, tx: &Tx, upstream: Upstream, call: &Call<'_>) -> Result<Explanation> {
        let catalog = catalogs::current(tx, &upstream).await?;
        let Self { agent, holds, scopes } = self;
        let upstream = &Arc::new(upstream).into();
        let context = Context {
            agent,
            scopes: *scopes,
            holds,
            upstream,
            catalog: catalog.as_ref(),
            now: tx.now,
        };
        Ok(explain::explain(&context, call))
    }
}
