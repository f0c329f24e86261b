use proptest::prelude::*;
use serde_json::{Value, json};
use strum::VariantArray;

use super::{
    lifecycle::Stage,
    tier_policy::TierPolicy,
    widening::{covers, manifests},
};
use crate::{glob::Glob, manifest::Manifest, tier::Tier};

#[test]
fn glob_containment_is_decided_for_the_usual_shapes() {
    for (outer, inner, expected) in [
        ("gpt-*", "gpt-4o", true),
        ("gpt-*", "gpt-4*", true),
        ("*", "?*x", true),
        ("a*c", "a*b*c", true),
        ("gpt-?", "gpt-4", true),
        ("gpt-4*", "gpt-*", false),
        ("gpt-?", "gpt-*", false),
        ("gpt-4", "gpt-?", false),
        ("erp.*", "*.read", false),
        ("", "*", false),
    ] {
        assert_eq!(covers(&Glob::new(outer), &Glob::new(inner)), expected, "{outer} over {inner}");
    }
}

#[test]
fn each_field_of_a_manifest_widens_in_one_direction() {
    let rule = |when: &str, then: &str| json!({"tool": "erp.pay", "when": when, "then": then});
    let function = |name: &str| json!({"name": name});
    let read = |fields: &Value| serde_json::from_value::<Manifest>(fields.clone()).unwrap();
    for (narrow, wide) in [
        (json!({"models": ["gpt-4o"]}), json!({"models": ["gpt-*"]})),
        (json!({}), json!({"tools": ["erp.read"]})),
        (json!({}), json!({"mcp_servers": ["erp"]})),
        (json!({}), json!({"agents": ["travel"]})),
        (json!({}), json!({"plugins": ["web_search"]})),
        (json!({"upstreams": ["erp"]}), json!({})),
        (json!({"instructions": "a"}), json!({})),
        (json!({"instructions": "a"}), json!({"instructions": ["a", "b"]})),
        (json!({"functions": []}), json!({})),
        (
            json!({"functions": [function("a")]}),
            json!({"functions": [function("a"), function("b")]}),
        ),
        (json!({"rules": [rule("args.sum > 5", "deny")]}), json!({})),
        (
            json!({"limits": {"requests_per_minute": 5}}),
            json!({"limits": {"requests_per_minute": 6}}),
        ),
        (json!({"limits": {"calls_per_run": 5}}), json!({})),
        (json!({"limits": {"tokens_per_day": 0}}), json!({})),
        (json!({"limits": {"usd_per_month": 5}}), json!({"limits": {"usd_per_month": 5.5}})),
        (json!({}), json!({"overlap": "2h"})),
        (json!({}), json!({"mode": "observe"})),
        (json!({}), json!({"record": {"prompts": true}})),
    ] {
        assert!(manifests(&read(&narrow), &read(&wide)).widens, "{narrow} to {wide}");
        assert!(!manifests(&read(&wide), &read(&narrow)).widens, "{wide} to {narrow}");
        assert_eq!(manifests(&read(&wide), &read(&wide)).changes, []);
    }
    let rules = |when, then| read(&json!({"rules": [rule(when, then)]}));
    for changed in [rules("args.sum > 4", "deny"), rules("args.sum > 5", "approve")] {
        assert!(manifests(&rules("args.sum > 5", "deny"), &changed).widens);
    }
}

#[test]
fn a_stage_moves_one_step_forwards_or_any_back_until_it_is_retired() {
    let reachable = |from: Stage| {
        Stage::VARIANTS
            .iter()
            .filter(|&&to| from.may_move_to(to).is_ok())
            .map(|&to| to as u8)
            .collect::<Vec<_>>()
    };
    let expected: [&[u8]; 5] = [&[1], &[0, 2], &[0, 1, 2, 3], &[0, 1, 2, 4], &[]];
    assert_eq!(Vec::from_iter(Stage::VARIANTS.iter().copied().map(reachable)), expected);
}

fn policies() -> impl Strategy<Value = TierPolicy> {
    let tier = || prop::sample::select(Tier::VARIANTS);
    let field = prop::sample::select(&["approvals", "governance_approvals", "recertify_days"][..]);
    (prop::collection::vec((tier(), field, 0..=5u32), 0..8), tier()).prop_map(|(numbers, cap)| {
        let numbers = numbers
            .into_iter()
            .map(|(tier, field, number)| (format!("{tier}_{field}"), json!(number)));
        let settings = numbers.chain([("environment_caps".into(), json!({"dev": cap}))]);
        TierPolicy::default().with(&settings.collect()).unwrap()
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_glob_that_covers_another_matches_all_that_it_does(
        outer in prop::collection::vec(prop::sample::select(&['a', 'b', '*', '?'][..]), 0..5),
        inner in prop::collection::vec(prop::sample::select(&['a', 'b', '*', '?'][..]), 0..5),
    ) {
        let (outer, inner) = (Glob::new(&String::from_iter(outer)), Glob::new(&String::from_iter(inner)));
        prop_assert!(covers(&inner, &inner));
        if covers(&outer, &inner) {
            for bits in 1..128u32 {
                let name: String = (0..bits.ilog2()).map(|at| ['a', 'b'][(bits >> at) as usize & 1]).collect();
                prop_assert!(outer.matches(&name) || !inner.matches(&name), "{name}");
            }
        }
    }

    #[test]
    fn no_policy_goes_below_the_floors_and_the_strictest_loosens_neither(one in policies(), other in policies()) {
        let both = one.strictest(&other);
        prop_assert!(!one.diff(&both).widens && !other.diff(&both).widens);
        prop_assert_eq!(one.diff(&other).widens, both != other);
        prop_assert_eq!(&TierPolicy::default().with(&one.settings()).unwrap(), &one);
        for &tier in Tier::VARIANTS {
            let (quorum, floor) = (one.quorum(tier), TierPolicy::default().quorum(tier));
            prop_assert!(quorum.approvals >= floor.approvals);
            prop_assert!((floor.governance_approvals..=quorum.approvals).contains(&quorum.governance_approvals));
        }
    }
}
