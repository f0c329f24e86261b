//! The narrowest grants that cover what an application has called.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::runs::label;
use crate::{
    call::Resource,
    glob::{Glob, any_matches},
    manifest::{Manifest, Mode},
};

/// This many routes that differ only in ids become one pattern.
const ALIKE_ROUTES: usize = 3;

/// Something that an application asked for.
pub struct Seen {
    pub upstream: String,
    pub resource: Resource<'static>,
    pub forwarded: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Learned {
    pub manifest: Manifest,
    /// What the manifest leaves unpinned or out, or grants more widely than was seen.
    pub notes: Vec<String>,
}

/// Replaces the grants of `draft`, ends its observe mode, and keeps the rest of it.
pub fn learn(draft: Manifest, seen: &[Seen]) -> Learned {
    let mut notes = Vec::new();
    let forwarded = || seen.iter().filter(|seen| seen.forwarded);
    let names = |wanted: fn(&Resource) -> bool| -> BTreeSet<String> {
        let seen = forwarded().filter(|seen| wanted(&seen.resource));
        seen.filter_map(|seen| label(&seen.upstream, &seen.resource)).collect()
    };
    let mut exact = |names: BTreeSet<String>| -> Vec<Glob> {
        for name in names.iter().filter(|name| name.contains(['*', '?'])) {
            notes
                .push(format!("{name:?} holds a wildcard, which is granted as any one character."));
        }
        names.iter().map(|name| Glob::new(&name.replace('*', "?"))).collect()
    };
    let (routes, patterns) = fold_routes(names(|used| matches!(used, Resource::Route(_))));
    let mut tools = exact(&names(|used| matches!(used, Resource::Tool(_))) | &routes);
    tools.extend(patterns.iter().map(|pattern| Glob::new(pattern)));
    let used = || forwarded().filter(|seen| seen.resource != Resource::Discovery);
    let upstreams: BTreeSet<_> = used().map(|seen| seen.upstream.clone()).collect();
    let manifest = Manifest {
        models: exact(names(|used| matches!(used, Resource::Model(_)))),
        tools,
        mcp_servers: exact(names(|used| *used == Resource::Server)),
        agents: exact(names(|used| *used == Resource::Agent)),
        plugins: exact(names(|used| matches!(used, Resource::Plugin(_)))),
        upstreams: Some(exact(upstreams.clone())),
        mode: Mode::Enforce,
        ..draft
    };

    notes.extend(
        patterns.iter().map(|one| format!("{one:?} stands for routes that differ in an id.")),
    );
    let idle: BTreeSet<_> = forwarded().map(|seen| &seen.upstream).collect();
    for upstream in idle.into_iter().filter(|upstream| !upstreams.contains(*upstream)) {
        notes.push(format!("{upstream:?} was only connected to or listed, so it is left out."));
    }
    let granted = names(|_| true);
    let refused: BTreeSet<_> =
        seen.iter().filter_map(|s| label(&s.upstream, &s.resource)).collect();
    for name in refused.difference(&granted) {
        notes.push(format!("{name:?} was only ever refused, so it is left out."));
    }
    if let Some(model) = &manifest.model
        && !(upstreams.contains(&model.upstream) && any_matches(&manifest.models, &model.name))
    {
        notes.push(format!(
            "The `model` that gates test, {:?}, was never called, so it is not granted.",
            model.name
        ));
    }
    let unpinned = [
        ("instructions", manifest.instructions.is_none()),
        ("functions", manifest.functions.is_none()),
    ];
    for (field, _) in unpinned.iter().filter(|(_, absent)| *absent && !manifest.models.is_empty()) {
        notes.push(format!(
            "`{field}` cannot be learned from calls, so any will pass until you declare them."
        ));
    }
    notes.extend(
        manifest.validate().err().map(|error| format!("It is too large to save: {error}.")),
    );
    Learned { manifest, notes }
}

/// Splits routes into those to grant as they are, and patterns for the rest.
fn fold_routes(routes: BTreeSet<String>) -> (BTreeSet<String>, Vec<String>) {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for route in routes {
        alike.entry(without_ids(&route.replace('*', "?"))).or_default().push(route);
    }
    let (many, few): (Vec<_>, Vec<_>) = (alike.into_iter())
        .partition(|(pattern, routes)| pattern.contains('*') && routes.len() >= ALIKE_ROUTES);
    let few = few.into_iter().flat_map(|(_, routes)| routes);
    (few.collect(), many.into_iter().map(|(pattern, _)| pattern).collect())
}

/// A route with `*` for each segment that looks like an id: a number, or a long word with a digit.
pub fn without_ids(route: &str) -> String {
    let is_id = |segment: &str| {
        let digits = segment.bytes().filter(u8::is_ascii_digit).count();
        digits > 0 && (digits == segment.len() || segment.len() >= 12)
    };
    let segments = route.split('/').enumerate();
    let segments =
        segments.map(|(index, segment)| if index > 0 && is_id(segment) { "*" } else { segment });
    segments.collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn grants_cover_what_was_forwarded_and_no_more() {
        let seen = |upstream: &str, resource, forwarded| Seen {
            upstream: upstream.into(),
            resource,
            forwarded,
        };
        let route = |path: &'static str| seen("erp", Resource::Route(path.into()), true);
        let draft =
            Manifest { models: vec![Glob::new("*")], mode: Mode::Observe, ..Manifest::default() };
        let Learned { manifest, notes } = learn(
            draft,
            &[
                seen("llm", Resource::Model("m1".into()), true),
                seen("llm", Resource::Model("*".into()), true),
                seen("crm", Resource::Tool("read".into()), true),
                seen("crm", Resource::Tool("wipe".into()), false),
                seen("wiki", Resource::Discovery, true),
                route("GET /v1/orders/1"),
                route("GET /v1/orders/22"),
                route("GET /v1/orders/333"),
                route("DELETE /v1/orders/1"),
            ],
        );
        assert_eq!(
            serde_json::to_value(manifest).unwrap(),
            json!({
                "models": ["?", "m1"],
                "tools": ["crm.read", "erp.DELETE /v1/orders/1", "erp.GET /v1/orders/*"],
                "mcp_servers": [], "agents": [], "plugins": [],
                "upstreams": ["crm", "erp", "llm"],
            })
        );
        for subject in ["crm.wipe", "wiki", "instructions", "functions", "orders/*", "wildcard"] {
            assert!(notes.iter().any(|note| note.contains(subject)), "{subject} in {notes:?}");
        }
    }
}
