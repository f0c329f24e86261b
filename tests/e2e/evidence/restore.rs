//! Restoring an older database, under real sidecars.

use std::{fs, path::Path};

use remit_policy::{
    call::Resource,
    restore::{Revocation, Revoked},
    snapshot::{Delta, Entry, Hold, HoldTarget, Version},
};
use remit_tests::{
    Api, App, ENVIRONMENT, Remit, Scene, Sidecar, Signal, command, run,
    scripted::{Chain, Peer},
    text, until,
};
use serde_json::{Value, json};

use super::as_sidecar;

fn any_model() -> Value {
    json!({"models": ["*"]})
}

async fn scene() -> Scene {
    Scene::on(Remit::start_process().await, any_model()).await
}

#[derive(Clone, Copy)]
enum Backup {
    Dump,
    Files,
}

impl Backup {
    async fn take(self, remit: &mut Remit) {
        let backup = remit.dir.path().join("backup");
        let url = remit.database.superuser_url().to_owned();
        match self {
            Self::Dump => {
                run(command("pg_dump").args(["--format=custom", &url, "--file"]).arg(backup))
                    .await
                    .ok();
            }
            Self::Files => {
                remit.database.stop();
                copy(&remit.database.files(), &backup).await;
                restart_database(remit).await;
            }
        }
    }

    /// With admin still running, and no further step.
    async fn restore(self, remit: &mut Remit) {
        let backup = remit.dir.path().join("backup");
        match self {
            Self::Dump => {
                empty_database(remit).await;
                pg_restore(remit, &["--single-transaction"]).await;
                answering(remit).await;
            }
            Self::Files => {
                remit.database.stop();
                fs::remove_dir_all(remit.database.files()).unwrap();
                copy(&backup, &remit.database.files()).await;
                restart_database(remit).await;
            }
        }
    }
}

async fn empty_database(remit: &Remit) {
    let server = remit.database.superuser_url().strip_suffix("remit").unwrap();
    let name = ["--maintenance-db", &format!("{server}postgres"), "remit"];
    run(command("dropdb").arg("--force").args(name)).await.ok();
    run(command("createdb").arg("--owner=remit").args(name)).await.ok();
}

async fn pg_restore(remit: &Remit, options: &[&str]) {
    let (url, backup) = (remit.database.superuser_url(), remit.dir.path().join("backup"));
    run(command("pg_restore").args(options).args(["--dbname", url]).arg(backup)).await.ok();
}

async fn copy(from: &Path, to: &Path) {
    run(command("cp").arg("-a").args([from, to])).await.ok();
}

async fn restart_database(remit: &mut Remit) {
    remit.database.restart();
    answering(remit).await;
}

async fn answering(remit: &Remit) {
    until("admin answers", async || remit.auditor.get("/v1/holds").await.status == 200).await;
}

async fn items(remit: &Remit, path: &str) -> Vec<Value> {
    remit.auditor.get(path).await.ok()["items"].as_array().unwrap().clone()
}

async fn converged(remit: &Remit, sidecars: usize) {
    until("the sidecars are current in a new epoch", async || {
        let new = |one: &&Value| one["status"] == "current" && one["version"]["epoch"] != 1;
        items(remit, "/v1/sidecars").await.iter().filter(new).count() == sidecars
    })
    .await;
}

async fn revoke_key(remit: &Remit, app: &App) {
    remit.developer.delete(&format!("{}/keys/{}", app.path, app.key_id)).await.ok();
}

async fn no_later_stop_is_undone(backup: Backup) {
    let mut scene = scene().await;
    let remit = &mut scene.remit;
    let mut apps = Vec::new();
    for name in ["held", "revoked", "narrowed", "withdrawn"] {
        apps.push(remit.application(name, any_model()).await);
    }
    let [held, revoked, narrowed, withdrawn] = &apps[..] else { unreachable!() };
    let leaked = remit.admin.post("/v1/sidecar-tokens", json!({"name": "leaked"})).await.ok();
    let claim = json!({"kind": "legal", "subject_id": "billing"});
    let attestation = remit.attester.post("/v1/attestations", claim).await.ok();
    let attestation = format!("/v1/attestations/{}", text(&attestation["id"]));
    scene.agent.chat("before").await.ok();
    remit.calls(&scene.app, 1).await;
    backup.take(remit).await;

    let hold = remit.suspend(held).await;
    revoke_key(remit, revoked).await;
    remit.developer.patch(&narrowed.path, json!({"models": ["small"]})).await.ok();
    remit.deploy("narrowed", "2").await;
    remit.developer.post(&format!("{}/releases/1/withdraw", withdrawn.path), json!({})).await.ok();
    remit.attester.post(&format!("{attestation}/revoke"), json!({})).await.ok();
    let moved = json!({"protocol": "mcp", "url": "http://127.0.0.1:9/mcp", "min_tier": "low"});
    remit.admin.put("/v1/upstreams/erp", moved).await.ok();
    remit.admin.delete(&format!("/v1/sidecar-tokens/{}", text(&leaked["id"]))).await.ok();
    remit.admin.patch("/v1/principals/reviewer", json!({"disabled": true})).await.ok();
    remit.admin.patch("/v1/principals/operator", json!({"roles": []})).await.ok();
    let token = text(&items(remit, "/v1/principals/attester/tokens").await[0]["id"]);
    remit.admin.delete(&format!("/v1/principals/attester/tokens/{token}")).await.ok();
    let later = remit.application("later", any_model()).await;
    scene.agent.chat("after").await.ok();
    remit.calls(&scene.app, 2).await;
    let export = run(&mut remit.cli(&remit.auditor, &["audit", "export"])).await.ok();
    fs::write(remit.dir.path().join("later.jsonl"), export).unwrap();
    let last = remit.auditor.get("/v1/audit/checkpoint").await.ok();

    let stopped = async |sidecar: &Sidecar| {
        for app in [held, narrowed, withdrawn] {
            assert_eq!(sidecar.agent(&app.key).chat("m").await.status, 403, "{}", app.name);
        }
        sidecar.agent(&revoked.key).chat("m").await.refused(401, "invalid_key");
    };
    let throughout = async {
        loop {
            stopped(&scene.sidecar).await;
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        () = throughout => {}
        () = async { backup.restore(remit).await; converged(remit, 1).await } => {}
    }

    // The database has them too, so a sidecar that knew nothing enforces them.
    for sidecar in [&scene.sidecar, &remit.sidecar().await] {
        stopped(sidecar).await;
        sidecar.agent(&later.key).chat("m").await.refused(401, "invalid_key");
    }
    let holds = items(remit, "/v1/holds?active=true").await;
    let mut targets: Vec<_> = holds.iter().map(|hold| hold["target"].to_string()).collect();
    let mut expected = [
        json!({"application": held.id}),
        json!({"application": narrowed.id}),
        json!({"upstream": "erp"}),
    ]
    .map(|target| target.to_string());
    targets.sort();
    expected.sort();
    assert_eq!(targets, expected);
    for caller in [&remit.reviewer, &remit.attester] {
        caller.get("/v1/holds").await.refused(401, "unauthenticated");
    }
    remit.operator.post("/v1/holds", json!({"reason": "No"})).await.refused(403, "forbidden");
    let leaked = Api::new(&remit.url, &text(&leaked["token"]));
    Chain::new(held.id.parse().unwrap())
        .post(&leaked, Vec::new())
        .await
        .refused(401, "unauthenticated");
    assert_eq!(remit.auditor.get(&attestation).await["revoked"]["by"], "system");
    assert_eq!(items(remit, "/v1/audit?action=revocation.restored").await.len(), 7);

    let noticed = items(remit, "/v1/audit?action=database.restored").await;
    let lost = noticed[0]["detail"]["lost_checkpoint"]["sequence"].as_u64().unwrap();
    assert!(
        noticed[0]["sequence"].as_u64().unwrap() < lost
            && lost <= last["sequence"].as_u64().unwrap()
    );
    let gap = run(&mut remit.cli(&remit.auditor, &["audit", "verify", "later.jsonl"])).await;
    assert!(gap.failed().contains("restored"));

    // The call since the backup was still on the sidecar's disk.
    scene.agent.chat("restored").await.ok();
    let calls = remit.calls(&scene.app, 3).await;
    let models: Vec<_> = calls.iter().map(|call| text(&call["resource"])).collect();
    assert_eq!(models, ["restored", "after", "before"]);
    run(&mut remit.cli(&remit.auditor, &["ledger", "verify"])).await.ok();

    let lift = format!("/v1/holds/{}/lift", text(&hold["hold_id"]));
    remit.governance.post(&lift, json!({"reason": "Reviewed"})).await.ok();
    scene.sidecar.agent(&held.key).chat("m").await.ok();
}

#[tokio::test]
async fn no_later_stop_is_undone_by_pg_restore() {
    no_later_stop_is_undone(Backup::Dump).await;
}

#[tokio::test]
async fn no_later_stop_is_undone_by_copying_the_files_back() {
    no_later_stop_is_undone(Backup::Files).await;
}

#[tokio::test]
async fn a_dump_by_remits_own_role_fails_and_is_not_quietly_empty() {
    let remit = Remit::start().await;
    let error = run(command("pg_dump").arg(&remit.database.url)).await.failed();
    assert!(error.contains("row-level security"), "{error}");
}

#[tokio::test]
async fn a_sidecar_that_was_away_is_heard_though_the_database_has_overtaken_it() {
    let mut scene = scene().await;
    let remit = &mut scene.remit;
    let mut late = remit.sidecar().await;
    let (revoked, other) = (
        remit.application("revoked", any_model()).await,
        remit.application("other", any_model()).await,
    );
    // No worker runs, so nothing is sent.
    let hook =
        json!({"name": "pager", "url": "http://127.0.0.1:9", "events": ["database.restored"]});
    remit.admin.post("/v1/webhooks", hook).await.ok();
    Backup::Dump.take(remit).await;
    let hold = remit.suspend(&scene.app).await;
    late.kill();
    revoke_key(remit, &revoked).await;
    scene.sidecar.kill();
    Backup::Dump.restore(remit).await;
    let long_ago = "UPDATE sidecars SET stale_at = now(), seen_at = now() - interval '1 day'";
    remit.database.superuser().await.batch_execute(long_ago).await.unwrap();
    let mut keys = Vec::new();
    for _ in 0..5 {
        let key = json!({"name": "new", "environment": ENVIRONMENT});
        keys.push(remit.developer.post(&format!("{}/keys", other.path), key).await.ok());
    }
    remit.deploy("other", "2").await;

    scene.sidecar.restart().await;
    converged(remit, 1).await;
    scene.agent.chat("m").await.refused(403, "application_suspended");
    scene.sidecar.agent(&revoked.key).chat("m").await.refused(401, "invalid_key");
    let away = remit.suspend(&revoked).await;
    assert_eq!(away["sidecars"]["pending"], 1, "the other may still be deciding");
    for key in keys {
        scene.sidecar.agent(&text(&key["api_key"])).chat("m").await.ok();
    }

    // One that knew less gives nothing back, and does not undo what a person has since decided.
    let lift = format!("/v1/holds/{}/lift", text(&hold["hold_id"]));
    remit.governance.post(&lift, json!({"reason": "Reviewed"})).await.ok();
    late.restart().await;
    converged(remit, 2).await;
    late.agent(&scene.app.key).chat("m").await.ok();
    late.agent(&revoked.key).chat("m").await.refused(401, "invalid_key");

    let [announced] = &items(remit, "/v1/webhooks/pager/deliveries").await[..] else {
        panic!("two witnesses of one restore make one event")
    };
    assert_eq!(
        announced["data"]["epoch"],
        items(remit, "/v1/sidecars").await[0]["version"]["epoch"]
    );
}

#[tokio::test]
async fn with_the_audit_key_lost_a_sidecar_keeps_its_stops_until_a_person_confirms_the_restore() {
    let mut scene = scene().await;
    let remit = &mut scene.remit;
    Backup::Dump.take(remit).await;
    remit.suspend(&scene.app).await;
    scene.sidecar.signal(Signal::SIGSTOP);
    remit.server.as_mut().unwrap().kill();
    fs::remove_file(remit.dir.path().join("audit.key")).unwrap();
    remit.server.as_mut().unwrap().restart().await;
    Backup::Dump.restore(remit).await;
    scene.sidecar.signal(Signal::SIGCONT);

    let doubted = "/v1/audit?action=database.restored&outcome=deny";
    until("it is noted", async || items(remit, doubted).await.len() == 1).await;
    assert_eq!(items(remit, "/v1/sidecars").await[0]["status"], "pending");
    scene.agent.chat("m").await.refused(403, "application_suspended");

    remit.admin.post("/v1/epochs", json!({})).await.ok();
    converged(remit, 1).await;
    scene.agent.chat("m").await.refused(403, "application_suspended");
}

#[tokio::test]
async fn a_sidecar_cannot_make_up_a_restore() {
    let remit = Remit::start().await;
    let mut peer = Peer::current("liar", &as_sidecar(&remit)).await;
    std::sync::Arc::make_mut(peer.snapshot.checkpoint.as_mut().unwrap()).sequence += 100;
    peer.snapshot.version = Version { epoch: 0, sequence: 1 };
    peer.connect(&as_sidecar(&remit)).await;
    assert!(peer.hear().await.is_none(), "it is not asked what it remembers");
    let noted = items(&remit, "/v1/audit?action=database.restored").await;
    assert_eq!((noted.len(), &noted[0]["reason"]), (1, &json!("checkpoint_untrusted")));
}

#[tokio::test]
async fn a_restore_locks_no_project_out_and_shows_the_batches_that_it_lost() {
    let mut scene = scene().await;
    let remit = &mut scene.remit;
    let mut chain = Chain::new(scene.app.id.parse().unwrap());
    let mut ship = async |remit: &Remit| {
        chain.call("openai", Resource::Model("m".into()), |_| {});
        chain.ship(&as_sidecar(remit)).await;
    };
    ship(remit).await;
    Backup::Dump.take(remit).await;
    ship(remit).await;
    let first = text(&items(remit, "/v1/principals/admin/tokens").await[0]["id"]);
    remit.admin.post("/v1/principals/admin/tokens", json!({})).await.ok();
    remit.admin.delete(&format!("/v1/principals/admin/tokens/{first}")).await.ok();
    Backup::Dump.restore(remit).await;
    converged(remit, 1).await;

    let kept = remit.admin.get("/v1/audit?action=revocation.restored").await.ok();
    assert_eq!(kept["items"][0]["reason"], "last_administrator");
    ship(remit).await;
    let faults = &remit.auditor.get("/v1/ledger/verification").await.ok()["faults"];
    assert_eq!((&faults[0]["batch"], &faults[0]["fault"]), (&json!(2), &json!("missing")));
}

#[tokio::test]
async fn nothing_is_served_until_a_restore_has_brought_row_security_back() {
    let mut remit = Remit::start_process().await;
    Backup::Dump.take(&mut remit).await;
    empty_database(&remit).await;
    pg_restore(&remit, &["--section=pre-data", "--section=data"]).await;
    for _ in 0..20 {
        assert_eq!(remit.auditor.get("/v1/principals").await.status, 503);
    }
    pg_restore(&remit, &["--section=post-data"]).await;
    answering(&remit).await;
    let last = "SELECT max(relname)::text FROM pg_class WHERE relrowsecurity";
    let last = remit.database.superuser().await.query_one(last, &[]).await.unwrap();
    assert_eq!(last.get::<_, &str>(0), "webhooks", "`require_isolation` must name the last table");
}

#[tokio::test]
async fn a_narrow_sidecar_brings_back_real_stops_but_cannot_invent_or_hide_any() {
    let mut scene = scene().await;
    let remit = &mut scene.remit;
    let own = remit.application("own", any_model()).await;
    let narrow = json!({"name": "narrow", "applications": ["own"]});
    let narrow = remit.admin.post("/v1/sidecar-tokens", narrow).await.ok();
    let narrow = Api::new(&remit.url, &text(&narrow["token"]));
    Backup::Dump.take(remit).await;
    remit.admin.patch("/v1/principals/reviewer", json!({"disabled": true})).await.ok();
    let real = json!({"upstream": "erp", "reason": "Leak"});
    let real = text(&remit.operator.post("/v1/holds", real).await.ok()["hold_id"]);
    scene.sidecar.kill();
    let (mut liar, mut honest) =
        (Peer::current("liar", &narrow).await, Peer::current("honest", &narrow).await);
    liar.hang_up();
    honest.hang_up();
    Backup::Dump.restore(remit).await;

    let hold = |id: &str, target| {
        Entry::Hold(
            Hold { id: id.parse().unwrap(), target, environment: None, reason: "Lie".into() }
                .into(),
        )
    };
    let key = Revoked::Key(scene.app.key_id.parse().unwrap());
    let put = vec![
        hold(&real, HoldTarget::Application(own.id.parse().unwrap())),
        hold(&own.id, HoldTarget::Project),
        Entry::Revocation(Revocation { id: uuid::Uuid::now_v7(), of: key }),
    ];
    let (checkpoint, to) =
        (liar.snapshot.checkpoint.clone(), Version { epoch: i64::MAX, sequence: 1 });
    liar.snapshot.apply(Delta { to, put, checkpoint, ..Delta::default() }).unwrap();
    liar.connect(&narrow).await;
    liar.hear().await;
    let doubted = "/v1/audit?action=database.restored&outcome=deny";
    until("the lies are noted", async || items(remit, doubted).await.len() == 1).await;
    honest.connect(&narrow).await;
    honest.heartbeat().await.unwrap();

    let holds = items(remit, "/v1/holds?active=true").await;
    let mut targets: Vec<_> = holds.iter().map(|hold| hold["target"].clone()).collect();
    targets.sort_by_key(Value::to_string);
    assert_eq!(targets, [json!({"application": own.id}), json!({"upstream": "erp"})]);
    remit.reviewer.get("/v1/holds").await.refused(401, "unauthenticated");
    remit.sidecar().await.agent(&scene.app.key).chat("m").await.ok();
    remit.admin.post("/v1/epochs", json!({})).await.ok();
}
