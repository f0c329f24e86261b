//! A gate's scores and replies, with the candidate beside the active release.

use remit_control::gates::{Gate, results::CaseResult};
use remit_policy::evaluation::{Criterion, Side, Trial};

/// One dimension of one suite.
pub struct Score {
    pub suite: String,
    pub dimension: String,
    pub candidate: Estimate,
    pub baseline: Option<Estimate>,
    pub criterion: Option<Criterion>,
    pub failed: bool,
}

/// A percentage, and its 95% interval.
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

pub fn scores(gate: &Gate) -> Vec<Score> {
    let estimate = |suite: &str, dimension: &str, side| {
        let run = gate.outcome.runs.iter().find(|run| run.suite == suite && run.side == side)?;
        let [low, high] = *run.intervals.get(dimension)?;
        Some(Estimate { value: *run.scores.get(dimension)?, low, high })
    };
    let score = |suite: &String, dimension: &String| {
        let criteria = &gate.suites.iter().find(|one| one.name == *suite)?.criteria;
        Some(Score {
            suite: suite.clone(),
            dimension: dimension.clone(),
            candidate: estimate(suite, dimension, Side::Candidate)?,
            baseline: estimate(suite, dimension, Side::Baseline),
            criterion: criteria.iter().find(|one| one.dimension == *dimension).cloned(),
            failed: gate.outcome.failures.iter().any(|failure| {
                (failure.suite.as_ref(), failure.dimension.as_ref())
                    == (Some(suite), Some(dimension))
            }),
        })
    };
    let runs = gate.outcome.runs.iter().filter(|run| run.side == Side::Candidate);
    runs.flat_map(|run| run.scores.keys().filter_map(|name| score(&run.suite, name))).collect()
}

/// How one release did on one case.
pub struct Attempts<'a> {
    pub label: &'static str,
    /// The one that is scored.
    pub first: &'a Trial,
    pub first_passed: bool,
    pub passed: usize,
    pub trials: usize,
}

/// The active release, if it was tried, and then the candidate.
pub fn attempts(result: &CaseResult) -> Vec<Attempts<'_>> {
    let passed = |trial: &&Trial| trial.passed(&result.case, None) == Some(true);
    let side = |(label, side)| {
        let trials: &Vec<Trial> = &result.trials[side];
        let first = trials.first()?;
        let (first_passed, passed) = (passed(&first), trials.iter().filter(passed).count());
        Some(Attempts { label, first, first_passed, passed, trials: trials.len() })
    };
    [("Active release", Side::Baseline), ("Candidate", Side::Candidate)]
        .into_iter()
        .filter_map(side)
        .collect()
}
