//! A gate as JUnit XML: its verdict, then each case's first trial on the candidate.

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use remit_policy::evaluation::{Case, GateStatus, Suite, Trial, Trials};

use super::Gate;
use crate::{Error, Result};

pub(super) struct Report(quick_junit::Report);

impl Report {
    pub fn of(gate: &Gate) -> Self {
        let mut verdict = TestSuite::new("gate");
        match gate.status {
            GateStatus::Passed => {
                verdict.add_test_case(TestCase::new("verdict", TestCaseStatus::success()))
            }
            GateStatus::Failed => {
                verdict.add_test_cases(gate.outcome.failures.iter().map(|failure| {
                    let name = [
                        Some(failure.code.to_string()),
                        failure.suite.clone(),
                        failure.dimension.clone(),
                    ];
                    let mut status = unsuccessful(NonSuccessKind::Failure, &failure.message);
                    status.set_description(failure.cases.join("\n"));
                    TestCase::new(name.into_iter().flatten().collect::<Vec<_>>().join(" "), status)
                }))
            }
            // Most readers show a skipped test as green, and neither of these is a pass.
            status @ (GateStatus::Pending | GateStatus::NotRun) => {
                verdict.add_test_case(TestCase::new(
                    "verdict",
                    unsuccessful(NonSuccessKind::Error, &format!("The gate is {status}.")),
                ))
            }
        };
        let mut report = quick_junit::Report::new("remit");
        report.add_test_suite(verdict);
        Self(report)
    }

    pub fn add(&mut self, name: &str, suite: &Suite, trials: &[Trials]) {
        let mut tests = TestSuite::new(name);
        for (case, trials) in suite.cases.iter().zip(trials) {
            let first = trials.candidate.first();
            let mut test = TestCase::new(&case.id, status(case, first));
            test.set_classname(name);
            if let Some(trial) = first {
                test.set_system_out(trial.reply.text.as_str());
            }
            tests.add_test_case(test);
        }
        self.0.add_test_suite(tests);
    }

    pub fn finish(self) -> Result<String> {
        self.0.to_string().map_err(|error| Error::Internal(error.to_string()))
    }
}

fn status(case: &Case, trial: Option<&Trial>) -> TestCaseStatus {
    if !case.is_scored() {
        let mut skipped = TestCaseStatus::skipped();
        skipped.set_message("It has no assertion.");
        return skipped;
    }
    match trial.and_then(|trial| trial.passed(case, None)) {
        Some(true) => TestCaseStatus::success(),
        Some(false) => {
            let failed = trial.iter().flat_map(|trial| &trial.checks).filter(|check| !check.passed);
            let reasons: Vec<_> = failed.filter_map(|check| check.reason.as_deref()).collect();
            unsuccessful(NonSuccessKind::Failure, &reasons.join("; "))
        }
        None => {
            let error = trial.and_then(|trial| trial.error.as_deref());
            unsuccessful(NonSuccessKind::Error, error.unwrap_or("It did not finish."))
        }
    }
}

fn unsuccessful(kind: NonSuccessKind, message: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status.set_message(message);
    status
}
