//! Replay, `learn` and `explain`, over calls that went through a real sidecar.

use remit_tests::{Finished, Scene, run, text};
use serde_json::{Value, json};

async fn cli(s: &Scene, args: &[&str]) -> Finished {
    run(&mut s.remit.cli(&s.remit.developer, args)).await
}

async fn replay(s: &Scene, draft: Value) -> Value {
    s.remit.developer.patch(&s.app.path, draft).await.ok();
    s.remit
        .developer
        .post(&format!("{}/replays", s.app.path), json!({"environment": "prod"}))
        .await
        .ok()
}

fn verdicts(replay: &Value) -> Value {
    let verdict = |case: &Value| (text(&case["run"]), case["verdict"].clone());
    Value::Object(replay["cases"].as_array().unwrap().iter().map(verdict).collect())
}

#[tokio::test]
async fn replay_says_which_runs_a_draft_would_change_and_calls_nothing() {
    let s = Scene::with(
        json!({"models": ["gpt-*"], "tools": ["erp.read"], "record": {"arguments": true}}),
    )
    .await;
    let nothing = replay(&s, json!({})).await;
    assert_eq!((&nothing["status"], &nothing["pass_rate"]), (&json!("failed"), &json!(null)));

    let task = |name| s.agent.with_header("x-remit-run", name);
    task("chat").chat("gpt-4o").await.ok();
    task("few").call_tool("erp", "read", json!({"rows": 5})).await.ok();
    task("many").call_tool("erp", "read", json!({"rows": 500})).await.ok();
    task("wipe")
        .call_tool("erp", "wipe", json!({}))
        .await
        .refused(200, "application_tool_not_granted");
    s.remit.calls(&s.app, 4).await;
    let chats = s.model.count();

    let same = replay(&s, json!({})).await;
    assert_eq!((&same["status"], &same["pass_rate"]), (&json!("passed"), &json!(1.0)));
    let path = format!("{}/replays/{}", s.app.path, text(&same["id"]));
    assert_eq!(s.remit.auditor.get(&path).await.ok(), same);

    let rule = json!({"tool": "erp.read", "when": "args.rows > 100", "then": "approve"});
    let changed = replay(&s, json!({"models": [], "tools": ["erp.*"], "rules": [rule]})).await;
    let expected = json!({"chat": "outcome_changed", "few": "matched", "many": "policy_changed", "wipe": "matched"});
    assert_eq!((verdicts(&changed), &changed["pass_rate"]), (expected, &json!(0.5)));
    assert_eq!(
        changed["newly_passing"],
        json!([{"resource": "erp.wipe", "calls": 1, "runs": ["wipe"]}])
    );
    let printed = cli(&s, &["replay", &s.app.name]).await;
    assert!(
        printed.code == Some(1) && printed.stdout.contains("policy_changed"),
        "{}",
        printed.stdout
    );
    assert_eq!(s.model.count(), chats);
}

#[tokio::test]
async fn a_rule_cannot_be_replayed_on_arguments_that_were_not_kept() {
    let s = Scene::start().await;
    s.agent.call_tool("erp", "read", json!({"rows": 5})).await.ok();
    s.remit.calls(&s.app, 1).await;
    let report = replay(
        &s,
        json!({"rules": [{"tool": "erp.read", "when": "args.rows > 100", "then": "deny"}]}),
    )
    .await;
    assert_eq!(
        (&report["cases"][0]["verdict"], &report["pass_rate"]),
        (&json!("failed"), &json!(null))
    );
}

#[tokio::test]
async fn a_learned_manifest_lets_the_observed_calls_through_and_no_others() {
    let s = Scene::with(json!({"mode": "observe", "models": [], "tools": []})).await;
    assert!(cli(&s, &["learn", &s.app.name]).await.failed().contains("nothing_recorded"));
    s.agent.chat("gpt-4o").await.ok();
    s.agent.call_tool("erp", "read", json!({})).await.ok();
    s.remit.calls(&s.app, 2).await;

    let yaml = cli(&s, &["learn", &s.app.name]).await;
    assert!(
        yaml.stdout.contains("- erp.read") && yaml.stderr.contains("`instructions`"),
        "{}",
        yaml.stdout
    );
    let learned = cli(&s, &["learn", &s.app.name, "--json"]).await.json();
    assert_eq!((&learned["models"], &learned["tools"]), (&json!(["gpt-4o"]), &json!(["erp.read"])));
    assert_eq!(replay(&s, learned).await["status"], "passed");
    s.remit.deploy(&s.app.name, "2").await;
    s.agent.chat("gpt-4o").await.ok();
    s.agent.chat("gpt-4o-mini").await.refused(403, "application_tool_not_granted");
}

#[tokio::test]
async fn explain_names_the_check_that_decides() {
    let rule =
        json!({"name": "bulk", "tool": "erp.read", "when": "args.rows > 100", "then": "approve"});
    let s = Scene::with(json!({"models": ["gpt-*"], "tools": ["erp.read"], "rules": [rule]})).await;
    let explain = async |args: &[&str]| {
        let answer = cli(&s, &[&["explain", &s.app.name, "--json"], args].concat()).await.json();
        format!("{} {}", text(&answer["verdict"]), text(&answer["check"]))
    };
    assert_eq!(explain(&["--model", "gpt-4o"]).await, "allowed grants");
    assert_eq!(explain(&["--tool", "erp.wipe"]).await, "denied grants");
    assert_eq!(explain(&["--tool", "crm.read"]).await, "denied upstream");
    assert_eq!(explain(&["--tool", "erp.read"]).await, "denied rules");
    assert_eq!(
        explain(&["--tool", "erp.read", "--arguments", r#"{"rows":500}"#]).await,
        "needs_approval rules"
    );
    assert!(
        cli(&s, &["explain", &s.app.name, "--tool", "read"])
            .await
            .failed()
            .contains("upstream.tool")
    );
    s.remit
        .developer
        .patch(&s.app.path, json!({"tools": ["erp.*"], "limits": {"usd_per_month": 5}}))
        .await
        .ok();
    assert_eq!(explain(&["--model", "gpt-4o", "--draft"]).await, "denied limits");
    assert_eq!(explain(&["--tool", "erp.wipe", "--draft"]).await, "allowed grants");

    s.agent.chat("gpt-4o").await.ok();
    let id = text(&s.remit.calls(&s.app, 1).await[0]["id"]);
    s.remit.suspend(&s.app).await;
    let printed = cli(&s, &["explain", &id]).await.ok();
    for expected in [
        "Verdict: allowed",
        "in `models` grants gpt-4o",
        "now: denied (check: standing",
        "lift hold",
    ] {
        assert!(printed.contains(expected), "{printed}");
    }
}
