//! Leases and single-call approvals, as sidecars ask for them.

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use remit_policy::{approval::APPROVALS_PATH, limits::LEASES_PATH};
use remit_tests::{Api, App, Remit, eventually, text};
use serde_json::{Value, json};
use uuid::Uuid;

use super::as_sidecar;

async fn ask(sidecar: &Api, app: &App, amount: u32, wait_seconds: u32) -> Value {
    let request = json!({
        "agent": {"application": app.id, "environment": "prod"}, "release": Uuid::nil(),
        "tool": "erp.pay", "arguments": format!(r#"{{"amount":{amount},"note":"a\u0000b"}}"#),
        "rule": "large", "run": null, "wait_seconds": wait_seconds,
    });
    sidecar.post(APPROVALS_PATH, request).await.ok()
}

async fn decide(who: &Api, id: &Value, decision: &str) -> remit_tests::Reply {
    who.post(
        &format!("/v1/approvals/{}/decide", text(id)),
        json!({"decision": decision, "reason": "Because"}),
    )
    .await
}

async fn inbox(remit: &Remit, query: &str) -> Vec<Value> {
    remit.reviewer.get(&format!("/v1/approvals?{query}")).await.ok()["items"]
        .as_array()
        .unwrap()
        .clone()
}

#[tokio::test]
async fn an_approval_passes_one_identical_call_even_when_replicas_race() {
    let remit = Remit::start().await;
    let (app, replica) = (remit.application("clerk", json!({})).await, remit.replica(&[]).await);
    let sidecars = [as_sidecar(&remit), as_sidecar(&remit).at(&replica.url)];
    let race =
        async || join_all(sidecars.iter().cycle().take(8).map(|one| ask(one, &app, 500, 0))).await;
    let first = race().await;
    let id = &first[0]["pending"]["id"];
    assert!(first.iter().all(|answer| *answer == first[0]));
    let waiting = inbox(&remit, "").await;
    assert_eq!((waiting.len(), &waiting[0]["id"], &waiting[0]["kind"]), (1, id, &json!("call")));
    assert_eq!(waiting[0]["arguments"], json!({"amount": 500, "note": "a\0b"}));

    decide(&remit.developer, id, "approve").await.refused(403, "approver_role_required");
    assert_eq!(decide(&remit.reviewer, id, "approve").await.ok()["state"], "approved");
    assert!(ask(&sidecars[0], &app, 501, 0).await["pending"].is_object());
    let granted: Vec<_> =
        race().await.into_iter().filter(|answer| answer["granted"].is_object()).collect();
    assert_eq!(granted, [json!({"granted": {"id": id}})]);
    decide(&remit.reviewer, id, "reject").await.refused(409, "conflict");
    assert_eq!(inbox(&remit, "state=used").await[0]["decided"]["by"], "reviewer");
    let audit = remit.auditor.get("/v1/audit?action=agent.call.approved&outcome=allow").await;
    assert_eq!(audit["items"][0]["subject"], *id);
    assert!(!audit.text().contains("amount"));
}

#[tokio::test]
async fn a_waiting_call_hears_its_rejection_and_approvals_expire() {
    let remit = Remit::start().await;
    let (app, sidecar) = (remit.application("clerk", json!({})).await, as_sidecar(&remit));
    let reject = async {
        let call = eventually("the call waits", async || inbox(&remit, "").await.pop()).await;
        decide(&remit.reviewer, &call["id"], "reject").await.ok();
    };
    let (answer, ()) = tokio::join!(ask(&sidecar, &app, 1, 600), reject);
    assert_eq!(answer["rejected"]["reason"], "Because");
    assert_eq!(ask(&sidecar, &app, 1, 0).await, answer, "asking again opens nothing");

    let (approved, undecided) = (ask(&sidecar, &app, 2, 0).await, ask(&sidecar, &app, 3, 0).await);
    decide(&remit.reviewer, &approved["pending"]["id"], "approve").await.ok();
    remit.advance(SignedDuration::from_mins(61));
    assert_eq!((inbox(&remit, "").await.len(), inbox(&remit, "state=expired").await.len()), (0, 2));
    decide(&remit.reviewer, &undecided["pending"]["id"], "approve").await.refused(409, "conflict");
    let again = ask(&sidecar, &app, 2, 0).await;
    assert!(again["pending"].is_object() && again != approved, "{again}");
}

#[tokio::test]
async fn a_looping_agent_cannot_flood_the_inbox_or_hide_a_change_request() {
    let remit = Remit::start().await;
    let (app, sidecar) =
        (remit.application("clerk", json!({"tier": "medium"})).await, as_sidecar(&remit));
    let change = json!({"version": "2", "environment": "prod", "reason": "More"});
    let change = remit.developer.post(&format!("{}/deployments", app.path), change).await.ok();
    let answers = join_all((0..40).map(|amount| ask(&sidecar, &app, amount, 0))).await;
    assert_eq!(answers.iter().filter(|answer| **answer == "too_many").count(), 20);

    let first = remit.reviewer.get("/v1/approvals?limit=20").await.ok();
    let rest = inbox(&remit, &format!("after={}", text(&first["next"]))).await;
    assert_eq!((rest.len(), &rest[0]["id"]), (1, &change["approval_id"]));
    assert_eq!(inbox(&remit, "kind=call&application=clerk").await.len(), 20);
    assert_eq!(inbox(&remit, "kind=application_deployment").await.len(), 1);
    remit.reviewer.get("/v1/approvals?state=lost").await.refused(400, "invalid_request");
}

#[tokio::test]
async fn leases_never_add_up_to_more_than_the_limit() {
    let remit = Remit::start().await;
    let (application, window, sidecar) = (Uuid::new_v4(), Timestamp::now(), as_sidecar(&remit));
    let request = |holder: u128, serial: u32, need: u32| {
        json!({
            "holder": Uuid::from_u128(holder), "agent": {"application": application, "environment": "prod"},
            "budget": "tokens_per_day", "window": window, "serial": serial, "limit": 1000,
            "committed": 0, "need": need, "spare": 0,
        })
    };
    let share = async |holder, serial, need| {
        sidecar.post(LEASES_PATH, request(holder, serial, need)).await.ok()["share"]
            .as_u64()
            .unwrap()
    };
    let shares = join_all((0..12).map(|holder| share(holder, 1, 300))).await;
    assert_eq!(shares.iter().sum::<u64>(), 900);

    let winner = shares.iter().position(|&share| share > 0).unwrap() as u128;
    assert_eq!(share(winner, 1, 300).await, 300, "a repeat changes nothing");
    assert_eq!(share(winner, 3, 0).await, 0);
    assert_eq!(share(winner, 2, 300).await, 0, "a late request changes nothing");
    assert_eq!((share(99, 1, 401).await, share(99, 2, 400).await), (0, 400));

    let narrow = remit
        .admin
        .post("/v1/sidecar-tokens", json!({"name": "dev", "environments": ["dev"]}))
        .await;
    let narrow = Api::new(&remit.url, &text(&narrow["token"]));
    narrow.post(LEASES_PATH, request(98, 1, 1)).await.refused(403, "forbidden");
}
