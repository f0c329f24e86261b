//! Scores a suite's trials, and lists the ways in which they fail it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Case, Criterion, Side, Suite, Trial, Trials,
    noise::{Comparison, interval},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(Serialize, Deserialize, ToSchema, strum::Display, postgres_types::ToSql)]
#[derive(postgres_types::FromSql)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[postgres(name = "gate_status", rename_all = "snake_case")]
pub enum GateStatus {
    Pending,
    Passed,
    Failed,
    /// There was nothing to run, which is not a pass.
    NotRun,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schema(as = GateFailureCode)]
pub enum FailureCode {
    GateThresholdNotMet,
    GateScoreRegressed,
    GateRegression,
    GateDimensionUnscored,
    GateDimensionIncomplete,
    GateRunErrored,
    GateRunCancelled,
    GateRunMissing,
    GateSuiteNotRunnable,
    GateStartFailed,
    GateScheduleActorRefused,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = GateFailure)]
pub struct Failure {
    pub code: FailureCode,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suite: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dimension: Option<String>,
    /// The ids of the cases at fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<String>,
}

impl FailureCode {
    pub fn because(self, message: impl Into<String>) -> Failure {
        let message = message.into();
        Failure { code: self, message, suite: None, dimension: None, cases: Vec::new() }
    }

    /// Whether it says that the release is not good enough, rather than that it was not measured.
    pub fn is_measured(self) -> bool {
        matches!(self, Self::GateThresholdNotMet | Self::GateScoreRegressed | Self::GateRegression)
    }
}

impl Failure {
    pub fn in_suite(self, name: &str) -> Self {
        Self { suite: Some(name.into()), ..self }
    }

    pub fn in_cases(self, ids: &[&str]) -> Self {
        Self { cases: ids.iter().map(|&id| id.into()).collect(), ..self }
    }
}

/// One suite on one release. Scores come from each case's first trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = GateRun)]
pub struct Run {
    pub suite: String,
    pub side: Side,
    /// By dimension: the percentage of graded cases that passed.
    pub scores: BTreeMap<String, f64>,
    /// By dimension: the score's 95% interval.
    pub intervals: BTreeMap<String, [f64; 2]>,
    pub passed: usize,
    pub failed: usize,
    pub errored: usize,
    /// Cases without assertions.
    pub unscored: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    pub runs: Vec<Run>,
    pub failures: Vec<Failure>,
}

/// `trials` is in the order of the suite's cases.
pub fn verdict(name: &str, suite: &Suite, trials: &[Trials], with_baseline: bool) -> Verdict {
    let untried = Trials::default();
    let paired = suite.cases.iter().zip(trials.iter().chain(std::iter::repeat(&untried)));
    let cases = paired.filter(|(case, _)| case.is_scored()).collect();
    let results = Results { name, suite, cases, with_baseline };
    if results.cases.is_empty() {
        let failure = FailureCode::GateSuiteNotRunnable.because("No case has an assertion.");
        return Verdict { runs: Vec::new(), failures: vec![failure.in_suite(name)] };
    }
    let criteria = suite.criteria.iter().flat_map(|criterion| {
        let dimension = Some(criterion.dimension.clone());
        let failures = results.unmet(criterion).into_iter();
        failures.map(move |failure| Failure { dimension: dimension.clone(), ..failure })
    });
    let failures = (results.sides().filter_map(|side| results.errors(side)))
        .chain(results.unfinished())
        .chain(criteria)
        .chain(results.regressions());
    Verdict {
        failures: failures.map(|failure| failure.in_suite(name)).collect(),
        runs: results.sides().map(|side| results.run(side)).collect(),
    }
}

struct Results<'a> {
    name: &'a str,
    suite: &'a Suite,
    /// Only those with assertions.
    cases: Vec<(&'a Case, &'a Trials)>,
    with_baseline: bool,
}

impl Results<'_> {
    fn sides(&self) -> impl Iterator<Item = Side> {
        std::iter::once(Side::Candidate).chain(self.with_baseline.then_some(Side::Baseline))
    }

    fn ids(&self, wanted: impl Fn(&Case, &Trials) -> bool) -> Vec<&str> {
        let cases = self.cases.iter().filter(|(case, trials)| wanted(case, trials));
        cases.map(|(case, _)| case.id.as_str()).collect()
    }

    /// How many cases passed, and how many were graded.
    fn tally(&self, side: Side, dimension: Option<&str>) -> (usize, usize) {
        (self.cases.iter().filter_map(|(case, trials)| first(case, trials, side, dimension)))
            .fold((0, 0), |(passed, graded), pass| (passed + usize::from(pass), graded + 1))
    }

    fn run(&self, side: Side) -> Run {
        let (mut scores, mut intervals) = (BTreeMap::new(), BTreeMap::new());
        for dimension in self.suite.dimensions() {
            if let (passed, graded @ 1..) = self.tally(side, Some(dimension)) {
                scores.insert(dimension.into(), rounded(score(passed, graded)));
                intervals.insert(dimension.into(), interval(passed, graded).map(rounded));
            }
        }
        let (passed, graded) = self.tally(side, None);
        Run {
            suite: self.name.into(),
            side,
            scores,
            intervals,
            passed,
            failed: graded - passed,
            errored: self.cases.len() - graded,
            unscored: self.suite.cases.len() - self.cases.len(),
        }
    }

    /// Any error fails the gate, even in a retrial: it leaves a flip unexplained.
    fn errors(&self, side: Side) -> Option<Failure> {
        let error = |trials: &[Trial]| trials.iter().find_map(|trial| trial.error.clone());
        let example = self.cases.iter().find_map(|(_, trials)| error(&trials[side]))?;
        let ids = self.ids(|_, trials| error(&trials[side]).is_some());
        let (count, of) = (ids.len(), self.cases.len());
        let message = format!("{count} of {of} cases errored on the {side}. The first: {example}");
        Some(FailureCode::GateRunErrored.because(message).in_cases(&ids))
    }

    fn unfinished(&self) -> Option<Failure> {
        let ids = self.ids(|case, trials| {
            trials.next(self.suite, case, self.with_baseline).is_some()
                || trials.all().any(|trial| trial.awaits(case).is_some())
        });
        let message = format!("{} of {} cases did not finish.", ids.len(), self.cases.len());
        (!ids.is_empty()).then(|| FailureCode::GateRunMissing.because(message).in_cases(&ids))
    }

    fn unmet(&self, criterion: &Criterion) -> Vec<Failure> {
        let name = criterion.dimension.as_str();
        let (passed, graded) = self.tally(Side::Candidate, Some(name));
        if graded == 0 {
            let message = format!("No case was scored in {name}.");
            return vec![FailureCode::GateDimensionUnscored.because(message)];
        }
        let mut failures = Vec::new();
        let ungraded = self.ids(|case, trials| {
            case.assert.iter().any(|assertion| assertion.dimension == name)
                && self.sides().any(|side| first(case, trials, side, Some(name)).is_none())
        });
        if !ungraded.is_empty() {
            let message = format!("{} of the cases in {name} were not graded.", ungraded.len());
            failures
                .push(FailureCode::GateDimensionIncomplete.because(message).in_cases(&ungraded));
        }
        let score = score(passed, graded);
        if let Some(least) = criterion.min_score.filter(|&least| score < least) {
            let message = format!("{name} scored {}, and needs {least}.", rounded(score));
            let failed = self.ids(|case, trials| {
                first(case, trials, Side::Candidate, Some(name)) == Some(false)
            });
            failures.push(FailureCode::GateThresholdNotMet.because(message).in_cases(&failed));
        }
        let comparison = Comparison::of(&self.cases, Some(name));
        if let Some(most) = criterion.max_drop.filter(|&most| comparison.drop() > most) {
            let message = format!(
                "{name} dropped {} points beyond noise, and may drop {most}.",
                rounded(comparison.drop())
            );
            let failure = FailureCode::GateScoreRegressed.because(message);
            failures.push(failure.in_cases(comparison.regressed()));
        }
        failures
    }

    /// Broken cases, and those that must pass and did not.
    fn regressions(&self) -> impl Iterator<Item = Failure> {
        let comparison = Comparison::of(&self.cases, None);
        let regressed = if self.suite.regression { comparison.regressed() } else { &[] };
        let regressed: foldhash::HashSet<_> = regressed.iter().copied().collect();
        let vital = |case: &Case, trials: &Trials, passed_before: bool| {
            case.must_pass
                && first(case, trials, Side::Candidate, None) == Some(false)
                && passed_before == (first(case, trials, Side::Baseline, None) == Some(true))
        };
        let broken =
            self.ids(|case, trials| regressed.contains(&*case.id) || vital(case, trials, true));
        let failed = self.ids(|case, trials| vital(case, trials, false));
        [
            (FailureCode::GateRegression, "passed on the active release and now fail", broken),
            (FailureCode::GateThresholdNotMet, "must pass and did not", failed),
        ]
        .into_iter()
        .filter(|(_, _, ids)| !ids.is_empty())
        .map(|(code, what, ids)| {
            code.because(format!("{} of the cases {what}.", ids.len())).in_cases(&ids)
        })
    }
}

fn first(case: &Case, trials: &Trials, side: Side, dimension: Option<&str>) -> Option<bool> {
    trials[side].first()?.passed(case, dimension)
}

fn score(passed: usize, graded: usize) -> f64 {
    100.0 * passed as f64 / graded as f64
}

/// For reading. Criteria are compared with the exact figure.
fn rounded(points: f64) -> f64 {
    (points * 100.0).round() / 100.0
}
