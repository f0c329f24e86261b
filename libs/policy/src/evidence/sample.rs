//! Which runs to replay. The latest runs are mostly the happy path, so the rare come first.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::{
    replay::MAX_SAMPLE,
    runs::{DENIED, EndState},
};

/// Runs that are alike as far as sampling can tell.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Shape {
    pub tools: BTreeSet<String>,
    pub end_state: EndState,
    pub calls: i64,
}

/// All runs, in memory that grows only with their variety.
pub struct Population<Id> {
    size: usize,
    kinds: HashMap<Shape, Kind<Id>>,
}

struct Kind<Id> {
    count: usize,
    /// The first that were added; a sample can use no more than its size.
    runs: Vec<Id>,
}

#[derive(Debug, PartialEq)]
pub struct Sample<Id> {
    /// Each with the stratum that it was picked for.
    pub runs: Vec<(Id, String)>,
    /// Tools that were allowed, and that even the largest sample has no room for.
    pub uncovered_tools: usize,
}

/// Kinds of run, by their index, that a stratum is made of.
struct Stratum {
    name: String,
    runs: usize,
    kinds: Vec<usize>,
}

impl<Id> Population<Id> {
    pub fn for_sample_of(size: usize) -> Self {
        Self { size, kinds: HashMap::default() }
    }

    /// Of runs that are alike, those added first are picked first.
    pub fn add(&mut self, id: Id, shape: Shape) {
        let kind = self.kinds.entry(shape).or_insert(Kind { count: 0, runs: Vec::new() });
        kind.count += 1;
        if kind.runs.len() < self.size {
            kind.runs.push(id);
        }
    }

    pub fn runs(&self) -> usize {
        self.kinds.values().map(|kind| kind.count).sum()
    }

    /// It is larger than asked if that is needed to cover every allowed tool. `cap` is `calls_per_run`.
    pub fn sample(self, cap: Option<u64>) -> Sample<Id> {
        let (size, total) = (self.size, self.runs());
        let mut kinds: Vec<_> = self.kinds.into_iter().collect();
        kinds.sort_by(|(a, x), (b, y)| (x.count, a).cmp(&(y.count, b)));
        let deciles = deciles(&kinds, total);
        let by = |names: &dyn Fn(&Shape) -> Vec<String>| strata(&kinds, names);

        let tools = by(&|shape| shape.tools.iter().map(|tool| format!("tool:{tool}")).collect());
        let outliers = by(&|shape| {
            let brushes = cap.is_some_and(|cap| shape.calls as f64 >= 0.9 * cap as f64);
            let outlier = brushes || shape.end_state == EndState::Exhausted;
            outlier.then(|| "outlier".into()).into_iter().collect()
        });
        let states = by(&|shape| vec![format!("state:{}", shape.end_state)]);
        let lengths = by(&|shape| vec![format!("decile:{}", deciles[&shape.calls])]);
        let mixed = by(&|Shape { tools, end_state, calls }| {
            let tools = tools.iter().map(String::as_str).collect::<Vec<_>>().join("+");
            vec![format!("state:{end_state} decile:{} tools:{tools}", deciles[calls])]
        });

        let left = kinds.into_iter().map(|(_, kind)| kind.runs.into_iter()).collect();
        let mut draw = Draw { size: MAX_SAMPLE, left, used: BTreeSet::new(), picked: Vec::new() };
        let allowed = || tools.iter().filter(|tool| !tool.name.ends_with(DENIED));
        allowed().for_each(|tool| draw.cover(tool));
        let uncovered_tools = allowed().filter(|tool| !draw.covers(tool)).count();
        draw.size = size;
        tools.iter().for_each(|tool| draw.cover(tool));
        outliers.iter().for_each(|outliers| draw.take(outliers, size.div_ceil(10)));
        states.iter().for_each(|state| draw.cover(state));
        // A rule bites on some arguments and not on others, so one run of a rare tool is not enough.
        let share = draw.picked.len() + size / 2;
        for tool in &tools {
            if draw.picked.len() + tool.runs <= share {
                draw.take(tool, tool.runs);
            }
        }
        lengths.iter().for_each(|length| draw.cover(length));
        while draw.picked.len() < size.min(total) {
            mixed.iter().for_each(|stratum| draw.take(stratum, 1));
        }
        Sample { runs: draw.picked, uncovered_tools }
    }
}

/// For each length of run, its decile from 1 to 10.
fn deciles<Id>(kinds: &[(Shape, Kind<Id>)], total: usize) -> BTreeMap<i64, usize> {
    let mut lengths = BTreeMap::new();
    for (shape, kind) in kinds {
        *lengths.entry(shape.calls).or_default() += kind.count;
    }
    let mut shorter = 0;
    for runs in lengths.values_mut() {
        shorter += std::mem::replace(runs, shorter * 10 / total + 1);
    }
    lengths
}

/// Groups kinds under each of their names, the rarest stratum first.
fn strata<Id>(kinds: &[(Shape, Kind<Id>)], names: &dyn Fn(&Shape) -> Vec<String>) -> Vec<Stratum> {
    let mut groups = BTreeMap::<String, (usize, Vec<usize>)>::new();
    for (index, (shape, kind)) in kinds.iter().enumerate() {
        for name in names(shape) {
            let (runs, members) = groups.entry(name).or_default();
            *runs += kind.count;
            members.push(index);
        }
    }
    let groups = groups.into_iter().map(|(name, (runs, kinds))| Stratum { name, runs, kinds });
    let mut strata: Vec<_> = groups.collect();
    strata.sort_by_key(|stratum| stratum.runs);
    strata
}

struct Draw<Id> {
    size: usize,
    left: Vec<std::vec::IntoIter<Id>>,
    used: BTreeSet<usize>,
    picked: Vec<(Id, String)>,
}

impl<Id> Draw<Id> {
    fn covers(&self, stratum: &Stratum) -> bool {
        stratum.kinds.iter().any(|kind| self.used.contains(kind))
    }

    fn cover(&mut self, stratum: &Stratum) {
        if !self.covers(stratum) {
            self.take(stratum, 1);
        }
    }

    fn take(&mut self, stratum: &Stratum, most: usize) {
        let goal = self.size.min(self.picked.len() + most);
        for &kind in &stratum.kinds {
            while self.picked.len() < goal
                && let Some(run) = self.left[kind].next()
            {
                self.used.insert(kind);
                self.picked.push((run, stratum.name.clone()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn shape(tools: &[&str], end_state: EndState, calls: i64) -> Shape {
        Shape { tools: tools.iter().map(|&tool| tool.into()).collect(), end_state, calls }
    }

    #[test]
    fn the_rare_are_picked_from_among_the_common() {
        let mut population = Population::for_sample_of(20);
        for id in 0..5000 {
            population.add(id, shape(&["read"], EndState::Completed, 2 + id % 5));
        }
        for id in 5000..5004 {
            population.add(id, shape(&["read", "refund"], EndState::Completed, 3));
        }
        population.add(6000, shape(&["read"], EndState::Errored, 3));
        population.add(7000, shape(&["read"], EndState::Completed, 19));
        let sample: BTreeMap<_, _> = population.sample(Some(20)).runs.into_iter().collect();
        assert_eq!(sample.len(), 20);
        assert!((5000..5004).all(|id| sample[&id] == "tool:refund"));
        assert_eq!(sample[&6000], "state:errored");
        assert_eq!(sample[&7000], "outlier");
    }

    #[test]
    fn many_rare_tools_cannot_crowd_out_the_common_one() {
        let sample = |rare: usize, mark: &str| {
            let mut population = Population::for_sample_of(50);
            (0..20)
                .for_each(|_| population.add("common", shape(&["good"], EndState::Completed, 1)));
            for index in 0..rare {
                population
                    .add("rare", shape(&[&format!("t{index}{mark}")], EndState::Completed, 1));
            }
            let Sample { runs, uncovered_tools } = population.sample(None);
            (runs.len(), runs.iter().any(|(id, _)| *id == "common"), uncovered_tools)
        };
        assert_eq!(sample(2000, DENIED), (50, true, 0));
        assert_eq!(sample(55, ""), (56, true, 0));
        assert_eq!(sample(MAX_SAMPLE, ""), (MAX_SAMPLE, false, 1));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_sample_is_full_distinct_repeatable_and_covers_every_tool(
            runs in prop::collection::vec((prop::collection::btree_set("[a-f]", 0..3), 1..30_i64), 0..60),
            size in 6..40_usize,
        ) {
            let draw = || {
                let mut population = Population::for_sample_of(size);
                for (id, (tools, calls)) in runs.iter().cloned().enumerate() {
                    population.add(id, Shape { tools, end_state: EndState::Completed, calls });
                }
                population.sample(Some(25)).runs
            };
            let ids: BTreeSet<_> = draw().into_iter().map(|(id, _)| id).collect();
            prop_assert_eq!(ids.len(), size.min(runs.len()));
            prop_assert_eq!(draw(), draw());
            let covered: BTreeSet<_> = ids.iter().flat_map(|&id| &runs[id].0).collect();
            prop_assert_eq!(covered, runs.iter().flat_map(|run| &run.0).collect());
        }
    }
}
