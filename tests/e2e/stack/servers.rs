use std::net::TcpListener;

use remit_tests::{Database, Remit, remit, run};
use serde_json::Value;

#[tokio::test]
async fn a_port_in_use_is_one_clear_line() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let admin = ["admin", "--listen", &address, "--database-url", "postgres://127.0.0.1:1"];

    let error = run(&mut remit(&admin)).await.failed();

    assert!(error.contains(&address) && error.contains("in use"), "{error}");
    assert_eq!(error.lines().count(), 1, "{error}");
}

#[tokio::test]
async fn migrate_makes_the_schema_and_may_be_repeated() {
    let database = Database::start();
    for _ in 0..2 {
        run(remit(&["migrate"]).env("REMIT_DATABASE_URL", &database.url)).await.ok();
    }
    assert!(database.connect().await.query("SELECT FROM projects", &[]).await.unwrap().is_empty());
}

#[tokio::test]
async fn admin_logs_json_and_stops_cleanly() {
    let remit = Remit::start().await;
    let mut admin = remit.replica(&["--log-format", "json"]).await;
    assert_eq!(remit.reviewer.at(&admin.url).get("/v1/me").await.ok()["name"], "reviewer");

    assert!(admin.terminate().await.success());

    let log: Vec<Value> = admin.log().lines().map(|line| line.parse().unwrap()).collect();
    assert!(log.iter().any(|entry| entry["url"] == admin.url), "{log:?}");
}
