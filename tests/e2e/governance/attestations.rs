use super::*;

const FINGERPRINT: &str = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";

#[tokio::test]
async fn an_attestation_is_recorded_listed_and_revoked_but_never_deleted() {
    let remit = Remit::start().await;
    let app = Subject::new(&remit, "billing", json!({})).await;
    let fields = json!({
        "attester": "Model Risk Committee", "valid_until": "2099-10-29T00:00:00Z", "note": "Internal use",
        "evidence_url": "https://grc.example.com/reviews/1", "uri": "s3://reviews/1", "sha256": FINGERPRINT, "independent": true,
    });
    let recorded = app.attest("model_risk", fields.clone()).await.ok();
    assert_eq!(merged(recorded.clone(), fields), recorded);
    assert_eq!(
        app.attest("legal", json!({"valid_until": "2099-01-31"})).await["valid_until"],
        "2099-02-01T00:00:00Z"
    );
    for never in ["9999-12-30T22:00:00.9999999Z", "9999-12-31T00:00:00Z"] {
        let fields = json!({"subject_type": "toolkit", "subject_id": "erp", "valid_until": never});
        assert_eq!(app.attest("legal", fields).await["valid_until"], "9999-01-01T00:00:00Z");
    }
    app.attest("data_owner", json!({"subject_type": "index", "subject_id": "not-checked"}))
        .await
        .ok();
    for bad in [
        json!({"kind": "vibes"}),
        json!({"evidence_url": "ftp://example.com/1"}),
        json!({"uri": "javascript:alert(1)"}),
        json!({"sha256": "abc"}),
        json!({"valid_until": "next year"}),
        json!({"attester": "developer", "independent": true}),
    ] {
        app.attest("legal", bad).await.refused(400, "invalid_request");
    }
    app.attest("legal", json!({"subject_id": "nobody"}))
        .await
        .refused(404, "application_not_found");

    let revoke = format!("/v1/attestations/{}/revoke", text(&recorded["id"]));
    assert_eq!(
        remit.attester.post(&revoke, json!({"reason": "Superseded"})).await.ok()["revoked"]["by"],
        "attester"
    );
    remit.attester.post(&revoke, json!({})).await.refused(409, "conflict");
    let listed =
        remit.auditor.get("/v1/attestations?subject_type=agent&subject_id=billing").await.ok();
    assert_eq!(each(&listed["items"], "kind"), ["legal", "model_risk"]);
    assert_eq!(
        each(&json!(audited(&remit, "agent.attestation.revoked").await), "outcome"),
        ["allow", "deny"]
    );
}

#[tokio::test]
async fn a_mandatory_attestation_counts_on_the_application_the_candidate_or_the_active_release() {
    let remit = Remit::start().await;
    let app = Subject::new(&remit, "billing", json!({})).await;
    app.deploy("0").await;
    app.deploy("1").await;
    remit.admin.put("/v1/tier-policy", json!({"medium_attestations": ["architecture"]})).await.ok();
    let on = |version: &str| json!({"subject_type": "release", "subject_id": format!("billing@{version}")});
    let deployment = app.submit("2").await.ok();
    app.attest("architecture", on("0")).await.ok();
    approve(&remit.reviewer, &deployment).await.refused(409, "attestation_missing");
    app.attest(
        "architecture",
        merged(
            on("2"),
            json!({"valid_until": remit.control.now() + days(1), "title": "Review 12"}),
        ),
    )
    .await
    .ok();
    approve(&remit.reviewer, &deployment).await.ok();
    app.activate(&deployment).await.ok();

    let deployment = app.submit("3").await.ok();
    approve(&remit.reviewer, &deployment).await.ok();
    remit.advance(days(2));
    let refusal = app.activate(&deployment).await.refused(409, "attestation_missing");
    assert!(text(&refusal["detail"]).contains("Review 12"), "{refusal}");
}

#[tokio::test]
async fn supplier_information_is_counted_on_its_dependency_and_outlives_it() {
    let remit = Remit::start().await;
    let dependencies =
        json!([{"name": "ocr", "supplier_legal_entity": "Acme GmbH"}, {"id": "crm"}]);
    let app = Subject::new(&remit, "billing", json!({"dependencies": dependencies})).await;
    let on_file = async || each(&app.read().await["dependencies"], "supplier_information_on_file");
    for (kind, bad) in [
        ("supplier_information", json!({"sha256": FINGERPRINT})),
        ("supplier_information", json!({"dependency_id": "ocr"})),
        ("supplier_information", json!({"dependency_id": "other", "sha256": FINGERPRINT})),
        ("legal", json!({"dependency_id": "ocr"})),
    ] {
        app.attest(kind, bad).await.refused(400, "invalid_request");
    }
    let recorded = app
        .attest("supplier_information", json!({"dependency_id": "ocr", "sha256": FINGERPRINT}))
        .await
        .ok();
    assert_eq!(on_file().await, [true, false]);

    app.edit(json!({"dependencies": []})).await.ok();
    app.edit(json!({"dependencies": [{"id": "ocr", "supplier_information_on_file": true}]}))
        .await
        .ok();
    assert_eq!(on_file().await, [false]);
    let kept = remit.auditor.get(&format!("/v1/attestations/{}", text(&recorded["id"]))).await.ok();
    assert_eq!((&kept["dependency_id"], &kept["sha256"]), (&Value::Null, &json!(FINGERPRINT)));
}
