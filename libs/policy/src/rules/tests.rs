use proptest::prelude::*;
use serde_json::json;

use super::*;

fn rule(when: &str, then: &str) -> Rule {
    serde_json::from_value(json!({"tool": "erp.pay*", "when": when, "then": then})).unwrap()
}

/// Asks for approval, so that a condition that holds can be told from one that fails.
fn holds(when: &str, arguments: &str) -> Result<bool, String> {
    let rules = [rule(when, "approve")];
    rules[0].validate().unwrap();
    apply(&rules, "erp.pay", Some(arguments))
        .map(|rule| rule.is_some())
        .map_err(|denial| denial.message)
}

#[test]
fn conditions_read_the_arguments() {
    for (when, arguments, expected) in [
        ("args.amount > 1000", r#"{"amount": 1001}"#, true),
        ("args.amount > 1000", r#"{"amount": 1000}"#, false),
        ("args.amount > 1000", r#"{"amount": 1000.5}"#, true),
        ("args.amount > 1000", r#"{"amount": 1e4}"#, true),
        ("args.amount > 1000", r#"{"amount": 99999999999999999999999}"#, true),
        ("args.amount > 1000", r#"{"\u0061mount": 2000}"#, true),
        ("args.id == 1", r#"{"id": 1, "user": {"ID": 2}}"#, true),
        ("args.amount + 1 == 3", r#"{"amount": 2}"#, true),
        ("args.amount == 2", r#"{"amount": 2.0}"#, true),
        ("args.to != 'us'", r#"{"to": "them"}"#, true),
        ("args.to == null", r#"{"to": "them"}"#, false),
        ("args.to in ['a', 'b']", r#"{"to": "b"}"#, true),
        ("'cc' in args", r#"{"to": "b"}"#, false),
        ("has(args.cc) && args.cc.size() > 0", "{}", false),
        ("args.to.matches('@example[.]com$')", r#"{"to": "a@example.com"}"#, true),
        ("args.to.lowerAscii().endsWith('.ru')", r#"{"to": "a@B.RU"}"#, true),
        ("args.items.exists(i, i['qty'] > 5)", r#"{"items": [{"qty": 1}, {"qty": 6}]}"#, true),
    ] {
        assert_eq!(holds(when, arguments), Ok(expected), "{when} on {arguments}");
    }
}

#[test]
fn what_cannot_be_evaluated_denies_and_says_why() {
    let many = json!({"items": vec![0; 1000]}).to_string();
    let huge = json!({"items": vec![0; 100_001]}).to_string();
    for (when, arguments, cause) in [
        ("args.amount > 1000", "{}", "`amount` is missing"),
        ("args.amount > 1000", r#"{"amount": "5000"}"#, "wrong type"),
        ("args.amount > 1000", r#"{"amount": null}"#, "wrong type"),
        ("args.force == true", r#"{"force": "true"}"#, "a string is compared with a bool"),
        ("args.to in ['a']", r#"{"to": ["a"]}"#, "a list is compared with a string"),
        ("args.to.matches('a')", r#"{"to": 1}"#, "given a number"),
        ("args.force", r#"{"force": 1}"#, "not true or false"),
        ("args.amount > 1000", r#"{"amount": 1, "amount": 5000}"#, "repeated"),
        ("args.amount > 1000", r#"{"amount": 1, "Amount": 5000}"#, "could be read as `amount`"),
        ("has(args.user.id)", r#"{"user": {"ID": 2}}"#, "could be read as `id`"),
        ("has(args.skip)", r#"{"ſkip": true}"#, "could be read as `skip`"),
        ("args.items.all(a, args.items.all(b, a == b))", &many, "too large"),
        ("args.items.size() > 1", &huge, "more than 100000 values"),
    ] {
        let message = holds(when, arguments).unwrap_err();
        assert!(message.contains(cause) && message.contains(when), "{when}: {message}");
        assert!(!message.contains("5000"), "{message} quotes an argument");
    }
}

#[test]
fn a_denial_wins_over_an_approval_and_only_matching_rules_count() {
    let rules = [rule("args.n > 10", "approve"), rule("args.n > 100", "deny")];
    let verdict = |tool, n| {
        apply(&rules, tool, Some(&json!({"n": n}).to_string())).map_err(|denial| denial.code)
    };
    assert_eq!(verdict("erp.pay", 5), Ok(None));
    assert_eq!(verdict("erp.pay", 50), Ok(Some(0)));
    assert_eq!(verdict("erp.pay", 500), Err(Code::RuleDenied));
    assert_eq!(verdict("erp.read", 500), Ok(None));
}

#[test]
fn unreadable_arguments_deny_only_a_rule_that_needs_them() {
    assert_eq!(apply(&[rule("true", "approve")], "erp.pay", None), Ok(Some(0)));
    assert!(apply(&[rule("has(args.x)", "approve")], "erp.pay", None).is_err());
}

#[test]
fn a_bad_condition_is_refused_at_its_place() {
    let deep = format!("{}true{}", "(".repeat(100), ")".repeat(100));
    let long = format!("{}1 > 0", "1+".repeat(900));
    for (when, expected) in [
        ("args.amount >", "line 1, column 14"),
        ("args.n > 1 && amount > 5", "line 1, column 15: `amount` is unknown"),
        ("args.n > 1 &&\n  args.to.frob()", "line 2"),
        ("args.to.matches('(')", "unclosed group"),
        ("args.to.matches(args.pattern)", "in quotes"),
        ("args.n + 1", "true or false"),
        ("", "line 1"),
        (&deep, "line 1"),
        (&long, "line 1"),
        (&"[".repeat(1000), "at most 100 brackets"),
    ] {
        let error = rule(when, "deny").validate().unwrap_err();
        assert!(error.contains(expected), "{when}: {error}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_threshold_agrees_with_arithmetic(amount: i64, limit: i32) {
        let arguments = json!({"amount": amount}).to_string();
        prop_assert_eq!(holds(&format!("args.amount > {limit}"), &arguments), Ok(amount > limit.into()));
    }

    #[test]
    fn any_condition_gives_a_verdict(when in r#"(args|\.n|[ ()\[\]'"é!<=&|,?:0-9]|in|has|matches){0,14}"#) {
        let rules = [rule(&when, "approve")];
        let verdict = apply(&rules, "erp.pay", Some(r#"{"n": 1}"#));
        prop_assert!(rules[0].validate().is_ok() || verdict.is_err());
    }
}
