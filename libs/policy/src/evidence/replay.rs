//! Would a candidate have governed recorded runs differently? Nothing here can send a call.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::explain::{explain, labels};
use crate::{
    call::{Call, Resource},
    decide::Context,
    evaluation::{Failure, FailureCode},
    refusal::Code,
    snapshot::{Agent, Holds, KnownUpstream, Scopes},
};

pub const DEFAULT_SAMPLE: usize = 50;
pub const MAX_SAMPLE: usize = 1000;
/// A case lists this many of its differences.
const MAX_CHANGES: usize = 20;

/// Calls of one run that asked for the same thing and got the same answer.
#[derive(Clone, Debug)]
pub struct Step {
    pub upstream: String,
    pub uses: Vec<Resource<'static>>,
    pub arguments: Option<String>,
    pub scopes: Scopes,
    pub refused: Option<Code>,
    pub had_approval: bool,
    pub calls: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = CallAnswer)]
pub enum Answer {
    Allowed,
    NeedsApproval,
    Denied,
    /// A rule needs arguments that the ledger did not keep.
    Unknown,
}

/// From best to worst. A case takes the worst of its steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ReplayVerdict)]
pub enum Verdict {
    Skipped,
    Matched,
    PolicyChanged,
    Failed,
    OutcomeChanged,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ReplayChange)]
pub struct Change {
    pub resource: String,
    pub calls: i64,
    pub was: Answer,
    pub now: Answer,
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ReplayCase)]
pub struct Case {
    /// The caller's own id for the run, or else Remit's.
    pub run: String,
    pub stratum: String,
    pub verdict: Verdict,
    pub reason: Option<String>,
    /// The steps that would be decided differently.
    pub changes: Vec<Change>,
}

/// Calls that were denied, and that the candidate would let through.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NewlyPassing {
    pub resource: String,
    pub calls: i64,
    pub runs: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ReplayStatus)]
pub enum Status {
    Passed,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ReplayReport)]
pub struct Report {
    pub status: Status,
    /// Why it failed.
    pub reason: Option<String>,
    /// From 0 to 1, of the cases that were not skipped. Null when nothing was evaluated.
    pub pass_rate: Option<f64>,
    /// How many runs the cases were picked from.
    pub recorded_runs: usize,
    /// Tools that the sample had no room for. Any fails the replay.
    pub uncovered_tools: usize,
    pub cases: Vec<Case>,
    pub newly_passing: Vec<NewlyPassing>,
}

impl Report {
    /// What it makes a gate fail with.
    pub fn failure(&self) -> Option<Failure> {
        let reason = self.reason.as_ref()?;
        let with = |verdicts: &[Verdict]| -> Vec<&str> {
            let cases = self.cases.iter().filter(|case| verdicts.contains(&case.verdict));
            cases.map(|case| case.run.as_str()).collect()
        };
        let changed = with(&[Verdict::OutcomeChanged, Verdict::PolicyChanged]);
        let (code, runs) = match (changed, with(&[Verdict::Failed])) {
            (changed, _) if !changed.is_empty() => (FailureCode::GateRegression, changed),
            (_, unknown) if !unknown.is_empty() => (FailureCode::GateRunErrored, unknown),
            _ => (FailureCode::GateSuiteNotRunnable, Vec::new()),
        };
        Some(code.because(reason).in_cases(&runs))
    }

    /// Whether it failed only because some calls would now wait for a person.
    pub fn only_tightens(&self) -> bool {
        self.uncovered_tools == 0
            && self.cases.iter().map(|case| case.verdict).max() == Some(Verdict::PolicyChanged)
    }
}

/// A sampled run, as the ledger has it.
pub struct Recorded {
    pub run: String,
    pub stratum: String,
    /// `calls_per_run` binds only runs that their caller names.
    pub named: bool,
    pub calls: i64,
    pub steps: Vec<Step>,
}

/// Replays runs one at a time, then reports.
pub struct Replay<'a> {
    candidate: &'a Agent,
    upstreams: &'a BTreeMap<String, KnownUpstream>,
    now: Timestamp,
    cases: Vec<Case>,
    newly_passing: BTreeMap<String, NewlyPassing>,
}

impl<'a> Replay<'a> {
    pub fn new(
        candidate: &'a Agent,
        upstreams: &'a BTreeMap<String, KnownUpstream>,
        now: Timestamp,
    ) -> Self {
        Self { candidate, upstreams, now, cases: Vec::new(), newly_passing: BTreeMap::new() }
    }

    pub fn add(&mut self, Recorded { run, stratum, named, calls, steps }: Recorded) {
        let mut findings = vec![(
            Verdict::Skipped,
            Some("None of its calls was decided by a grant or a rule.".to_owned()),
        )];
        let mut changes = Vec::new();
        for step in &steps {
            let Some(was) = step.answer() else { continue };
            let (now, detail) = self.answer(step);
            let verdict = match (was, now) {
                (_, Answer::Unknown) => Verdict::Failed,
                (Answer::Allowed | Answer::NeedsApproval, Answer::Denied)
                    if step.refused.is_none() =>
                {
                    Verdict::OutcomeChanged
                }
                (Answer::Allowed, Answer::NeedsApproval) => Verdict::PolicyChanged,
                _ => Verdict::Matched,
            };
            findings.push((verdict, (verdict != Verdict::Matched).then(|| detail.clone())));
            if was == Answer::Denied && matches!(now, Answer::Allowed | Answer::NeedsApproval) {
                self.note_passing(step, &run);
            }
            if was != now && changes.len() < MAX_CHANGES {
                changes.push(Change {
                    resource: step.label(),
                    calls: step.calls,
                    was,
                    now,
                    detail,
                });
            }
        }
        if steps.iter().map(|step| step.calls).sum::<i64>() < calls {
            findings.push((Verdict::Failed, Some("Its calls have aged out of the ledger.".into())));
        }
        let passed: i64 = steps.iter().filter(|s| s.refused.is_none()).map(|s| s.calls).sum();
        let cap = self.candidate.deployment.as_ref().and_then(|d| d.manifest.limits.calls_per_run);
        if let Some(cap) = cap.filter(|&cap| named && passed.unsigned_abs() > cap) {
            let reason = format!("It made {passed} calls, and `calls_per_run` is {cap}.");
            findings.push((Verdict::OutcomeChanged, Some(reason)));
        }
        let (verdict, reason) = findings.into_iter().max().unwrap_or((Verdict::Skipped, None));
        self.cases.push(Case { run, stratum, verdict, reason, changes });
    }

    fn answer(&self, step: &Step) -> (Answer, String) {
        let Some(upstream) = self.upstreams.get(&step.upstream) else {
            return (Answer::Denied, format!("There is no upstream {}.", step.upstream));
        };
        let context = Context {
            agent: self.candidate,
            scopes: step.scopes,
            holds: &Holds::default(),
            upstream,
            catalog: None,
            now: self.now,
        };
        let arguments = step.arguments.as_deref().map(Into::into);
        let explained =
            explain(&context, &Call { uses: step.uses.clone(), arguments, ..Call::default() });
        (explained.verdict, explained.detail)
    }

    fn note_passing(&mut self, step: &Step, run: &str) {
        let resource = step.label();
        let blank = NewlyPassing { resource: resource.clone(), calls: 0, runs: Vec::new() };
        let entry = self.newly_passing.entry(resource).or_insert(blank);
        entry.calls += step.calls;
        if entry.runs.last().is_none_or(|last| last != run) {
            entry.runs.push(run.to_owned());
        }
    }

    pub fn report(self, recorded_runs: usize, uncovered_tools: usize) -> Report {
        let count = |verdict| self.cases.iter().filter(|case| case.verdict == verdict).count();
        let (matched, counted) =
            (count(Verdict::Matched), self.cases.len() - count(Verdict::Skipped));
        let evaluated = counted > count(Verdict::Failed);
        let reason = if self.cases.is_empty() {
            Some("No runs are recorded in this environment, so nothing was evaluated.".into())
        } else if uncovered_tools > 0 {
            Some(format!(
                "{MAX_SAMPLE} runs cannot cover every tool; {uncovered_tools} were not replayed."
            ))
        } else if !evaluated {
            Some("None of the sampled runs could be evaluated.".into())
        } else {
            (matched < counted)
                .then(|| format!("{} of {counted} runs do not match.", counted - matched))
        };
        Report {
            status: if reason.is_none() { Status::Passed } else { Status::Failed },
            reason,
            pass_rate: evaluated.then(|| matched as f64 / counted as f64),
            recorded_runs,
            uncovered_tools,
            cases: self.cases,
            newly_passing: self.newly_passing.into_values().collect(),
        }
    }
}

impl Step {
    /// What the release answered. A hold, a limit or a bad request says nothing about it.
    fn answer(&self) -> Option<Answer> {
        match self.refused {
            _ if self.uses.is_empty() => None,
            None if self.had_approval => Some(Answer::NeedsApproval),
            None => Some(Answer::Allowed),
            Some(Code::ApprovalRequired) => Some(Answer::NeedsApproval),
            // A person turned it down.
            Some(Code::RuleDenied) if self.had_approval => Some(Answer::NeedsApproval),
            Some(
                Code::ApplicationToolNotGranted | Code::ReleaseToolkitDrifted | Code::RuleDenied,
            ) => Some(Answer::Denied),
            Some(_) => None,
        }
    }

    fn label(&self) -> String {
        labels(&self.upstream, &self.uses)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::{pins::UpstreamPin, upstream::Upstream};

    fn step(path: &str, refused: Option<Code>, arguments: Option<&str>) -> Step {
        Step {
            upstream: "erp".into(),
            uses: vec![Resource::Route(path.to_owned().into())],
            arguments: arguments.map(Into::into),
            scopes: Scopes::ALL,
            refused,
            had_approval: false,
            calls: 1,
        }
    }

    /// Each run is its number of calls, and the steps that are left of it.
    fn replay(manifest: Value, runs: Vec<(i64, Vec<Step>)>) -> Report {
        let upstream: Upstream = serde_json::from_value(json!({
            "name": "erp", "environment": "dev", "protocol": "http", "url": "http://erp.test",
            "min_tier": "low", "sandbox": false,
        }))
        .unwrap();
        let pin = UpstreamPin { config: vec![upstream.digest()], ..UpstreamPin::default() };
        let id = uuid::Uuid::nil();
        let agent = serde_json::from_value(json!({
            "id": {"application": id, "environment": "dev"}, "name": "clerk",
            "deployment": {
                "id": id, "release": id, "version": "2", "tier": "low", "manifest": manifest,
                "pins": {"erp": pin}, "stale_after_seconds": 60,
            },
        }))
        .unwrap();
        let upstreams = BTreeMap::from([("erp".to_owned(), Arc::new(upstream).into())]);
        let mut replay = Replay::new(&agent, &upstreams, Timestamp::UNIX_EPOCH);
        for (index, (calls, steps)) in runs.into_iter().enumerate() {
            let (run, stratum) = (format!("r{index}"), String::new());
            replay.add(Recorded { run, stratum, named: true, calls, steps });
        }
        replay.report(0, 0)
    }

    fn verdicts(report: &Report) -> Vec<Verdict> {
        report.cases.iter().map(|case| case.verdict).collect()
    }

    #[test]
    fn each_run_gets_its_worst_verdict() {
        use Verdict::*;
        let read = || step("GET /a", None, None);
        let report = replay(
            json!({"tools": ["erp.GET *"], "limits": {"calls_per_run": 2}}),
            vec![
                (1, vec![read()]),
                (2, vec![read(), step("PUT /a", None, None)]),
                (2, vec![read()]),
                (1, vec![step("GET /a", Some(Code::ApplicationSuspended), None)]),
                (1, vec![step("GET /b", Some(Code::ApplicationToolNotGranted), None)]),
                (3, vec![read(), read(), read()]),
            ],
        );
        assert_eq!(
            verdicts(&report),
            [Matched, OutcomeChanged, Failed, Skipped, Matched, OutcomeChanged]
        );
        assert_eq!((report.status, report.pass_rate), (Status::Failed, Some(0.4)));
        let passing =
            NewlyPassing { resource: "erp.GET /b".into(), calls: 1, runs: vec!["r4".into()] };
        assert_eq!(report.newly_passing, [passing]);
    }

    #[test]
    fn rules_are_replayed_on_the_arguments_that_were_kept() {
        let rule = |when, then| json!({"tool": "erp.POST /pay", "when": when, "then": then});
        let rules = [rule("args.amount > 100", "approve"), rule("args.amount > 900", "deny")];
        let replay = |amounts: &[Option<&str>]| {
            let runs = amounts.iter().map(|&kept| (1, vec![step("POST /pay", None, kept)]));
            replay(json!({"tools": ["*"], "rules": rules}), runs.collect())
        };
        let [small, large, huge] =
            [r#"{"amount":5}"#, r#"{"amount":500}"#, r#"{"amount":5000}"#].map(Some);
        let (all, some) = (replay(&[small, large, huge, None]), replay(&[small, large]));
        use Verdict::*;
        assert_eq!(verdicts(&all), [Matched, PolicyChanged, OutcomeChanged, Failed]);
        assert_eq!(
            (some.status, some.only_tightens(), all.only_tightens()),
            (Status::Failed, true, false)
        );
    }

    #[test]
    fn nothing_evaluated_is_no_pass() {
        let held = vec![step("GET /a", Some(Code::ApplicationSuspended), None)];
        for runs in [vec![], vec![(1, held)], vec![(1, vec![])]] {
            let report = replay(json!({"tools": ["*"]}), runs);
            assert_eq!((report.status, report.pass_rate), (Status::Failed, None));
            assert!(report.reason.is_some());
        }
    }
}
