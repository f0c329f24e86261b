//! Makes the calls that a gate's cases still need, and grades the replies.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use remit_control::{
    gates::{
        Identities,
        execution::{CaseUpdate, Execution, Plan, PlannedSuite},
    },
    secret::Secret,
};
use remit_policy::evaluation::{
    Case, Reply, Side, Speaker, Trial, Trials, judge_prompt, read_judgement,
};
use remit_protocols::chat::Role;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::caller::{Caller, Question};

/// Errored cases in a row after which the rest is not paid for. The first has failed the gate already.
const MAX_ERRORS: usize = 25;
/// A call that took this long is saved before the next begins. A quicker one is saved just behind,
/// as it is cheaper to repeat than to wait for.
const WORTH_A_COMMIT: Duration = Duration::from_millis(5);

/// An update, and a sender that is dropped once it is saved.
pub type Unsaved<'a> = (CaseUpdate<'a>, oneshot::Sender<()>);

pub struct Runner<'a> {
    plan: &'a Plan,
    keys: Identities,
    caller: Caller<'a>,
    updates: mpsc::Sender<Unsaved<'a>>,
    /// In a row.
    errors: AtomicUsize,
}

impl<'a> Runner<'a> {
    pub fn new(
        plan: &'a Plan,
        keys: Identities,
        caller: Caller<'a>,
        updates: mpsc::Sender<Unsaved<'a>>,
    ) -> Self {
        Self { plan, keys, caller, updates, errors: AtomicUsize::new(0) }
    }

    pub async fn run(self, gate: &Execution<'_>, concurrency: usize) -> Result<()> {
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
