//! Where a suite's cases go.

use super::{Assertion, AssertionKind, Side, Suite};
use crate::{manifest::Model, snapshot::Deployment};

/// The models that one gate asks for one suite.
#[derive(Clone, Debug)]
pub struct Targets {
    pub candidate: Model,
    /// Absent if the suite compares nothing, or no release is active.
    pub baseline: Option<Model>,
    /// For `judge` assertions that name none.
    judge: Option<Model>,
}

impl Targets {
    /// The error says why the suite cannot run.
    pub fn of(
        suite: &Suite,
        candidate: &Deployment,
        baseline: Option<&Deployment>,
    ) -> Result<Self, String> {
        let model = |release: &Deployment| match &suite.endpoint {
            None => release.manifest.model.clone(),
            Some(endpoint) => {
                let declared = release.manifest.model.as_ref().map(|model| &model.name);
                let name = endpoint.name.as_ref().or(declared).unwrap_or(&release.version);
                Some(Model { upstream: endpoint.upstream.clone(), name: name.clone() })
            }
        };
        let unmeasurable =
            "The active release has no `model`, so there is nothing to compare with.";
        let baseline = baseline.filter(|_| suite.compares());
        let targets = Self {
            candidate: model(candidate)
                .ok_or("The manifest has no `model`, and the suite has no `endpoint`.")?,
            baseline: baseline.map(|release| model(release).ok_or(unmeasurable)).transpose()?,
            judge: suite.judge.clone(),
        };
        if suite.judged().any(|assertion| targets.judge(assertion).is_none()) {
            return Err("A `judge` assertion has no model. Give the suite a `judge`.".into());
        }
        let declared = candidate.manifest.instructions.as_ref().map_or(0, Vec::len);
        match suite.cases.iter().find(|case| case.template.is_some_and(|at| at >= declared)) {
            Some(case) if suite.endpoint.is_none() => Err(format!(
                "Case {} picks a template that the candidate lacks: it has {declared}, counted from 0.",
                case.id
            )),
            _ => Ok(targets),
        }
    }

    pub fn model(&self, side: Side) -> Option<&Model> {
        match side {
            Side::Candidate => Some(&self.candidate),
            Side::Baseline => self.baseline.as_ref(),
        }
    }

    pub fn judge<'a>(&'a self, assertion: &'a Assertion) -> Option<&'a Model> {
        assertion.model.as_ref().or(self.judge.as_ref())
    }

    /// The judges and the endpoint: what the gate asks in its own name, not a release's.
    pub fn examiners<'a>(&'a self, suite: &'a Suite) -> impl Iterator<Item = &'a Model> {
        let endpoint = self.releases().filter(|_| suite.endpoint.is_some());
        suite.judged().filter_map(|assertion| self.judge(assertion)).chain(endpoint)
    }

    pub fn releases(&self) -> impl Iterator<Item = &Model> {
        std::iter::once(&self.candidate).chain(&self.baseline)
    }
}

impl Suite {
    pub fn judged(&self) -> impl Iterator<Item = &Assertion> {
        self.assertions().filter(|assertion| assertion.kind == AssertionKind::Judge)
    }
}
