//! Runs a gate's cases, from wherever the last attempt left them.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use remit_control::{
    gates::{
        Identities, KEY_LIFETIME,
        execution::{CaseUpdate, Execution, Plan, PlannedSuite},
    },
    projects,
    secret::Secret,
};
use remit_policy::evaluation::{
    Case, Reply, Side, Speaker, Trial, Trials, judge_prompt, read_judgement,
};
use remit_protocols::chat::Role;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};

use crate::{
    Worker,
    caller::{Caller, Question},
};

/// Attempts in a row that may save nothing before the gate fails.
const MAX_TRIES: i32 = 10;
/// Errored cases in a row after which the rest is not paid for. The first has failed the gate already.
const MAX_ERRORS: usize = 25;
/// A call that took this long is saved before the next begins. A quicker one is saved just behind,
/// as it is cheaper to repeat than to wait for.
const WORTH_A_COMMIT: Duration = Duration::from_millis(5);
const MAX_UNSAVED: usize = 256;
const SAVE_PATIENCE: Duration = Duration::from_secs(60);

pub async fn run(worker: &Worker, gate: &Execution<'_>) -> Result<()> {
    if gate.claim.tries > MAX_TRIES {
        return Ok(gate.abandon("every worker that took it stopped.").await?);
    }
    match attempt(worker, gate).await {
        Err(error) if gate.claim.tries == MAX_TRIES => {
            Ok(gate.abandon(&format!("{error:#}.")).await?)
        }
        outcome => outcome,
    }
}

async fn attempt(worker: &Worker, gate: &Execution<'_>) -> Result<()> {
    let Some(plan) = gate.plan().await? else { return Ok(gate.discard().await?) };
    if !plan.suites.is_empty() {
        let environment = &plan.subject.environment;
        let projects = projects::all(gate.control).await?;
        let project = projects.iter().find(|project| project.id == gate.project);
        let sidecar = project.and_then(|project| worker.args.sidecar(project, environment));
        let sidecar = sidecar.context("the worker has no --proxy-url for this project")?;
        let Some(keys) = gate.issue_keys(&plan).await? else { return Ok(()) };
        let (updates, unsaved) = mpsc::channel(MAX_UNSAVED);
        let caller = Caller::new(&worker.http, sidecar, &plan.upstreams);
        let runner = Runner { plan: &plan, keys, caller, updates, errors: AtomicUsize::new(0) };
        // Whatever ends the calls, the replies that came are saved first.
        let calls = async { Ok(runner.run(gate, worker.args.concurrency.into()).await) };
        tokio::select! {
            ended = async { tokio::try_join!(calls, save(gate, unsaved)) } => ended?.0?,
            () = extend_keys(gate) => {}
        }
    }
    Ok(gate.conclude(plan).await?)
}

async fn extend_keys(gate: &Execution<'_>) {
    loop {
        sleep(KEY_LIFETIME / 5).await;
        if let Err(error) = gate.extend_keys().await {
            tracing::warn!(%error, "could not extend a gate's keys");
        }
    }
}

/// An update, and a sender that is dropped once it is saved.
type Unsaved<'a> = (CaseUpdate<'a>, oneshot::Sender<()>);

/// Commits all that has gathered, as often as the database can.
async fn save(gate: &Execution<'_>, mut unsaved: mpsc::Receiver<Unsaved<'_>>) -> Result<()> {
    let mut batch = Vec::new();
    while unsaved.recv_many(&mut batch, MAX_UNSAVED).await > 0 {
        let (updates, _waiting): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let since = Instant::now();
        let held = loop {
            match gate.save(&updates).await {
                Err(_) if since.elapsed() < SAVE_PATIENCE => {
                    sleep(Duration::from_millis(250)).await
                }
                outcome => break outcome?,
            }
        };
        ensure!(held, "the gate was cancelled, or passed to another worker");
    }
    Ok(())
}

struct Runner<'a> {
    plan: &'a Plan,
    keys: Identities,
    caller: Caller<'a>,
    updates: mpsc::Sender<Unsaved<'a>>,
    /// In a row.
    errors: AtomicUsize,
}

impl<'a> Runner<'a> {
    async fn run(self, gate: &Execution<'_>, concurrency: usize) -> Result<()> {
        for suite in &self.plan.suites {
            self.errors.store(0, Relaxed);
            stream::iter(gate.trials(suite).await?.into_iter().enumerate())
                .take_while(|_| std::future::ready(self.errors.load(Relaxed) < MAX_ERRORS))
                .map(Ok)
                .try_for_each_concurrent(concurrency, |(at, trials)| self.case(suite, at, trials))
                .await?;
        }
        Ok(())
    }

    /// Makes the calls that a case still needs, one at a time, and saves each.
    async fn case(
        &self,
        suite: &'a PlannedSuite,
        position: usize,
        mut trials: Trials,
    ) -> Result<()> {
        let case = &suite.suite.cases[position];
        let next = |trials: &Trials| {
            let unjudged =
                |side: &Side| trials[*side].last().is_some_and(|last| last.awaits(case).is_some());
            let new = || trials.next(&suite.suite, case, suite.targets.baseline.is_some());
            [Side::Candidate, Side::Baseline].into_iter().find(unjudged).or_else(new)
        };
        while let Some(side) = next(&trials) {
            let started = Instant::now();
            let mut trial = match trials[side].pop_if(|last| last.awaits(case).is_some()) {
                Some(unjudged) => self.judge(suite, case, unjudged).await?,
                None => self.ask(suite, case, side).await?,
            };
            trial.grade(case);
            trials[side].push(trial);
            let (saving, saved) = oneshot::channel();
            let done = next(&trials).is_none();
            let worth_waiting = started.elapsed() >= WORTH_A_COMMIT;
            let update = CaseUpdate { suite, position, trials: trials.clone(), done };
            self.updates.send((update, saving)).await.ok().context("results cannot be saved")?;
            if worth_waiting {
                let _ = saved.await;
            }
        }
        if trials.all().any(|trial| trial.error.is_some()) {
            self.errors.fetch_add(1, Relaxed);
        } else if case.is_scored() {
            self.errors.store(0, Relaxed);
        }
        Ok(())
    }

    async fn ask(&self, suite: &PlannedSuite, case: &Case, side: Side) -> Result<Trial> {
        let (subject, keys) = (&self.plan.subject, &self.keys);
        let (release, key) = match side {
            Side::Candidate => Some((&subject.candidate, &keys.candidate)),
            Side::Baseline => subject.baseline.as_ref().zip(keys.baseline.as_ref()),
        }
        .context("the gate has no baseline")?;
        let role = |speaker| if speaker == Speaker::User { Role::User } else { Role::Assistant };
        let history = case.history.iter().map(|turn| (role(turn.role), turn.content.as_str()));
        let messages = history.chain([(Role::User, case.input.as_str())]).collect();
        let model = suite.targets.model(side).context("the suite has no baseline")?;
        let mut question = Question::new(model, key, messages);
        if suite.suite.endpoint.is_some() {
            question.key = self.examiner()?;
            question.on_behalf_of(side, &release.version, key)?;
        } else {
            question.functions = release.manifest.functions.as_deref().unwrap_or_default();
            question.system = case.instructions(&release.manifest);
        }
        self.caller.ask(question).await
    }

    async fn judge(&self, suite: &PlannedSuite, case: &Case, mut trial: Trial) -> Result<Trial> {
        let assertion = trial.awaits(case).context("nothing is left to judge")?;
        let model = suite.targets.judge(assertion).context("the suite has no judge")?;
        let (system, material) = judge_prompt(assertion, case, &trial.reply);
        let mut question = Question::new(model, self.examiner()?, vec![(Role::User, &material)]);
        question.system = Some(system.into());
        let Trial { reply: Reply { text, .. }, error, input_tokens, output_tokens, usd, .. } =
            self.caller.ask(question).await?;
        trial.input_tokens = trial.input_tokens.saturating_add(input_tokens);
        trial.output_tokens = trial.output_tokens.saturating_add(output_tokens);
        trial.usd += usd;
        match error.map_or_else(
            || read_judgement(assertion, &text),
            |why| Err(format!("The judge failed. {why}")),
        ) {
            Ok(check) => trial.checks.push(check),
            Err(error) => trial.error = Some(error),
        }
        Ok(trial)
    }

    fn examiner(&self) -> Result<&Secret> {
        self.keys.examiner.as_ref().context("the gate has no key for its judge or endpoint")
    }
}
