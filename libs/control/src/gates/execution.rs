//! A gate as a worker sees it: what is left to run, each result as it comes, and the verdict.

use std::collections::BTreeMap;

use postgres_types::Json;
use remit_policy::{
    evaluation::{FailureCode, Suite, SuiteKind, Targets, Trial, Trials, verdict},
    ids::GateId,
    manifest::Model,
    upstream::{Protocol, Upstream},
};

use super::{
    Identities, Outcome, Subject, SuiteSummary, gate, identities,
    jobs::{self, Claim},
    schedule, versions,
};
use crate::{Actor, Control, ProjectId, Result, Tx, Write, evidence::replay, upstreams};

/// A gate that this worker has claimed.
pub struct Execution<'a> {
    pub control: &'a Control,
    pub claim: Claim,
    pub project: ProjectId,
    pub id: GateId,
}

pub struct Plan {
    pub subject: Subject,
    /// Those of the gate's environment, by name.
    pub upstreams: BTreeMap<String, Upstream>,
    pub suites: Vec<PlannedSuite>,
    /// What needs no call: replays, and the suites that cannot run.
    known: Outcome,
}

pub struct PlannedSuite {
    pub name: String,
    pub suite: Suite,
    pub targets: Targets,
}

/// A case's trials so far.
pub struct CaseUpdate<'a> {
    pub suite: &'a PlannedSuite,
    pub position: usize,
    pub trials: Trials,
    pub done: bool,
}

impl Execution<'_> {
    /// `None` if the gate has settled.
    pub async fn plan(&self) -> Result<Option<Plan>> {
        let tx = self.control.read(self.project).await?;
        let sql = "SELECT subject, suites FROM gates WHERE id = $1 AND status = 'pending'";
        let Some(row) = tx.query_opt(sql, &[&self.id]).await? else { return Ok(None) };
        let Json::<Subject>(subject) = row.try_get(0)?;
        let Json::<Vec<SuiteSummary>>(summaries) = row.try_get(1)?;
        let upstreams = upstreams::all_in(&tx, &subject.environment).await?;
        let upstreams = upstreams.into_iter().map(|one| (one.name.clone(), one)).collect();
        let mut plan = Plan { subject, upstreams, suites: Vec::new(), known: Outcome::default() };
        let mut tightening = 0;
        for SuiteSummary { name, digest, .. } in summaries {
            let suite = versions::load(&tx, &digest).await?;
            if suite.kind == SuiteKind::Replay {
                let Subject { application, environment, candidate, .. } = &plan.subject;
                let size = suite.sample();
                let report =
                    replay::against(&tx, *application, environment, candidate, size).await?;
                tightening += usize::from(report.only_tightens());
                plan.known.failures.extend(report.failure().map(|one| one.in_suite(&name)));
                plan.known.replays.insert(name, report);
                continue;
            }
            match plan.targets(&suite) {
                Ok(targets) => plan.suites.push(PlannedSuite { name, suite, targets }),
                Err(why) => {
                    let failure = FailureCode::GateSuiteNotRunnable.because(why);
                    plan.known.failures.push(failure.in_suite(&name));
                }
            }
        }
        plan.known.only_tightens = tightening > 0 && tightening == plan.known.failures.len();
        Ok(Some(plan))
    }

    /// What earlier attempts finished, in the order of the suite's cases.
    pub async fn trials(&self, planned: &PlannedSuite) -> Result<Vec<Trials>> {
        let tx = self.control.read(self.project).await?;
        stored_trials(&tx, self.id, &planned.name, &planned.suite).await
    }

    /// Returns once the sidecars know the keys. `None` if the claim was lost.
    pub async fn issue_keys(&self, plan: &Plan) -> Result<Option<Identities>> {
        let mut examiners: Vec<Model> = Vec::new();
        for model in plan.suites.iter().flat_map(|one| one.targets.examiners(&one.suite)) {
            if !examiners.contains(model) {
                examiners.push(model.clone());
            }
        }
        let Some(mut tx) = self.write().await? else { return Ok(None) };
        let keys =
            identities::issue(&mut tx, self.id, &plan.subject, &examiners, &plan.upstreams).await?;
        tx.commit().await.map(|()| Some(keys))
    }

    pub async fn extend_keys(&self) -> Result<()> {
        let Some(mut tx) = self.write().await? else { return Ok(()) };
        identities::extend(&mut tx, self.id).await?;
        tx.commit_now().await.map(drop)
    }

    /// Of several updates to a case, the last counts. False if the claim was lost.
    pub async fn save(&self, updates: &[CaseUpdate<'_>]) -> Result<bool> {
        let latest: BTreeMap<_, _> =
            updates.iter().map(|one| ((one.suite.name.as_str(), one.position), one)).collect();
        let mut columns: (Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            Default::default();
        for ((name, position), CaseUpdate { suite, trials, done, .. }) in latest {
            let first = trials.candidate.first();
            let passed = first.and_then(|trial| trial.passed(&suite.suite.cases[position], None));
            // A count that an upstream made up must not overflow the totals.
            let tokens = |count: fn(&Trial) -> u64| {
                trials.all().map(|trial| count(trial).min(1 << 32) as i64).sum::<i64>()
            };
            columns.extend([(
                name,
                position as i32,
                Json(trials),
                *done,
                passed == Some(true),
                tokens(|trial| trial.input_tokens),
                tokens(|trial| trial.output_tokens),
                trials.all().map(|trial| trial.usd).sum::<f64>(),
            )]);
        }
        let (names, positions, trials, done, passed, input, output, usd) = columns;
        let tx = self.control.transaction(self.project).await?;
        if !self.claim.hold(&tx, true).await? {
            return Ok(false);
        }
        tx.execute(
            "INSERT INTO gate_cases (gate_id, suite, position, trials, done, passed,
                                     input_tokens, output_tokens, usd)
             SELECT $1, * FROM unnest($2::text[], $3::integer[], $4::json[], $5::boolean[],
                                      $6::boolean[], $7::bigint[], $8::bigint[], $9::float8[])
             ON CONFLICT (gate_id, suite, position) DO UPDATE
             SET (trials, done, passed, input_tokens, output_tokens, usd) =
                 (excluded.trials, excluded.done, excluded.passed, excluded.input_tokens,
                  excluded.output_tokens, excluded.usd)",
            &[&self.id, &names, &positions, &trials, &done, &passed, &input, &output, &usd],
        )
        .await?;
        tx.commit().await.map(|()| true)
    }

    /// Settles the gate on what has been saved.
    pub async fn conclude(&self, plan: Plan) -> Result<()> {
        let mut outcome = plan.known;
        for planned in &plan.suites {
            let PlannedSuite { name, suite, targets } = planned;
            let trials = self.trials(planned).await?;
            let verdict = verdict(name, suite, &trials, targets.baseline.is_some());
            outcome.only_tightens &= verdict.failures.is_empty();
            outcome.failures.extend(verdict.failures);
            outcome.runs.extend(verdict.runs);
        }
        self.settle(outcome).await
    }

    /// Ends the job of a gate that has nothing left to run.
    pub async fn discard(&self) -> Result<()> {
        let tx = self.control.transaction(self.project).await?;
        jobs::remove(&tx, self.claim.job).await?;
        tx.commit().await
    }

    /// Fails a gate that no worker has been able to move on.
    pub async fn abandon(&self, why: &str) -> Result<()> {
        let message = format!("It could not be run: {why} Submit again, or ask for an override.");
        self.settle(FailureCode::GateStartFailed.because(message).into()).await
    }

    async fn settle(&self, outcome: Outcome) -> Result<()> {
        let Some(mut tx) = self.write().await? else { return Ok(()) };
        let regressed = outcome.failures.iter().any(|failure| failure.code.is_measured());
        if gate::settle(&mut tx, self.id, outcome).await? && regressed {
            schedule::regressed(&mut tx, self.id).await?;
        }
        tx.commit_now().await.map(drop)
    }

    async fn write(&self) -> Result<Option<Write>> {
        let tx = self.control.write(&Actor::system(self.project)).await?;
        Ok(self.claim.hold(&tx, false).await?.then_some(tx))
    }
}

impl Plan {
    fn targets(&self, suite: &Suite) -> Result<Targets, String> {
        let Subject { candidate, baseline, environment, .. } = &self.subject;
        let targets = Targets::of(suite, candidate, baseline.as_ref())?;
        for Model { upstream, .. } in targets.releases().chain(targets.examiners(suite)) {
            match self.upstreams.get(upstream).map(|found| found.protocol) {
                None => return Err(format!("No upstream is called {upstream} in {environment}.")),
                Some(protocol @ (Protocol::Mcp | Protocol::A2a)) => {
                    return Err(format!("{upstream} speaks {protocol}, which has no chat call."));
                }
                Some(_) => {}
            }
        }
        Ok(targets)
    }
}

pub(super) async fn stored_trials(
    tx: &Tx,
    id: GateId,
    name: &str,
    suite: &Suite,
) -> Result<Vec<Trials>> {
    let mut trials = vec![Trials::default(); suite.cases.len()];
    let sql = "SELECT position, trials FROM gate_cases WHERE gate_id = $1 AND suite = $2";
    for row in tx.query(sql, &[&id, &name]).await? {
        trials[row.get::<_, i32>(0) as usize] = row.try_get::<_, Json<_>>(1)?.0;
    }
    Ok(trials)
}
