//! Which edits to a suite could let a worse release through.

use std::collections::BTreeMap;

use super::{Case, Suite};

/// How many case ids a line names.
const NAMED: usize = 20;

/// A line for each way in which `new` is looser than `old`; `None` is its removal. Doubt counts as
/// loosening, so any edit to a case does.
pub fn loosenings(old: &Suite, new: Option<&Suite>) -> Vec<String> {
    let Some(new) = new else { return vec!["The suite is removed.".into()] };
    let rarer = old.every_days.is_some_and(|was| new.every_days.is_none_or(|now| now > was));
    let settings = [
        (old.kind != new.kind, "Its `kind` changes."),
        (old.regression && !new.regression, "`regression` is turned off."),
        (old.endpoint != new.endpoint, "Its `endpoint` changes."),
        (old.judge != new.judge && old.judged().next().is_some(), "Its `judge` changes."),
        (new.sample() < old.sample(), "It samples fewer runs."),
        (rarer, "It is run again less often."),
    ];
    let mut lines: Vec<String> =
        settings.into_iter().filter(|(looser, _)| *looser).map(|(_, line)| line.into()).collect();

    for was in &old.criteria {
        let name = &was.dimension;
        let now = new.criteria.iter().find(|now| now.dimension == *name);
        let (least, most) = now.map_or((None, None), |now| (now.min_score, now.max_drop));
        let mut moved = |field, was: f64, now: Option<f64>| {
            let now = now.map_or("none".into(), |points| points.to_string());
            lines.push(format!("`{field}` of {name} goes from {was} to {now}."));
        };
        if let Some(was) = was.min_score.filter(|&was| least.is_none_or(|now| now < was)) {
            moved("min_score", was, least);
        }
        if let Some(was) = was.max_drop.filter(|&was| most.is_none_or(|now| now > was)) {
            moved("max_drop", was, most);
        }
    }

    let kept: BTreeMap<_, _> = new.cases.iter().map(|case| (&case.id, case)).collect();
    let (mut removed, mut edited) = (Vec::new(), Vec::new());
    for was in old.cases.iter().filter(|case| case.is_scored()) {
        match kept.get(&was.id) {
            None => removed.push(was.id.as_str()),
            Some(&now) if now == was || *now == (Case { must_pass: true, ..was.clone() }) => {}
            Some(_) => edited.push(was.id.as_str()),
        }
    }
    for (what, ids) in [("removed", removed), ("edited", edited)] {
        match ids.len() {
            0 => {}
            1..=NAMED => lines.push(format!("Cases {what}: {}.", ids.join(", "))),
            count => lines.push(format!(
                "Cases {what}: {} and {} more.",
                ids[..NAMED].join(", "),
                count - NAMED
            )),
        }
    }
    lines
}
