use std::{fs, os::unix::fs::PermissionsExt};

use remit_tests::{Finished, Remit, run, text};
use serde_json::json;

async fn audit(remit: &Remit, args: &[&str]) -> Finished {
    run(&mut remit.cli(&remit.auditor, &[&["audit"], args].concat())).await
}

async fn verify(remit: &Remit, export: &str, flags: &[&str]) -> Finished {
    fs::write(remit.dir.path().join("export.jsonl"), export).unwrap();
    audit(remit, &[&["verify", "export.jsonl"], flags].concat()).await
}

#[tokio::test]
async fn an_export_verifies_with_no_server_and_tampering_does_not() {
    let mut remit = Remit::start_process().await;
    let export = audit(&remit, &["export"]).await.ok();
    let key = audit(&remit, &["public-key"]).await.ok();
    assert!(verify(&remit, &export, &[]).await.ok().contains("intact"));

    remit.server.take();
    fs::write(remit.dir.path().join("key.txt"), &key).unwrap();
    verify(&remit, &export, &["--public-key", "key.txt"]).await.ok();
    let offline = async |export: &str| verify(&remit, export, &["--public-key", key.trim()]).await;
    offline(&format!("\u{feff}{}\r\n", export.replace('\n', "\r\n"))).await.ok();
    let lines: Vec<_> = export.split_inclusive('\n').collect();
    for (tampered, expected) in [
        (export.replacen("reviewer", "reviewed", 1), "edited"),
        ([&lines[..2], &lines[3..]].concat().concat(), "line 3: entry 3 should come next"),
        (lines[..lines.len() - 1].concat(), "cut short"),
        (String::new(), "cut short"),
    ] {
        let error = offline(&tampered).await.failed();
        assert!(error.contains(expected), "{error}");
    }
    let stranger = "11".repeat(32);
    assert!(
        verify(&remit, &export, &["--public-key", &stranger])
            .await
            .failed()
            .contains("not a trusted key")
    );
}

#[tokio::test]
async fn the_key_rotates_without_a_restart_and_an_old_export_shows_a_rewritten_log() {
    let remit = Remit::start().await;
    let before = audit(&remit, &["export"]).await.ok();
    let path = remit.dir.path().join("audit.key");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let (old_secret, old) =
        (fs::read_to_string(&path).unwrap(), audit(&remit, &["public-key"]).await.ok());
    fs::write(&path, format!("{}\n{old_secret}", "22".repeat(32))).unwrap();
    let after = audit(&remit, &["export"]).await.ok();
    verify(&remit, &before, &[]).await.ok();
    verify(&remit, &after, &[]).await.ok();
    verify(&remit, &after, &["--public-key", old.trim()]).await.failed();

    let forget = "SET session_replication_role = replica; DELETE FROM audit_entries WHERE sequence > 5;
                  UPDATE heads SET audit_sequence = 5, audit_hash = (SELECT hash FROM audit_entries WHERE sequence = 5)";
    remit.database.superuser().await.batch_execute(forget).await.unwrap();
    assert!(verify(&remit, &after, &[]).await.failed().contains("rewritten"));
}

#[tokio::test]
async fn a_poller_gets_every_entry_once_while_others_write() {
    let remit = Remit::start().await;
    let start = remit.auditor.get("/v1/audit").await.ok();
    assert_eq!(start["next"], json!(null));
    let first = start["items"].as_array().unwrap().len() + 1;
    let issue = |_| remit.admin.post("/v1/sidecar-tokens", json!({"name": "more"}));
    let poll = async {
        let (mut cursor, mut seen) = (text(&start["cursor"]), Vec::new());
        while seen.len() < 30 {
            let page = remit.auditor.get(&format!("/v1/audit?limit=4&after={cursor}")).await.ok();
            seen.extend(
                page["items"].as_array().unwrap().iter().map(|entry| entry["sequence"].clone()),
            );
            cursor = text(&page["cursor"]);
        }
        seen
    };
    let (seen, _) = tokio::join!(
        remit_tests::within("30 entries", poll),
        futures_util::future::join_all((0..30).map(issue))
    );
    assert_eq!(json!(seen), json!((first..first + 30).collect::<Vec<_>>()));

    remit
        .auditor
        .post("/v1/sidecar-tokens", json!({"name": "mine"}))
        .await
        .refused(403, "forbidden");
    let denied = remit.auditor.get("/v1/audit?outcome=deny&order=desc").await.ok();
    assert_eq!(denied["items"][0]["actor"], "auditor");
}
