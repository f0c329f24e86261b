//! Tells a regression from the noise of a model that does not answer alike twice.

use statrs::distribution::{Binomial, DiscreteCDF};

use super::{Case, Side, Suite, Trial, Trials};

/// A case that flips is tried this many times on each side before it counts as broken.
const TRIALS: usize = 5;
const SIGNIFICANCE: f64 = 0.01;

impl Trials {
    /// The side to try next, if any. Retrials stop as soon as one contradicts the flip.
    pub fn next(&self, suite: &Suite, case: &Case, with_baseline: bool) -> Option<Side> {
        let (candidate, baseline) = (self.candidate.len(), self.baseline.len());
        let limited = suite.criteria.iter().filter(|criterion| criterion.max_drop.is_some());
        let mut compared = (limited.map(|criterion| Some(criterion.dimension.as_str())))
            .chain(suite.regression.then_some(None));
        let wanted = match (candidate, baseline) {
            (0, _) => case.is_scored(),
            (_, 0) => with_baseline,
            _ => {
                baseline < TRIALS && compared.any(|dimension| self.always_flipped(case, dimension))
            }
        };
        wanted.then_some(if candidate > baseline { Side::Baseline } else { Side::Candidate })
    }

    fn always_flipped(&self, case: &Case, dimension: Option<&str>) -> bool {
        let all = |trials: &[Trial], passed| {
            trials.iter().all(|trial| trial.passed(case, dimension) == Some(passed))
        };
        all(&self.baseline, true) && all(&self.candidate, false)
    }
}

/// How the two sides differ on the cases that both were graded on.
#[derive(Default)]
pub(super) struct Comparison<'a> {
    pub paired: usize,
    /// Passed before and failed now, on the first trial.
    pub flipped: Vec<&'a str>,
    /// Passed every trial before, and none now.
    pub broken: Vec<&'a str>,
    pub fixed: usize,
}

impl<'a> Comparison<'a> {
    pub fn of(cases: &[(&'a Case, &Trials)], dimension: Option<&str>) -> Self {
        let mut found = Self::default();
        for (case, trials) in cases {
            let first = |side| trials[side].first()?.passed(case, dimension);
            let Some((before, now)) = first(Side::Baseline).zip(first(Side::Candidate)) else {
                continue;
            };
            found.paired += 1;
            found.fixed += usize::from(now && !before);
            if before && !now {
                found.flipped.push(&case.id);
            }
            if trials.baseline.len() >= TRIALS && trials.always_flipped(case, dimension) {
                found.broken.push(&case.id);
            }
        }
        found
    }

    /// The cases that got worse by more than chance explains: every flip, if McNemar's exact
    /// one-sided test finds too many, and otherwise those that retrials confirmed.
    pub fn regressed(&self) -> &[&'a str] {
        let (worse, better) = (self.flipped.len() as u64, self.fixed as u64);
        let chance = Binomial::new(0.5, worse + better).map_or(1.0, |flips| flips.cdf(better));
        if chance < SIGNIFICANCE { &self.flipped } else { &self.broken }
    }

    /// The points lost, leaving out what noise could explain.
    pub fn drop(&self) -> f64 {
        let net = self.regressed().len().saturating_sub(self.fixed);
        100.0 * net as f64 / self.paired.max(1) as f64
    }
}

/// Wilson's 95% interval for a score.
pub(super) fn interval(passed: usize, graded: usize) -> [f64; 2] {
    const Z: f64 = 1.959_964;
    let (passed, graded) = (passed as f64, graded as f64);
    let centre = passed + Z * Z / 2.0;
    let spread = Z * (passed * (graded - passed) / graded + Z * Z / 4.0).sqrt();
    [centre - spread, centre + spread].map(|end| (100.0 * end / (graded + Z * Z)).clamp(0.0, 100.0))
}
