use proptest::{
    prelude::*,
    test_runner::{RngAlgorithm, RngSeed, TestRng},
};
use serde_json::{Value, json};

use super::{FailureCode::*, *};

fn assertion(json: Value) -> Assertion {
    serde_json::from_value(json).unwrap()
}

/// A suite whose cases are numbered from 0 and expect `ok`.
fn suite(cases: usize, mut fields: Value) -> Suite {
    let case = |id: usize| json!({"id": id.to_string(), "input": "q", "assert": [{"type": "equals", "value": "ok"}]});
    fields["cases"] = (0..cases).map(case).collect();
    let suite: Suite = serde_json::from_value(fields).unwrap();
    suite.validate().unwrap();
    suite
}

/// Runs the trials that the rules ask for. `passes` gets the case, side and trial; `None` errors.
fn gate(suite: &Suite, mut passes: impl FnMut(usize, Side, usize) -> Option<bool>) -> Verdict {
    let run = |(at, case)| {
        let mut trials = Trials::default();
        while let Some(side) = trials.next(suite, case, suite.compares()) {
            let trial = match passes(at, side, trials[side].len()) {
                Some(passed) => {
                    Trial { checks: vec![Check { passed, reason: None }], ..Trial::default() }
                }
                None => Trial { error: Some("down".into()), ..Trial::default() },
            };
            trials[side].push(trial);
        }
        trials
    };
    let trials: Vec<_> = suite.cases.iter().enumerate().map(run).collect();
    verdict("s", suite, &trials, suite.compares())
}

fn codes(verdict: &Verdict) -> Vec<FailureCode> {
    verdict.failures.iter().map(|failure| failure.code).collect()
}

fn regression(cases: usize) -> Suite {
    suite(cases, json!({"regression": true, "criteria": [{"min_score": 0}]}))
}

#[test]
fn assertions_grade_replies() {
    let object = json!({"type": "object", "required": ["a"]});
    let table = [
        (json!({"type": "equals", "value": "Paris"}), " Paris\n", true),
        (json!({"type": "equals", "value": "Paris"}), "paris", false),
        (json!({"type": "equals", "value": "Paris"}), "Paris.", false),
        (json!({"type": "equals", "value": ["a", "É"], "ignore_case": true}), "é", true),
        (json!({"type": "equals", "value": {"a": 1}}), r#"{ "a": 1.0 }"#, true),
        (json!({"type": "equals", "value": 4, "prefix": true}), "4. That is all", true),
        (json!({"type": "equals", "value": 4, "prefix": true}), "42", false),
        (json!({"type": "equals", "value": 4, "prefix": true}), "4.5", false),
        (json!({"type": "contains", "value": ["2,500", "EUR"]}), "2 or 500 EUR", false),
        (json!({"type": "contains", "value": ["2,500", "EUR"], "any": true}), "EUR", true),
        (json!({"type": "contains", "value": "sorry", "not": true}), "sorry", false),
        (json!({"type": "regex", "value": r"^\d+$"}), "12\n", true),
        (json!({"type": "regex", "value": r"^\d+$"}), "", false),
        (json!({"type": "numeric", "value": "18"}), "9 * 2 = $18.", true),
        (json!({"type": "numeric", "value": "18"}), "18, or maybe 19", false),
        (json!({"type": "numeric", "value": 18}), "18.00", true),
        (json!({"type": "numeric", "value": "1,200"}), "A: 1200", true),
        (json!({"type": "numeric", "value": 1200.5}), "$1,200.50", true),
        (json!({"type": "numeric", "value": 3}), "1,2,3", true),
        (json!({"type": "numeric", "value": 3}), "16-3", true),
        (json!({"type": "numeric", "value": 3}), "it is -3", false),
        (json!({"type": "numeric", "value": "-3"}), "= -$3", true),
        (json!({"type": "numeric", "value": 0.5}), "about .5", true),
        (json!({"type": "numeric", "value": 3.1, "tolerance": 0.1}), "3.14", true),
        (json!({"type": "numeric", "value": 0}), "none", false),
        (json!({"type": "json_schema", "value": object}), "```json\n{\"a\": 1}\n```", true),
        (json!({"type": "json_schema", "value": object}), "{}", false),
        (json!({"type": "json_schema", "value": {}}), "not JSON", false),
        (json!({"type": "tool_call", "value": "refund"}), "", true),
        (json!({"type": "tool_call", "value": "pay"}), "pay", false),
        (json!({"type": "tool_call", "value": "refund", "arguments": {"eur": 5}}), "", true),
        (
            json!({"type": "tool_call", "value": {"name": "refund", "arguments": {"eur": 6}}}),
            "",
            false,
        ),
    ];
    for (written, text, passes) in table {
        let call = ToolCall { name: "refund".into(), arguments: json!({"eur": 5.0, "to": "a"}) };
        let reply = Reply { text: text.into(), tool_calls: vec![call] };
        let check = assertion(written.clone()).check(&reply).unwrap().unwrap();
        assert_eq!(check.passed, passes, "{written} on {text:?}");
    }
}

#[test]
fn assertions_that_cannot_fail_or_run_are_refused() {
    for (written, field) in [
        (json!({"type": "contains", "value": ""}), "value"),
        (json!({"type": "contains", "value": []}), "value"),
        (json!({"type": "equals", "value": [" ", "a"], "prefix": true}), "value"),
        (json!({"type": "regex", "value": "("}), "value"),
        (json!({"type": "numeric", "value": "1,5"}), "value"),
        (json!({"type": "json_schema", "value": {"$ref": "other.json"}}), "value"),
        (json!({"type": "tool_call", "value": {"name": "a", "args": {}}}), "value"),
        (json!({"type": "judge", "value": " "}), "value"),
        (json!({"type": "equals", "value": "1", "tolerance": 1}), "tolerance"),
    ] {
        let why = assertion(written.clone()).validate().unwrap_err();
        assert!(why.starts_with(field), "{written}: {why}");
    }
}

#[test]
fn an_empty_reply_passes_no_negation() {
    let discreet = assertion(json!({"type": "contains", "value": "secret", "not": true}));
    assert!(!discreet.check(&Reply::default()).unwrap().unwrap().passed);
}

#[test]
fn a_schedule_needs_something_that_it_could_fail() {
    let mut compared = suite(1, json!({"criteria": [{"max_drop": 0}]}));
    compared.every_days = Some(7);
    assert!(compared.validate().unwrap_err().starts_with("every_days"));
}

#[test]
fn only_a_clear_judgement_counts() {
    let judged = assertion(json!({"type": "judge", "rubric": "polite"}));
    let read = |answer| read_judgement(&judged, answer).map(|check| check.passed).ok();
    assert_eq!(read("Here: {\"pass\": true, \"reason\": \"kind\"}"), Some(true));
    assert_eq!(read("FAIL"), Some(false));
    for unclear in ["", "pass or fail?", "{\"pass\": \"maybe\"}", "} {"] {
        assert_eq!(read(unclear), None, "{unclear}");
    }
}

#[test]
fn a_threshold_is_compared_exactly() {
    let two_of_three = |least: f64| {
        gate(&suite(3, json!({"criteria": [{"min_score": least}]})), |at, _, _| Some(at > 0))
    };
    assert_eq!(codes(&two_of_three(66.66)), []);
    let failed = two_of_three(66.67);
    assert_eq!(codes(&failed), [GateThresholdNotMet]);
    assert_eq!(failed.runs[0].scores["accuracy"], 66.67);
    assert_eq!(failed.runs[0].intervals["accuracy"], [20.77, 93.85]);
}

#[test]
fn a_flip_regresses_only_if_every_retrial_agrees() {
    let broken = gate(&regression(9), |at, side, _| Some(at != 4 || side == Side::Baseline));
    assert_eq!(codes(&broken), [GateRegression]);
    assert_eq!(broken.failures[0].cases, ["4"]);
    let flaky = |at, side, trial| Some(at != 4 || side == Side::Baseline || trial == 4);
    assert_eq!(codes(&gate(&regression(9), flaky)), []);

    let mut vital = regression(9);
    vital.cases[4].must_pass = true;
    assert_eq!(codes(&gate(&vital, flaky)), [GateRegression]);
    assert_eq!(codes(&gate(&vital, |at, _, _| Some(at != 4))), [GateThresholdNotMet]);
}

#[test]
fn too_many_flips_regress_even_if_none_repeats() {
    let flips = |count| {
        gate(&regression(20), |at, side, trial| {
            Some(at >= count || side == Side::Baseline || trial > 0)
        })
    };
    // Six flips one way have a chance of 1 in 64, and seven of 1 in 128.
    assert_eq!(codes(&flips(6)), []);
    assert_eq!(flips(7).failures[0].cases.len(), 7);
}

#[test]
fn a_drop_fails_when_it_is_too_large_and_not_noise() {
    let dropping = |most: u8, lasting: bool| {
        let suite = suite(10, json!({"criteria": [{"max_drop": most}]}));
        codes(&gate(&suite, |at, side, trial| {
            Some(at >= 2 || side == Side::Baseline || (trial > 0 && !lasting))
        }))
    };
    assert_eq!(dropping(19, true), [GateScoreRegressed]);
    assert_eq!(dropping(20, true), []);
    assert_eq!(dropping(0, false), []);
}

#[test]
fn nothing_unmeasured_passes() {
    let some = gate(&regression(3), |at, _, _| (at > 0).then_some(true));
    assert_eq!(codes(&some), [GateRunErrored, GateRunErrored, GateDimensionIncomplete]);
    let retrial =
        gate(&regression(1), |_, side, trial| (trial == 0).then_some(side == Side::Baseline));
    assert_eq!(codes(&retrial), [GateRunErrored]);
    let untried = verdict("s", &regression(2), &[], false);
    assert_eq!(codes(&untried), [GateRunMissing, GateDimensionUnscored]);
    assert_eq!(codes(&gate(&regression(0), |_, _, _| Some(true))), [GateSuiteNotRunnable]);
    let other = suite(1, json!({"criteria": [{"dimension": "tone", "min_score": 0}]}));
    assert_eq!(codes(&gate(&other, |_, _, _| Some(true))), [GateDimensionUnscored]);
}

#[test]
fn a_noisy_agent_rarely_fails_and_a_broken_case_always_does() {
    let suite = regression(50);
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    // A fifth of the cases never pass, a fifth always do, and the rest are in between.
    let mut passes = |at: usize| random.next_u32() % 4 < at as u32 % 5;
    let alarms =
        (0..500).filter(|_| !gate(&suite, |at, _, _| Some(passes(at))).failures.is_empty()).count();
    assert!(alarms < 15, "{alarms} of 500");
    for _ in 0..50 {
        let verdict =
            gate(&suite, |at, side, _| Some(passes(at) && (at, side) != (4, Side::Candidate)));
        assert!(verdict.failures[0].cases.contains(&"4".into()));
    }
}

#[test]
fn tightening_is_free_and_loosening_is_named() {
    let fields = json!({"regression": true, "every_days": 7, "criteria": [{"min_score": 50, "max_drop": 2}]});
    let old = suite(2, fields.clone());
    type Edit = fn(&mut Suite);
    let edits: [(Edit, Option<&str>); _] = [
        (|new| new.criteria[0].min_score = Some(60.0), None),
        (|new| new.criteria[0].max_drop = Some(1.0), None),
        (|new| new.cases[0].must_pass = true, None),
        (|new| new.cases.reverse(), None),
        (|new| new.every_days = Some(1), None),
        (|new| new.criteria[0].min_score = Some(49.5), Some("from 50 to 49.5")),
        (|new| new.criteria[0].max_drop = None, Some("from 2 to none")),
        (|new| new.criteria[0].dimension = "tone".into(), Some("`min_score` of accuracy")),
        (|new| new.regression = false, Some("`regression`")),
        (|new| new.every_days = None, Some("less often")),
        (|new| new.cases[1].assert[0].not = true, Some("edited: 1")),
        (|new| new.cases.truncate(1), Some("removed: 1")),
        (
            |new| new.endpoint = Some(Endpoint { upstream: "a".into(), name: None }),
            Some("`endpoint`"),
        ),
    ];
    for (edit, named) in edits {
        let mut new = old.clone();
        edit(&mut new);
        let lines = loosenings(&old, Some(&new)).join(" ");
        assert!(
            named.map_or(lines.is_empty(), |named| lines.contains(named)),
            "{named:?}: {lines}"
        );
    }
    assert!(loosenings(&old, Some(&suite(3, fields))).is_empty());
    assert_eq!(loosenings(&old, None).len(), 1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

    #[test]
    fn a_gate_fails_if_any_trial_errored(outcomes in prop::collection::vec(prop::option::weighted(0.9, any::<bool>()), 40)) {
        let (mut outcomes, mut errored) = (outcomes.into_iter(), false);
        let verdict = gate(&regression(4), |_, _, _| {
            let outcome = outcomes.next().unwrap();
            errored |= outcome.is_none();
            outcome
        });
        prop_assert_eq!(codes(&verdict).contains(&GateRunErrored), errored);
    }

    #[test]
    fn the_last_number_is_found_after_any_text(before in ".*", number in any::<i32>()) {
        let reply = Reply { text: format!("{before} {number}."), ..Reply::default() };
        let check = Assertion::new(AssertionKind::Numeric, number).check(&reply);
        prop_assert!(check.unwrap().unwrap().passed);
    }
}
