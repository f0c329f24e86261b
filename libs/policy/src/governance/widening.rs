//! Which changes to a manifest or its pins could allow more than before.

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;
use serde_json::{Value, json};

use super::diff::{Change, Diff};
use crate::{
    digest::Digest,
    glob::Glob,
    manifest::{Manifest, Mode, qualified},
    pins::{Pins, UpstreamPin},
};

/// Steps of glob comparison for one list. Past it the answer is doubt, so a huge list costs little.
const EFFORT: usize = 5_000_000;

/// Whether every name that `inner` matches is matched by `outer`. It may say no wrongly, never yes.
pub fn covers(outer: &Glob, inner: &Glob) -> bool {
    covers_within(outer, inner, &mut { EFFORT })
}

/// Matches `outer` against the text of `inner`, in which only a `*` can take a `*`.
fn covers_within(outer: &Glob, inner: &Glob, effort: &mut usize) -> bool {
    let (outer, inner) = (outer.chars(), inner.chars());
    let (mut o, mut i, mut retry) = (0, 0, None);
    while let Some(&next) = inner.get(i) {
        let Some(left) = effort.checked_sub(1) else { return false };
        *effort = left;
        (o, i) = match (outer.get(o), retry) {
            (Some('*'), _) => *retry.insert((o + 1, i)),
            (Some(&wanted), _) if wanted == next || (wanted == '?' && next != '*') => {
                (o + 1, i + 1)
            }
            (_, Some((after_star, taken))) => *retry.insert((after_star, taken + 1)),
            (_, None) => return false,
        };
    }
    outer[o..].iter().all(|&rest| rest == '*')
}

pub fn manifests(before: &Manifest, after: &Manifest) -> Diff {
    // Naming every field makes the compiler ask how a new one widens.
    let Manifest {
        models,
        tools,
        mcp_servers,
        agents,
        plugins,
        upstreams,
        instructions,
        functions,
        model,
        rules,
        limits,
        overlap: _,
        mode,
        record,
    } = after;
    let mut diff = Diff::default();
    globs(&mut diff, "models", &before.models, models);
    globs(&mut diff, "tools", &before.tools, tools);
    globs(&mut diff, "mcp_servers", &before.mcp_servers, mcp_servers);
    globs(&mut diff, "agents", &before.agents, agents);
    globs(&mut diff, "plugins", &before.plugins, plugins);
    let any = [Glob::new("*")];
    globs(
        &mut diff,
        "upstreams",
        before.upstreams.as_deref().unwrap_or(&any),
        upstreams.as_deref().unwrap_or(&any),
    );
    declared(&mut diff, "instructions", &before.instructions, instructions);
    declared(&mut diff, "functions", &before.functions, functions);
    // Another model is another test, which the gate's past results say nothing about.
    diff.compare("model", &before.model, model, before.model.is_some());

    diff.extend(only_in(&before.rules, rules).map(|rule| Change::new("rules", rule, (), true)));
    diff.extend(only_in(rules, &before.rules).map(|rule| Change::new("rules", (), rule, false)));

    let was = &before.limits;
    limit(
        &mut diff,
        "limits.requests_per_minute",
        was.requests_per_minute,
        limits.requests_per_minute,
    );
    limit(&mut diff, "limits.calls_per_run", was.calls_per_run, limits.calls_per_run);
    limit(&mut diff, "limits.tokens_per_day", was.tokens_per_day, limits.tokens_per_day);
    limit(&mut diff, "limits.usd_per_month", was.usd_per_month, limits.usd_per_month);
    diff.compare("overlap", before.overlap(), after.overlap(), after.overlap() > before.overlap());
    diff.compare("mode", before.mode, *mode, *mode == Mode::Observe);
    diff.compare("record.arguments", before.record.arguments, record.arguments, record.arguments);
    diff.compare("record.prompts", before.record.prompts, record.prompts, record.prompts);
    diff
}

fn only_in<'a, T: Serialize>(
    these: &'a [T],
    those: &[T],
) -> impl Iterator<Item = &'a T> + use<'a, T> {
    let those: HashSet<_> = those.iter().map(|one| json!(one)).collect();
    these.iter().filter(move |one| !those.contains(&json!(one)))
}

fn globs(diff: &mut Diff, field: &str, before: &[Glob], after: &[Glob]) {
    let mut effort = EFFORT;
    diff.extend(only_in(before, after).map(|glob| Change::new(field, glob, (), false)));
    diff.extend(only_in(after, before).map(|glob| {
        let covered = before.iter().any(|old| covers_within(old, glob, &mut effort));
        Change::new(field, (), glob, !covered)
    }));
}

/// A list that, when it is absent, allows anything.
fn declared<T: Serialize + PartialEq>(
    diff: &mut Diff,
    field: &str,
    before: &Option<Vec<T>>,
    after: &Option<Vec<T>>,
) {
    let (Some(old), Some(new)) = (before, after) else {
        return diff.compare(field, before, after, after.is_none());
    };
    diff.extend(only_in(old, new).map(|one| Change::new(field, one, (), false)));
    diff.extend(only_in(new, old).map(|one| Change::new(field, (), one, true)));
}

fn limit<T: Serialize + PartialOrd + Copy>(
    diff: &mut Diff,
    field: &str,
    before: Option<T>,
    after: Option<T>,
) {
    diff.compare(field, before, after, before.is_some_and(|old| after.is_none_or(|new| new > old)));
}

/// Changes to pins, with digests as `before` and `after`.
pub fn pins(before: &Pins, after: &Pins) -> Vec<Change> {
    let (mut changes, none) = (Vec::new(), UpstreamPin::default());
    let mut compare = |field: String, old: &[Digest], new: &[Digest]| {
        let replaced = old.last().map_or(Value::Null, |digest| json!(digest));
        let added = new.iter().filter(|digest| !old.contains(digest));
        changes.extend(added.map(|digest| Change::new(&field, &replaced, digest, true)));
        if new.is_empty() && !old.is_empty() {
            changes.push(Change::new(&field, replaced, (), false));
        }
    };
    for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let (old, new) = (before.get(name).unwrap_or(&none), after.get(name).unwrap_or(&none));
        compare(format!("pins.upstream.{name}"), &old.config, &new.config);
        let profiles = |pin: &UpstreamPin| {
            Vec::from_iter(pin.profile.iter().copied().filter(|&one| one != Digest::default()))
        };
        compare(format!("pins.profile.{name}"), &profiles(old), &profiles(new));
        for tool in old.tools.keys().chain(new.tools.keys()).collect::<BTreeSet<_>>() {
            let digests = |pin: &UpstreamPin| {
                Vec::from_iter(pin.tools.get(tool).into_iter().flatten().map(|one| one.definition))
            };
            compare(format!("pins.tool.{}", qualified(name, tool)), &digests(old), &digests(new));
        }
    }
    changes
}
