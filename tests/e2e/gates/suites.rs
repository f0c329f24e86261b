//! Saving, importing and loosening suites.

use remit_tests::{run, text};
use serde_json::json;

use super::{APP, Lab, at_least, codes, echoes};

#[tokio::test]
async fn tightening_is_free_and_loosening_is_reviewed() {
    let lab = Lab::start(|_, question| question.into()).await;
    let (remit, path) = (&lab.remit, format!("{APP}/suites/basics"));
    lab.save("basics", echoes(2, at_least(50))).await;
    let mut read_back = lab.read(&path).await;
    read_back["criteria"][0]["min_score"] = json!(60);
    lab.save("basics", read_back).await;

    let looser = echoes(1, at_least(60));
    remit.auditor.put(&path, looser.clone()).await.refused(403, "forbidden");
    remit.auditor.delete(&path).await.refused(403, "forbidden");
    let attempts = lab.read("/v1/audit?actor=auditor&outcome=deny").await;
    assert_eq!(attempts["items"].as_array().unwrap().len(), 2);
    remit.developer.put(&path, looser.clone()).await.refused(403, "governance_role_required");
    remit.developer.delete(&path).await.refused(403, "governance_role_required");
    let proposed = remit.governance.put(&path, looser).await;
    assert_eq!(proposed.status, 202);
    assert!(proposed["diff"].to_string().contains("Cases removed: q1"), "{}", proposed.json);
    assert_eq!(lab.read(&path).await["cases"][1]["id"], "q1");
    lab.approve(&text(&proposed["id"])).await.ok();
    assert!(lab.read(&path).await["cases"][1].is_null());

    // What reviewers saw is no longer the suite.
    let removal = remit.governance.delete(&path).await.ok();
    lab.save("basics", echoes(3, at_least(60))).await;
    let review = lab.read(&format!("/v1/change-requests/{}", text(&removal["id"]))).await;
    assert_eq!(review["stale"], true);
    lab.approve(&text(&removal["id"])).await.refused(409, "change_request_stale");
}

#[tokio::test]
async fn a_new_suite_makes_a_passed_gate_stale() {
    let lab = Lab::start(|_, question| question.into()).await;
    let request = lab.submit().await;
    assert_eq!(lab.settled(&request).await["status"], "not_run");
    lab.save("basics", echoes(1, at_least(100))).await;
    lab.approve(&request).await.refused(409, "change_request_stale");
}

#[tokio::test]
async fn a_suite_past_its_limits_is_refused_by_field() {
    let lab = Lab::start(|_, question| question.into()).await;
    let criteria = |count: usize| {
        (0..count)
            .map(|at| json!({"dimension": at.to_string(), "min_score": 1}))
            .collect::<Vec<_>>()
    };
    let case = json!({"id": "a", "input": "q"});
    let refused = async |suite, field: &str| {
        let reply = lab.remit.developer.put(&format!("{APP}/suites/bad"), suite).await;
        assert!(reply.status == 400 && text(&reply["detail"]).contains(field), "{}", reply.json);
    };
    refused(json!({"criteria": []}), "criteria").await;
    refused(json!({"criteria": criteria(6)}), "criteria").await;
    refused(json!({"criteria": [{"min_score": 101}]}), "criteria[0].min_score").await;
    refused(json!({"criteria": criteria(1), "cases": [case, case]}), "cases[1].id").await;
    refused(json!({"criteria": criteria(1), "regresion": true}), "regresion").await;
    for at in 0..10 {
        lab.save(&format!("s{at}"), at_least(1)).await;
    }
    refused(at_least(1), "at most 10 suites").await;
}

#[tokio::test]
async fn an_imported_file_is_what_the_gate_runs() {
    let lab = Lab::start(|_, question| if question == "hello" { "no" } else { "ok" }.into()).await;
    let _worker = lab.worker(&[]);
    let import = async |contents: &str| {
        std::fs::write(lab.remit.dir.path().join("tests.csv"), contents).unwrap();
        let args = ["suite", "import", "tutor", "sheet", "tests.csv"];
        run(&mut lab.remit.cli(&lab.remit.developer, &args)).await
    };
    let refusal = import("q,__expected\na,contains: ok\nb,python: True\n").await.failed();
    assert!(refusal.contains("line 3: Remit has no `python` assertion"), "{refusal}");
    assert_eq!(lab.read(&format!("{APP}/suites")).await["items"], json!([]));

    let done =
        import("\u{feff}q;__expected\r\nhello;contains: yes\r\na;contains: ok\r\nb;\r\n\r\n;\r\n")
            .await;
    assert!(done.stderr.contains("min_score: 100") && done.stderr.contains("line 4"), "{done:?}");
    done.ok();
    let gate = lab.settled(&lab.submit().await).await;
    assert_eq!(codes(&gate), ["gate_threshold_not_met"]);
    assert_eq!(gate["failures"][0]["cases"], json!(["hello"]));
    assert_eq!(
        (&gate["runs"][0]["scores"]["accuracy"], &gate["runs"][0]["unscored"]),
        (&json!(50.0), &json!(1))
    );
}
