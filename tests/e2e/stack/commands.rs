//! The commands that stand for admin's operations.

use std::fs;

use remit_tests::{Remit, Scene, remit, run, text};
use serde_json::json;

#[tokio::test]
async fn an_application_goes_from_registration_to_suspension_by_commands() {
    let remit = Remit::start().await;
    let say = async |caller, words: &str| {
        run(&mut remit.cli(caller, &words.split(' ').collect::<Vec<_>>())).await
    };
    let (admin, developer) = (&remit.admin, &remit.developer);
    say(admin, r#"upstreams set llm --protocol openai --url http://127.0.0.1:1 --credential {"secret":"LLM"}"#).await.ok();
    fs::write(
        remit.dir.path().join("app.yaml"),
        "name: helper\nmodels: [old]\nliveness: on_demand",
    )
    .unwrap();

    let created =
        say(developer, "app create -f app.yaml --models a,b --models c --intended-use 42 --json");
    let created = created.await.json();
    assert_eq!(
        (&created["models"], &created["intended_use"]),
        (&json!(["a", "b", "c"]), &json!("42"))
    );

    let edited =
        say(developer, "applications update helper --tools erp.read --field tools").await.ok();
    assert_eq!(edited, "[\"erp.read\"]\n");

    let deployment =
        say(developer, "deployments create helper --version 1.10 --reason First --json")
            .await
            .json();
    assert_eq!(deployment["version"], "1.10");
    let activate = format!("deployments activate helper {}", text(&deployment["id"]));
    let early = say(developer, &activate).await.failed();
    assert!(early.contains("(approval_required)"), "{early}");

    let approve = format!("approve {}", text(&deployment["approval_id"]));
    assert_eq!(say(&remit.reviewer, &approve).await.ok(), "It is approved.\n");
    say(developer, &activate).await.ok();
    let key = say(developer, "keys create helper --name agent --field api_key").await.ok();
    assert!(key.starts_with("remit_key_") && key.lines().count() == 1, "{key}");
    assert!(say(developer, "me get --field nmae").await.failed().contains("no `nmae`"));
    let lowered = say(&remit.governance, "applications update helper --tier low").await;
    say(&remit.reviewer, lowered.stderr.rsplit(": remit ").next().unwrap().trim()).await.ok();
    assert_eq!(say(developer, "applications get helper --field tier").await.ok(), "low\n");
    let blocked =
        say(&remit.governance, "applications set-lifecycle helper --to deprecated").await.failed();
    assert!(blocked.contains("\n  - "), "{blocked}");
    let stopped = say(&remit.operator, "suspend helper --reason Briefly").await.ok();
    assert!(stopped.contains("0 confirmed, 0 pending"), "{stopped}");
    say(&remit.operator, stopped.rsplit(": remit ").next().unwrap().trim()).await.ok();
    say(&remit.operator, "suspend helper --reason Enough").await.ok();
    let holds = say(&remit.auditor, "holds list").await.ok();
    let lifted: Vec<_> = holds.lines().map(|row| row.split_whitespace().nth(5).unwrap()).collect();
    assert!(lifted[..2] == ["LIFTED.AT", "-"] && lifted[2].ends_with('Z'), "{holds}");

    admin.post("/v1/projects", json!({"name": "other"})).await.ok();
    assert_eq!(say(admin, "applications list --in-project other").await.ok(), "none\n");
    let table = say(&remit.auditor, "applications list").await.ok();
    let rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().collect()).collect();
    let status = rows[0].iter().position(|column| *column == "STATUS").unwrap();
    assert_eq!((rows[1][0], rows[1][status]), ("helper", "suspended"));
    assert!(say(&remit.auditor, "registry list --format csv").await.ok().contains(r#""helper","#));
}

#[tokio::test]
async fn a_name_stays_one_segment_of_the_path() {
    let Scene { remit, .. } = &Scene::start().await;
    for name in ["billing/keys", "billing?x=1", "billing#"] {
        let error =
            run(&mut remit.cli(&remit.auditor, &["applications", "get", name])).await.failed();
        assert!(error.contains("`remit applications list`. (application_not_found)"), "{error}");
    }
    run(&mut remit.cli(&remit.auditor, &["applications", "get", ".."])).await.failed();
}

#[tokio::test]
async fn a_command_with_nowhere_to_go_names_the_next_step() {
    let list = || remit(&["applications", "list"]);
    assert!(run(&mut list()).await.failed().contains("remit dev"));
    let nobody = "http://127.0.0.1:1";
    assert!(run(list().env("REMIT_URL", nobody)).await.failed().contains("REMIT_TOKEN"));
    let error = run(list().env("REMIT_URL", nobody).env("REMIT_TOKEN", "hush")).await.failed();
    assert!(error.contains("cannot reach admin") && !error.contains("hush"), "{error}");
}

#[tokio::test]
async fn completions_know_the_operations() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&mut remit(&["completions", shell])).await.ok().contains("gate-override"));
    }
}
