use jiff::SignedDuration;
use remit_policy::{call::Resource, refusal::Code};
use remit_tests::{Remit, scripted::Chain};
use serde_json::{Value, json};

use super::as_sidecar;

#[tokio::test]
async fn the_report_shows_who_approved_what_ran_and_what_is_not_covered() {
    let remit = Remit::start().await;
    let markup = "<script>alert(1)</script>";
    let fields = json!({"tier": "medium", "models": ["m*"], "out_of_scope_use": markup});
    let app = remit.application("clerk", fields).await;
    let mut chain = Chain::new(app.id.parse().unwrap());
    chain.call("llm", Resource::Model("m1".into()), |_| {});
    chain.decide("llm", Resource::Model(markup.into()), |call| {
        call.refused = Some(Code::ApplicationToolNotGranted)
    });
    chain.ship(&as_sidecar(&remit)).await;
    let attest = async |kind: &str, independent: bool, valid_until: Value| {
        let body = json!({"kind": kind, "subject_id": "clerk", "independent": independent, "valid_until": valid_until});
        remit.attester.post("/v1/attestations", body).await.ok();
    };
    let path = format!("{}/assurance", app.path);
    let has_gap = async |code: &str| {
        remit.auditor.get(&path).await.ok()["gaps"]
            .as_array()
            .unwrap()
            .iter()
            .any(|gap| gap["code"] == code)
    };

    let report = remit.auditor.get(&path).await.ok();
    assert_eq!(report["deployments"][0]["approvals"][0]["approver"], "governance");
    assert_eq!(
        (&report["traffic"]["allowed"], &report["traffic"]["denied"]),
        (&json!(1), &json!(1))
    );
    assert_eq!(report["resources"].as_array().unwrap().len(), 2);
    for code in
        ["no_external_evidence", "gate_not_run", "wildcard_grants", "instructions_not_pinned"]
    {
        assert!(has_gap(code).await, "{code}");
    }
    assert!(!has_gap("self_approved").await && !has_gap("no_traffic").await);

    attest("architecture", false, Value::Null).await;
    assert!(has_gap("evidence_self_produced").await);
    attest("red_team_report", true, json!(jiff::Timestamp::now() + SignedDuration::from_hours(1)))
        .await;
    assert!(!has_gap("evidence_self_produced").await);
    remit.advance(SignedDuration::from_hours(2));
    assert!(has_gap("evidence_self_produced").await && has_gap("evidence_expired").await);

    let page = remit.auditor.get(&format!("{path}?format=html")).await.text();
    assert!(
        page.contains("self-produced") && page.contains("alert(1)") && !page.contains("<script"),
        "{page}"
    );
}
