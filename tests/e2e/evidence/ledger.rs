use jiff::{SignedDuration, Timestamp};
use remit_control::ledger;
use remit_policy::{call::Resource, ids::ApplicationId, ledger::End, refusal::Code};
use remit_tests::{Api, Remit, run, scripted::Chain, text};
use serde_json::{Value, json};
use uuid::Uuid;

use super::as_sidecar;

const SECOND: i64 = 1_000_000;
const DAY: SignedDuration = SignedDuration::from_hours(24);

fn chain() -> Chain {
    Chain::new(ApplicationId(Uuid::new_v4()))
}

fn model() -> Resource<'static> {
    Resource::Model("m1".into())
}

/// One field of each item of a list.
async fn column(remit: &Remit, path: &str, field: &str) -> Value {
    let page = remit.auditor.get(path).await.ok();
    page["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// Each fault's batch and kind, by `remit ledger verify`, whose exit status must agree.
async fn faults(remit: &Remit) -> Vec<(u64, String)> {
    let verified = run(&mut remit.cli(&remit.auditor, &["ledger", "verify", "--json"])).await;
    let found: Value = serde_json::from_str(&verified.stdout).unwrap();
    let faults = found["faults"].as_array().unwrap();
    assert_eq!(verified.code == Some(0), faults.is_empty());
    faults.iter().map(|one| (one["batch"].as_u64().unwrap(), text(&one["fault"]))).collect()
}

#[tokio::test]
async fn each_call_is_stored_once_however_often_it_is_shipped() {
    let remit = Remit::start().await;
    let (sidecar, mut chain) = (as_sidecar(&remit), chain());
    let slow = chain.decide("llm", model(), |call| call.prompt = Some("hello".into()));
    chain.decide("llm", model(), |_| {});
    chain.decide("erp", Resource::Tool("wi\0pe".into()), |call| {
        (call.refused, call.repeats) = (Some(Code::ApplicationToolNotGranted), Some(4));
        call.detail = Some("no\0".into());
    });
    let first = chain.seal(false);
    chain.post(&sidecar, first.clone()).await.ok();
    assert_eq!(column(&remit, "/v1/calls", "resource").await, json!(["erp.wi\0pe"]));

    chain.finish(slow, End::Completed);
    let both = [first, chain.seal(true)].concat();
    let deliveries = (0..4).map(|_| chain.post(&sidecar, both.clone()));
    futures_util::future::join_all(deliveries).await.into_iter().for_each(|reply| drop(reply.ok()));

    assert_eq!(column(&remit, "/v1/calls", "end").await, json!([null, "unknown", "completed"]));
    assert_eq!(column(&remit, "/v1/calls?verdict=denied", "count").await, json!([5]));
    let summary = remit.auditor.get("/v1/calls/summary").await.ok();
    let sums = ["allowed", "denied", "input_tokens", "output_tokens"].map(|field| &summary[field]);
    assert_eq!(json!(sums), json!([2, 5, 11, 7]));
    assert_eq!(summary["refusals"], json!({"application_tool_not_granted": 5}));
    let ids = column(&remit, "/v1/calls", "id").await;
    assert_eq!(
        remit.auditor.get(&format!("/v1/calls/{}", text(&ids[2]))).await.ok()["prompt"],
        "hello"
    );
    assert_eq!(faults(&remit).await, []);

    let other = remit.admin.post("/v1/projects", json!({"name": "other"})).await.ok();
    let other = Api::new(&remit.url, &text(&other["token"]));
    assert_eq!(other.get("/v1/calls").await.ok()["items"], json!([]));
    chain.post(&remit.admin, both).await.refused(401, "unauthenticated");
    chain.post(&sidecar, b"{}\n".into()).await.refused(400, "invalid_request");
    let partition = format!("SELECT FROM calls_{}", Timestamp::now().strftime("%Y%m%d"));
    assert!(remit.database.connect().await.query(&partition, &[]).await.unwrap().is_empty());
}

#[tokio::test]
async fn faulty_batches_are_kept_and_shown_and_block_nothing() {
    let remit = Remit::start().await;
    let scope = json!({"name": "prod", "environments": ["prod"]});
    let token = remit.admin.post("/v1/sidecar-tokens", scope).await.ok();
    let (sidecar, mut chain) = (Api::new(&remit.url, &text(&token["token"])), chain());
    chain.write(b"not json\n");
    chain.call("first", model(), |_| {});
    chain.ship(&sidecar).await;
    chain.call("true", model(), |_| {});
    let edited = String::from_utf8(chain.seal(false)).unwrap().replacen("true", "edited", 1);
    chain.post(&sidecar, edited.into()).await.ok();
    chain.call("late", model(), |_| {});
    let late = chain.seal(false);
    chain.decide("foreign", model(), |call| call.environment = Some("dev".into()));
    chain.call("last", model(), |call| call.at = i64::MAX);
    chain.ship(&sidecar).await;

    assert_eq!(column(&remit, "/v1/calls", "upstream").await, json!(["last", "edited", "first"]));
    assert_eq!(column(&remit, "/v1/calls", "suspect").await, json!([false, true, false]));
    let mut expected = [
        (1, "unreadable_record"),
        (2, "damaged"),
        (3, "missing"),
        (4, "out_of_scope"),
        (4, "impossible_time"),
    ]
    .map(|(batch, fault)| (batch, fault.to_owned()))
    .to_vec();
    assert_eq!(faults(&remit).await, expected);

    chain.post(&sidecar, late).await.ok();
    expected.remove(2);
    assert_eq!(faults(&remit).await, expected);
    assert_eq!(remit.auditor.get("/v1/calls/summary").await.ok()["allowed"], 4);
}

#[tokio::test]
async fn refusals_reach_the_audit_log_many_to_an_entry() {
    let remit = Remit::start().await;
    let mut chain = chain();
    let mut refuse = async |calls| {
        for _ in 0..calls {
            chain.decide("llm", model(), |call| {
                call.refused = Some(Code::ApplicationToolNotGranted)
            });
        }
        chain.ship(&as_sidecar(&remit)).await;
    };
    let audited = async || {
        let details =
            column(&remit, "/v1/audit?action=application.call&outcome=deny", "detail").await;
        Vec::from_iter(details.as_array().unwrap().iter().map(|detail| detail["calls"].clone()))
    };
    refuse(2).await;
    remit_tests::until("the first are audited", async || audited().await == [2]).await;
    refuse(30).await;
    refuse(40).await;
    remit.advance(SignedDuration::from_mins(1));
    ledger::maintain(&remit.control, 5).await.unwrap();
    assert_eq!(audited().await, [2, 70]);
}

#[tokio::test]
async fn a_call_that_is_still_open_shows_that_its_application_ran() {
    let remit = Remit::start().await;
    let mut chain = chain();
    chain.decide("llm", model(), |_| {});
    chain.ship(&as_sidecar(&remit)).await;
    let tx = remit.control.read(remit.project).await.unwrap();
    assert!(ledger::last_call(&tx, chain.application).await.unwrap().is_some());
}

#[tokio::test]
async fn tampering_in_the_database_shows() {
    let remit = Remit::start().await;
    let mut chain = chain();
    for _ in 0..6 {
        chain.call("llm", model(), |_| {});
        chain.ship(&as_sidecar(&remit)).await;
    }
    let edit =
        "UPDATE ledger_batches SET bytes = overlay(bytes PLACING '9' FROM 18) WHERE number = 2";
    assert!(remit.database.connect().await.batch_execute(edit).await.is_err());
    let tamper = format!(
        "SET session_replication_role = replica; {edit}; DELETE FROM ledger_batches WHERE number IN (4, 6)"
    );
    remit.database.superuser().await.batch_execute(&tamper).await.unwrap();
    assert_eq!(
        faults(&remit).await,
        [(2, "damaged".into()), (4, "missing".into()), (6, "missing".into())]
    );
}

#[tokio::test]
async fn a_chain_that_is_deleted_or_rewritten_whole_shows_against_the_audit_log() {
    let remit = Remit::start().await;
    let (sidecar, mut chain) = (as_sidecar(&remit), chain());
    let mut forged = chain.clone();
    chain.call("true", model(), |_| {});
    chain.ship(&sidecar).await;
    for _ in 0..2 {
        ledger::maintain(&remit.control, 5).await.unwrap();
    }
    assert_eq!(faults(&remit).await, []);
    assert_eq!(
        column(&remit, "/v1/audit?action=ledger.anchored", "actor").await,
        json!(["system"])
    );

    let delete = "DELETE FROM ledger_batches; DELETE FROM ledger_chains";
    remit.database.superuser().await.batch_execute(delete).await.unwrap();
    assert_eq!(faults(&remit).await, [(1, "erased".into())]);
    forged.call("false", model(), |_| {});
    forged.ship(&sidecar).await;
    ledger::maintain(&remit.control, 5).await.unwrap();
    assert_eq!(faults(&remit).await, [(1, "erased".into())]);
}

#[tokio::test]
async fn each_filter_finds_its_rare_calls_across_many_days() {
    let remit = Remit::start().await;
    let mut chain = chain();
    for day in 0..60 {
        chain.call("llm", model(), |_| {});
        if day % 18 == 0 {
            chain.call("rare", model(), |call| call.environment = Some("dev".into()));
            chain.decide("typo", model(), |call| call.refused = Some(Code::UpstreamNotFound));
        }
        chain.at -= 86_400 * SECOND;
    }
    chain.ship(&as_sidecar(&remit)).await;
    for (filter, upstream, count) in [
        ("upstream=rare", "rare", 4),
        ("environment=dev&verdict=allowed", "rare", 4),
        ("upstream=typo", "typo", 4),
        ("verdict=denied", "typo", 4),
        ("code=upstream_not_found&limit=3", "typo", 3),
        ("environment=prod&verdict=allowed", "llm", 60),
        ("environment=dev&upstream=llm", "", 0),
    ] {
        let found = column(&remit, &format!("/v1/calls?{filter}"), "upstream").await;
        assert_eq!(found, json!(vec![upstream; count]), "{filter}");
    }
}

#[tokio::test]
async fn pages_and_summaries_agree_with_the_calls_for_any_period() {
    let remit = Remit::start().await;
    let mut chain = chain();
    let times: Vec<_> = (0..40).map(|step| chain.at - (step / 2) * 24_321 * SECOND).collect();
    for &at in &times {
        chain.call("llm", model(), |call| call.at = at);
    }
    chain.ship(&as_sidecar(&remit)).await;

    let (mut ids, mut path) =
        (std::collections::BTreeSet::new(), Some("/v1/calls?limit=7".to_owned()));
    while let Some(next) = path {
        let page = remit.auditor.get(&next).await.ok();
        assert!(page["items"].as_array().unwrap().iter().all(|call| ids.insert(text(&call["id"]))));
        path = page["next"].as_str().map(|after| format!("/v1/calls?limit=7&after={after}"));
    }
    assert_eq!(ids.len(), 40);
    for (since, until) in [
        (times[30], times[2]),
        (times[6], times[6] + 1),
        (times[9] + 1, times[7]),
        (times[2], times[30]),
        (times[38] - 70 * SECOND, times[0] + 70 * SECOND),
        (times[4] - 4000 * SECOND, times[4] + 4000 * SECOND),
    ] {
        let [from, to] = [since, until].map(|at| Timestamp::from_microsecond(at).unwrap());
        let expected = times.iter().filter(|at| (since..until).contains(at)).count();
        let summary =
            remit.auditor.get(&format!("/v1/calls/summary?since={from}&until={to}")).await;
        assert_eq!(summary.ok()["allowed"], expected, "{from} to {to}");
    }
    remit.auditor.get("/v1/calls?application=nobody").await.refused(404, "application_not_found");
    for list in ["calls", "calls/summary", "runs", "audit"] {
        remit
            .auditor
            .get(&format!("/v1/{list}?since=-009999-01-03T00:00:00Z&until=9999-12-30T00:00:00Z"))
            .await
            .ok();
    }
    remit.auditor.get("/v1/calls?after=x").await.refused(400, "invalid_request");
}

#[tokio::test]
async fn calls_group_into_runs_across_sidecars() {
    let remit = Remit::start().await;
    let (sidecar, mut one) = (as_sidecar(&remit), chain());
    let mut two = Chain::new(one.application);
    one.at -= 1000 * SECOND;
    (two.key, two.at) = (one.key, one.at + 60 * SECOND);
    one.call("llm", model(), |call| call.run = Some("task".into()));
    one.call("llm", model(), |_| {});
    two.decide("llm", model(), |call| {
        (call.run, call.refused) = (Some("task".into()), Some(Code::LimitExceeded))
    });
    two.call("erp", Resource::Discovery, |call| call.run = Some("task".into()));
    let failing = two.decide("erp", Resource::Tool("read".into()), |_| {});
    two.finish(failing, End::Errored);
    two.at += 900 * SECOND;
    two.call("llm", model(), |_| {});
    two.ship(&sidecar).await;
    one.ship(&sidecar).await;

    let runs = async |field| column(&remit, "/v1/runs", field).await;
    assert_eq!(runs("calls").await, json!([1, 2, 2]));
    assert_eq!(runs("end_state").await, json!(["completed", "errored", "exhausted"]));
    assert_eq!(runs("open").await, json!([true, false, false]));
    let names = runs("run").await;
    assert_eq!(names[2], "task");
    let spell = format!("/v1/calls?run={}", text(&names[1]));
    assert_eq!(column(&remit, &spell, "resource").await, json!(["erp.read", "m1"]));
}

#[tokio::test]
async fn retention_leaves_the_rest_verifiable_and_dead_chains_are_closed() {
    let remit = Remit::start().await;
    let (sidecar, mut chain) = (as_sidecar(&remit), chain());
    chain.call("old", model(), |_| {});
    let old = chain.seal(false);
    chain.post(&sidecar, old.clone()).await.ok();
    remit.advance(DAY * 10);
    chain.at += 10 * 86_400 * SECOND;
    let stuck = chain.decide("stuck", model(), |_| {});
    chain.ship(&sidecar).await;
    remit.advance(DAY * 2);
    for _ in 0..2 {
        ledger::maintain(&remit.control, 5).await.unwrap();
    }
    chain.post(&sidecar, old).await.ok();
    chain.finish(stuck, End::Completed);
    chain.ship(&sidecar).await;

    assert_eq!(column(&remit, "/v1/calls", "upstream").await, json!(["stuck"]));
    assert_eq!(column(&remit, "/v1/runs", "end_state").await, json!(["unknown"]));
    assert_eq!(remit.auditor.get("/v1/calls/summary").await.ok()["allowed"], 1);
    let verified = remit.auditor.get("/v1/ledger/verification").await.ok();
    assert_eq!((&verified["batches"], &verified["faults"]), (&json!(2), &json!([])));

    remit.advance(DAY * 30);
    ledger::maintain(&remit.control, 5).await.unwrap();
    assert_eq!(faults(&remit).await, []);
    let tx = remit.control.read(remit.project).await.unwrap();
    assert!(ledger::last_call(&tx, chain.application).await.unwrap().is_some(), "it did run once");
}
