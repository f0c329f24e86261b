//! What the worker does as time passes. It runs in this process, on admin's clock.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use clap::Parser;
use jiff::SignedDuration;
use remit_tests::{ENVIRONMENT, eventually, text, until};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{APP, Lab, codes, echoes};

impl Lab {
    fn worker_on_admins_clock(&self) -> AbortOnDropHandle<anyhow::Result<()>> {
        let flags = [
            "worker",
            "--database-url",
            "unused",
            "--proxy-url",
            &self.sidecar.url,
            "--pass-interval",
            "0.1",
        ];
        let (control, args) = (self.remit.control.clone(), remit_worker::Args::parse_from(flags));
        AbortOnDropHandle::new(tokio::spawn(remit_worker::serve(control, args, Default::default())))
    }

    fn advance(&self, days: i64) {
        self.remit.advance(SignedDuration::from_hours(24 * days));
    }

    /// The nth gate that a schedule started, once it has settled.
    async fn scheduled(&self, nth: usize) -> Value {
        eventually("a scheduled gate settles", async || {
            let page = self.read(&format!("{APP}/gates")).await;
            let mut gates =
                page["items"].as_array()?.iter().rev().filter(|gate| gate["schedule"].is_string());
            gates.nth(nth).filter(|gate| gate["status"] != "pending").cloned()
        })
        .await
    }

    async fn audited(&self, action: &str) -> Value {
        eventually(action, async || {
            let page = self.read(&format!("/v1/audit?action={action}")).await;
            page["items"].as_array()?.first().cloned()
        })
        .await
    }

    async fn warnings(&self) -> Vec<String> {
        let record = self.read(APP).await;
        record["warnings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|warning| text(&warning["code"]))
            .collect()
    }
}

#[tokio::test]
async fn a_scheduled_run_that_fails_makes_the_agent_due() {
    let decayed = Arc::new(AtomicBool::new(false));
    let flag = decayed.clone();
    let lab =
        Lab::start(move |_, question| if flag.load(SeqCst) { "wrong" } else { question }.into())
            .await;
    lab.save("weekly", echoes(2, json!({"every_days": 7, "criteria": [{"min_score": 100}]}))).await;
    let _workers = [lab.worker_on_admins_clock(), lab.worker_on_admins_clock()];
    lab.advance(7);
    assert_eq!(lab.scheduled(0).await["status"], "passed");
    assert_eq!(lab.read(APP).await["certification"], "certified");

    decayed.store(true, SeqCst);
    lab.advance(7);
    assert_eq!(codes(&lab.scheduled(1).await), ["gate_threshold_not_met"]);
    assert_eq!(lab.read(APP).await["due_reasons"], json!(["evaluation_regressed"]));
    assert_eq!(lab.model.count(), 4);

    decayed.store(false, SeqCst);
    let body = json!({"environment": ENVIRONMENT, "reason": "The provider fixed it"});
    let request =
        text(&lab.remit.developer.post(&format!("{APP}/recertifications"), body).await.ok()["id"]);
    assert_eq!(lab.settled(&request).await["status"], "passed");
    lab.approve(&request).await.ok();
    assert_eq!(lab.read(APP).await["certification"], "certified");
}

#[tokio::test]
async fn a_schedule_runs_nothing_for_someone_who_lost_the_right() {
    let lab = Lab::start(|_, _| "wrong".into()).await;
    lab.save("weekly", echoes(1, json!({"every_days": 7, "criteria": [{"min_score": 100}]}))).await;
    lab.remit.admin.patch("/v1/principals/developer", json!({"roles": ["auditor"]})).await.ok();
    let _worker = lab.worker_on_admins_clock();
    lab.advance(7);
    assert_eq!(codes(&lab.scheduled(0).await), ["gate_schedule_actor_refused"]);
    assert_eq!(
        (lab.model.count(), &lab.read(APP).await["certification"]),
        (0, &json!("certified"))
    );
}

#[tokio::test]
async fn a_pass_records_each_step_to_a_lapse_and_resumes_when_the_policy_relents() {
    let lab = Lab::start(|_, question| question.into()).await;
    let _worker = lab.worker_on_admins_clock();
    lab.advance(340);
    assert_eq!(lab.audited("agent.certification.due").await["reason"], "recertify_window");
    lab.advance(30);
    lab.audited("agent.certification.lapsed").await;
    assert_eq!(lab.read(APP).await["certification"], "lapsed");

    let stops = async || {
        let entries = "SELECT count(*) FROM snapshot_entries WHERE entry LIKE '%\"stops_at\":\"%'";
        lab.remit.database.superuser().await.query_one(entries, &[]).await.unwrap().get::<_, i64>(0)
    };
    lab.remit.admin.put("/v1/tier-policy", json!({"lapse_action": "suspend"})).await.ok();
    lab.audited("agent.certification.suspended").await;
    assert_eq!(stops().await, 1);
    lab.remit.admin.put("/v1/tier-policy", json!({"lapse_action": "warn"})).await.ok();
    until("it resumes", async || lab.read(APP).await["certification"] == "lapsed").await;
    assert_eq!(stops().await, 0);
}

#[tokio::test]
async fn expiry_and_silence_show_on_the_record() {
    let lab = Lab::start(|_, question| question.into()).await;
    let attest = async |days: i64| {
        let end = lab.remit.control.now() + SignedDuration::from_hours(24 * days);
        let body = json!({"kind": "legal", "subject_type": "agent", "subject_id": "tutor", "attester": "Legal", "valid_until": end});
        lab.remit.attester.post("/v1/attestations", body).await.ok();
    };
    attest(40).await;
    assert!(lab.warnings().await.is_empty());
    lab.advance(20);
    assert_eq!(lab.warnings().await, ["attestation_expiring"]);
    lab.edit(json!({"liveness": "scheduled"})).await;
    assert_eq!(lab.warnings().await, ["attestation_expiring"]);
    lab.advance(21);
    assert_eq!(lab.warnings().await, ["attestation_expired", "agent_silent"]);
    attest(90).await;
    assert_eq!(lab.warnings().await, ["agent_silent"]);
}

#[tokio::test]
async fn the_worker_drops_calls_past_their_retention() {
    let lab = Lab::start(|_, question| question.into()).await;
    lab.sidecar.agent(&lab.key).chat("old").await.ok();
    let kept = async || {
        lab.remit.database.superuser().await.query("SELECT FROM calls", &[]).await.unwrap().len()
    };
    until("the call is recorded", async || kept().await == 1).await;
    lab.advance(190);
    let _worker = lab.worker_on_admins_clock();
    until("it is dropped", async || kept().await == 0).await;
}
