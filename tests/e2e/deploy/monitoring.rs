//! The queries of the alerts and the dashboard.

use std::fs;

use regex::Regex;
use remit_tests::{command, run, tests_dir, text};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::in_repository;

fn queries(file: &str) -> Vec<String> {
    let file = fs::read(in_repository("deploy/monitoring").join(file)).unwrap();
    let (mut values, mut queries) =
        (vec![serde_saphyr::from_slice::<Value>(&file).unwrap()], Vec::new());
    while let Some(value) = values.pop() {
        queries.extend(value.get("expr").map(text));
        match value {
            Value::Array(items) => values.extend(items),
            Value::Object(members) => values.extend(members.into_values()),
            _ => {}
        }
    }
    assert!(!queries.is_empty());
    queries
}

/// Every metric that a query names was scraped, with each label that it selects or groups by.
pub fn assert_queries_match(scrapes: &str) {
    let metric = Regex::new(r"remit_\w+").unwrap();
    let labels = Regex::new(r#"(\w+)(?:=~?|!=)"|by \(([^)]*)\)"#).unwrap();
    for query in [queries("alerts.yaml"), queries("dashboard.json")].concat() {
        for name in metric.find_iter(&query).map(|found| found.as_str()) {
            let is_its = |line: &&str| line.split(['{', ' ']).next() == Some(name);
            let sample = scrapes.lines().find(is_its).unwrap_or_else(|| panic!("{name}"));
            for found in labels.captures_iter(&query) {
                for label in found.get(1).or(found.get(2)).unwrap().as_str().split(", ") {
                    assert!(sample.contains(&format!("{label}=\"")), "{label} of {name}");
                }
            }
        }
    }
}

#[tokio::test]
async fn prometheus_can_read_the_dashboards_queries() {
    let rule = |query: &String| json!({"record": "panel", "expr": query.replace("$__rate_interval", "1m")});
    let rules: Vec<_> = queries("dashboard.json").iter().map(rule).collect();
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, json!({"groups": [{"name": "panels", "rules": rules}]}).to_string()).unwrap();
    run(&mut command(in_repository("scripts/install-programs"))).await.ok();
    let mut promtool = command(tests_dir().join(".programs/promtool"));
    run(promtool.args(["check", "rules"]).arg(file.path())).await.ok();
}
