use remit_control::Role;

use super::*;

const PATH: &str = "/v1/tier-policy";

#[tokio::test]
async fn settings_have_defaults_floors_and_ranges() {
    let remit = Remit::start().await;
    let defaults = remit.auditor.get(PATH).await.ok();
    let of = |field: &str| {
        json!(
            ["low", "medium", "high", "critical"].map(|tier| &defaults[format!("{tier}_{field}")])
        )
    };
    assert_eq!(of("approvals"), json!([0, 1, 1, 2]));
    assert_eq!(of("governance_approvals"), json!([0, 0, 1, 1]));
    assert_eq!(of("recertify_days"), json!([0, 365, 180, 90]));
    assert_eq!(of("attestations"), json!([[], [], [], ["model_risk", "legal"]]));
    assert_eq!(of("lapse_action"), json!(["warn", "warn", "suspend", "suspend"]));
    assert_eq!(of("stale_after_seconds"), json!([14400, 14400, 3600, 3600]));
    assert_eq!(remit.admin.put(PATH, defaults.clone()).await.ok(), defaults);

    let saved = json!({"critical_approvals": 0, "high_governance_approvals": 0, "medium_governance_approvals": 4});
    let expected = merged(defaults, json!({"medium_governance_approvals": 1}));
    assert_eq!(remit.admin.put(PATH, saved).await.ok(), expected);
    let warning = remit.admin.put(PATH, json!({"lapse_action": "warn"})).await.ok();
    let edited =
        remit.admin.put(PATH, merged(warning, json!({"high_lapse_action": "suspend"}))).await;
    assert_eq!(
        (&edited["high_lapse_action"], &edited["critical_lapse_action"]),
        (&json!("suspend"), &json!("warn"))
    );
    for bad in [
        json!({"low_approvals": 6}),
        json!({"high_recertify_days": 1096}),
        json!({"high_attestations": ["custom"]}),
        json!({"lapse_action": "ignore"}),
        json!({"high_aprovals": 2}),
    ] {
        remit.admin.put(PATH, bad).await.refused(400, "invalid_request");
    }
}

#[tokio::test]
async fn a_project_tightens_at_once_and_loosens_again_only_by_review() {
    let remit = Remit::start().await;
    let created = remit.admin.post("/v1/projects", json!({"name": "other"})).await.ok();
    let other = Api::new(&remit.url, &text(&created["token"]));
    remit.governance.put(PATH, json!({"low_approvals": 1, "high_recertify_days": 60})).await.ok();
    assert_eq!(other.get(PATH).await["low_approvals"], 0);
    remit.admin.put(PATH, json!({"medium_approvals": 2})).await.ok();
    assert_eq!(other.get(PATH).await["medium_approvals"], 2);
    for looser in [
        json!({"medium_approvals": 1}),
        json!({"environment_caps": {"prod": "low"}}),
        json!({"high_recertify_days": 0}),
    ] {
        other.put(PATH, looser).await.refused(403, "forbidden");
    }
    other.put(&format!("{PATH}?scope=platform"), json!({})).await.refused(403, "forbidden");

    let app = Subject::new(&remit, "notes", json!({"tier": "low"})).await;
    assert_eq!(app.submit("1").await["status"], "pending");
    let undo = json!({"high_recertify_days": 180});
    remit
        .admin
        .put(&format!("{PATH}?scope=project"), undo.clone())
        .await
        .refused(403, "governance_role_required");
    let held = remit.governance.put(PATH, undo).await;
    assert_eq!((held.status, &held["high_recertify_days"]), (202, &json!(60)));
    approve(&remit.reviewer, &held.json).await.refused(403, "approver_role_required");
    approve(&remit.person("second", &[Role::Governance]).await, &held.json).await.ok();
    let policy = remit.auditor.get(PATH).await;
    assert_eq!(
        (&policy["high_recertify_days"], &policy["low_approvals"]),
        (&json!(180), &json!(1))
    );
}

#[tokio::test]
async fn a_tier_keeps_the_lapse_action_that_is_given_for_it() {
    let remit = Remit::start().await;
    let actions = |policy: &Value| {
        ["low", "medium", "high", "critical"]
            .map(|tier| text(&policy[format!("{tier}_lapse_action")]))
    };
    let but_one = json!({"lapse_action": "warn", "critical_lapse_action": "suspend"});
    let saved = remit.admin.put(PATH, but_one).await.ok();
    assert_eq!(actions(&saved), ["warn", "warn", "warn", "suspend"]);

    let sent_back = merged(saved, json!({"lapse_action": "suspend"}));
    assert_eq!(actions(&remit.governance.put(PATH, sent_back).await.ok()), ["suspend"; 4]);
}
