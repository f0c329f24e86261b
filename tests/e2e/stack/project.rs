//! `remit init`, `diff`, `deploy`, `run` and `doctor`.

use std::fs;

use remit_tests::{
    Api, Finished, Process, Remit, Scene, free_address, mock::Mock, python, remit, run, tests_dir,
    text, until,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::dev::Dev;

fn write(remit: &Remit, file: &str) {
    fs::write(remit.dir.path().join("remit.yaml"), file).unwrap();
}

async fn developer(remit: &Remit, args: &[&str]) -> Finished {
    run(&mut remit.cli(&remit.developer, args)).await
}

#[tokio::test]
async fn one_person_governs_an_unmodified_agent_in_four_commands() {
    let (home, model) = (TempDir::new().unwrap(), Mock::model().await);
    let folder = home.path().join("My Agent");
    fs::create_dir(&folder).unwrap();
    let say = async |args: &[&str]| {
        let mut command = remit(args);
        command.env("XDG_DATA_HOME", home.path()).env("REMIT_SECRET_OPENAI", "sk-dev");
        run(command.current_dir(&folder)).await
    };
    let python = python(&[]).get_program().to_str().unwrap().to_owned();
    let agent = tests_dir().join("e2e/stack/agent.py");

    let dev = Dev::start(&home.path().join("remit/dev")).await;
    let advice = say(&["init", "--upstream-url", &model.url]).await.ok();
    assert!(say(&["deploy", "--wait"]).await.ok().contains("It is the active release"));
    let seen = say(&["run", "--", &python, agent.to_str().unwrap()]).await.json();

    assert_eq!(seen["answer"], "echo: hello");
    assert_eq!(model.last().uri, "/v1/chat/completions");
    assert_eq!(model.last().header("authorization"), Some("Bearer sk-dev"));
    assert!(!seen.to_string().contains("sk-dev"));
    assert!(
        advice.contains(&format!(
            "OPENAI_BASE_URL={}",
            text(&seen["environment"]["OPENAI_BASE_URL"])
        ))
    );
    let afterwards =
        Api::new(&text(&dev.session["proxy_url"]), &text(&seen["environment"]["OPENAI_API_KEY"]));
    afterwards.chat("gpt-4o").await.refused(401, "invalid_key");

    assert!(say(&["diff", "--exit-code"]).await.ok().contains("no changes"));
    assert_eq!(say(&["run", "sh", "-c", "exit 7"]).await.code, Some(7));
    assert!(say(&["init"]).await.failed().contains("exists"));

    let schema: Value =
        serde_json::from_slice(&fs::read(folder.join("remit.schema.json")).unwrap()).unwrap();
    let schema = jsonschema::validator_for(&schema).unwrap();
    let file: Value =
        serde_saphyr::from_slice(&fs::read(folder.join("remit.yaml")).unwrap()).unwrap();
    assert_eq!(file["name"], "my-agent");
    schema.validate(&file).unwrap();
    assert!(
        schema.is_valid(&json!({"name": "a", "instructions": "Be brief", "upstreams": ["erp"]}))
    );
    assert!(!schema.is_valid(&json!({"name": "a", "tier": "huge"})));
    assert!(!schema.is_valid(&json!({"name": "a", "modles": []})));
}

#[tokio::test]
async fn deploy_follows_a_review_and_can_be_run_again() {
    let remit = Remit::start().await;
    remit.upstream("openai", "openai", "http://127.0.0.1:1").await;
    developer(&remit, &["init", "helper"]).await.ok();
    let file = fs::read_to_string(remit.dir.path().join("remit.yaml")).unwrap();
    write(&remit, &file.replace("# intended_use", "intended_use"));
    let deploy = async || developer(&remit, &["deploy", "--wait", "--json"]).await;
    let decide = async |waiting: Finished, decision| {
        assert_eq!(waiting.code, Some(4), "{waiting:?}");
        let request: Value = waiting.stdout.parse().unwrap();
        run(&mut remit.cli(&remit.reviewer, &[decision, &text(&request["id"]), "--reason", "Seen"])).await.ok();
    };

    let first = deploy().await;
    assert_eq!(deploy().await.stdout, first.stdout);
    decide(first, "approve").await;
    let live = deploy().await.json();
    assert_eq!(live["state"], "published");

    write(&remit, "name: helper\nmodels: [gpt-*, o1]\nupstreams: [openai]");
    let before = remit.auditor.get("/v1/applications/helper").await.ok();
    let diff = developer(&remit, &["diff", "--exit-code"]).await;
    assert!(diff.code == Some(3) && diff.stdout.contains("widens + models: o1"), "{diff:?}");
    assert_eq!(remit.auditor.get("/v1/applications/helper").await.ok(), before);

    let reused =
        developer(&remit, &["deploy", "--version", &text(&live["version"])]).await.failed();
    assert!(reused.contains("another manifest"), "{reused}");
    developer(&remit, &["deploy"]).await.ok();
    write(&remit, "name: helper\nmodels: [gpt-*, o3]");
    assert!(deploy().await.failed().contains("--replace"));
    decide(developer(&remit, &["deploy", "--wait", "--json", "--replace"]).await, "reject").await;
}

#[tokio::test]
async fn only_an_administrator_deploys_a_changed_upstream() {
    let remit = Remit::start().await;
    let file = |port| {
        format!(
            "name: helper\ntier: low\nmodels: ['*']\nupstreams:\n  llm: {{protocol: openai, min_tier: low, \
             url: 'http://127.0.0.1:1', environments: {{dev: {{url: 'http://127.0.0.1:{port}'}}}}}}"
        )
    };
    let as_admin = async |args| run(&mut remit.cli(&remit.admin, args)).await;
    write(&remit, &file(2));
    assert!(developer(&remit, &["deploy"]).await.failed().contains("cannot set the upstream llm"));
    as_admin(&["deploy", "--wait"]).await.ok();
    developer(&remit, &["deploy", "--wait"]).await.ok();

    write(&remit, &file(3));
    assert!(as_admin(&["deploy", "--wait"]).await.failed().contains("upstream_pinned"));
    as_admin(&["deploy", "--wait", "--accept-drift"]).await.ok();
}

#[tokio::test]
async fn run_passes_a_signal_on_and_still_revokes_its_key() {
    let Scene { remit, sidecar, .. } = &Scene::start().await;
    let script = "echo $ANTHROPIC_BASE_URL $REMIT_URL_ERP token=$REMIT_TOKEN.; exec sleep 600";
    let args = ["run", "--app", "billing", "--proxy-url", &sidecar.url, "--", "sh", "-c", script];
    let mut agent = Process::spawn(remit.cli(&remit.developer, &args));
    until("the agent starts", async || agent.log().contains("token=")).await;

    assert_eq!(agent.terminate().await.code(), Some(143));

    assert_eq!(agent.log(), format!("{0}/anthropic {0}/erp token=.\n", sidecar.url));
    let keys = remit.auditor.get("/v1/applications/billing/keys").await.ok();
    let key =
        keys["items"].as_array().unwrap().iter().find(|key| key["name"] == "remit run").unwrap();
    assert!(key["expires_at"].is_string() && key["revoked_at"].is_string(), "{key}");
}

#[tokio::test]
async fn doctor_finds_each_fault_and_none_in_a_healthy_project() {
    let Scene { remit, sidecar, agent, app, model, .. } =
        &Scene::with(json!({"tools": ["erp.read"]})).await;
    let doctor = async |flags: &[&str]| {
        let done = developer(remit, &[&["doctor", "--json"], flags].concat()).await;
        let report: Value = done.stdout.parse().unwrap_or_else(|_| panic!("{done:?}"));
        let findings = report["items"].as_array().unwrap().iter();
        (
            done.code,
            findings
                .map(|one| format!("{} {}", text(&one["code"]), text(&one["subject"])))
                .collect::<Vec<_>>(),
        )
    };
    let probing = ["--proxy-url", &sidecar.url];
    assert_eq!(doctor(&probing).await, (Some(0), vec!["upstream_unused billing in prod".into()]));
    agent.call_tool("erp", "read", json!({})).await.ok();
    remit.calls(app, 2).await;
    assert_eq!(doctor(&probing).await, (Some(0), vec![]));

    let keyless = json!({"protocol": "openai", "url": model.url, "credential": {"secret": "ABSENT"}, "min_tier": "low"});
    remit.admin.put("/v1/upstreams/keyless", keyless).await.ok();
    remit.upstream("gone", "anthropic", &format!("http://{}", free_address())).await;
    remit.sidecar_with(&["--name", "lost"], &[]).await.kill();
    let writer = remit
        .application("writer", json!({"models": ["*"], "upstreams": ["keyless", "gone"]}))
        .await;
    let faults = [
        "secret_missing upstream keyless in prod",
        "upstream_failed upstream gone in prod",
        "sidecar_stale sidecar lost",
    ];
    let finds_all = |(code, found): (_, Vec<String>)| {
        assert!(
            code == Some(1) && faults.iter().all(|fault| found.contains(&fault.to_string())),
            "{found:?}"
        );
    };
    finds_all(doctor(&probing).await);

    // With no sidecar to ask, the ledger tells the same.
    remit.calls(&writer, 2).await;
    finds_all(doctor(&[]).await);

    for draft in 0..100 {
        remit
            .developer
            .post("/v1/applications", json!({"name": format!("draft-{draft}")}))
            .await
            .ok();
    }
    assert!(doctor(&[]).await.1.contains(&"not_examined applications".into()));
}

#[tokio::test]
async fn deploy_waits_for_the_gate_that_dev_runs_and_reports_its_failure() {
    let (home, model) = (TempDir::new().unwrap(), Mock::model().await);
    let dev = Dev::start(&home.path().join("dev")).await;
    let deploy = async |instructions: &str| {
        let file = json!({
            "name": "tutor", "tier": "medium", "intended_use": "Teaches", "liveness": "on_demand",
            "models": ["gpt-*"], "model": {"upstream": "openai", "name": "gpt-4o"},
            "instructions": instructions, "upstreams": {"openai": {"protocol": "openai", "url": model.url}},
        });
        fs::write(home.path().join("remit.yaml"), file.to_string()).unwrap();
        let mut deploy = remit(&["deploy", "--wait", "--replace", "--junit", "gate.xml"]);
        run(deploy.env("REMIT_DIR", &dev.dir).current_dir(&home)).await
    };
    assert_eq!(deploy("Be kind.").await.code, Some(4));
    let case = json!({"id": "sum", "input": "1 + 1", "assert": [{"type": "equals", "value": "2"}], "must_pass": true});
    dev.caller("developer")
        .put(
            "/v1/applications/tutor/suites/sums",
            json!({"cases": [case], "criteria": [{"dimension": "accuracy", "min_score": 50}]}),
        )
        .await
        .ok();

    let failed = deploy("Be brief.").await;

    assert!(failed.code == Some(3) && failed.stdout.contains("Its gate failed"), "{failed:?}");
    let report = fs::read_to_string(home.path().join("gate.xml")).unwrap();
    assert!(report.contains("sum") && report.contains("<failure"), "{report}");
    let advice: Vec<_> =
        failed.stdout.rsplit("See: remit ").next().unwrap().split_whitespace().collect();
    assert!(run(remit(&advice).env("REMIT_DIR", &dev.dir)).await.ok().contains("sum"));
}
