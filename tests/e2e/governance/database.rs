//! What the database refuses by itself, under the role that Remit connects as.

use remit_control::{Clock, Control, DatabaseArgs, StartError};
use tokio_postgres::error::SqlState;

use super::*;

#[tokio::test]
async fn plain_sql_cannot_self_approve_or_rewrite_evidence() {
    let remit = Remit::start().await;
    let app = Subject::new(&remit, "billing", json!({})).await;
    app.deploy("1").await;
    app.post("releases/1/withdraw", json!({})).await.ok();
    app.submit("2").await.ok();
    app.attest("legal", json!({})).await.ok();
    let client = remit.database.connect().await;
    client.batch_execute(&format!("SET remit.project = '{}'", remit.project)).await.unwrap();
    for statement in [
        "INSERT INTO approvals (change_request_id, approver, governance, human, at)
         SELECT id, author, true, true, now() FROM change_requests WHERE state = 'pending'",
        "UPDATE approvals SET approver = 'developer'",
        "UPDATE change_requests SET author = 'auditor', editors = '{}'",
        "UPDATE change_requests SET required_approvals = 0",
        "UPDATE change_requests SET state = 'approved' WHERE state = 'pending'",
        "UPDATE deployments SET status = 'active' WHERE status = 'pending'",
        "UPDATE deployments SET release_id = (SELECT id FROM releases WHERE version = '2')",
        "UPDATE releases SET manifest = '{\"models\": [\"*\"]}'",
        "UPDATE releases SET withdrawn = NULL",
        "DELETE FROM releases",
        "DELETE FROM revisions",
        "DELETE FROM attestations",
        "UPDATE attestations SET valid_until = now()",
        "UPDATE audit_entries SET actor = 'auditor'",
        "DELETE FROM audit_entries",
        "TRUNCATE audit_entries",
    ] {
        let error = client.batch_execute(statement).await.expect_err(statement);
        assert_eq!(error.code(), Some(&SqlState::CHECK_VIOLATION), "{statement}: {error:?}");
    }
}

#[tokio::test]
async fn every_table_of_a_project_is_hidden_from_the_others() {
    let remit = Remit::start().await;
    remit.upstream("openai", "openai", NOWHERE).await;
    remit
        .suspend(&remit.application("billing", json!({"tier": "medium", "models": ["*"]})).await)
        .await;
    let other = text(&remit.admin.post("/v1/projects", json!({"name": "other"})).await["id"]);
    let client = remit.database.connect().await;
    let sql = "SELECT c.oid::regclass::text, relforcerowsecurity AND relrowsecurity FROM pg_class c
               JOIN pg_attribute ON attrelid = c.oid AND attname = 'project_id' WHERE relkind IN ('r', 'p')";
    let tables = client.query(sql, &[]).await.unwrap();
    assert!(tables.len() > 15);
    for project in ["", &other] {
        client.batch_execute(&format!("SET remit.project = '{project}'")).await.unwrap();
        // The worker's queue holds only ids, and is read across projects.
        for (table, forced) in tables
            .iter()
            .map(|row| (row.get::<_, String>(0), row.get::<_, bool>(1)))
            .filter(|(table, _)| table != "jobs")
        {
            let seen = client
                .query(&format!("SELECT FROM {table} WHERE project_id = $1"), &[&remit.project])
                .await;
            assert!(forced && seen.unwrap().is_empty(), "{table}");
        }
    }
    let planted =
        client.execute("INSERT INTO environments VALUES ($1, 'planted')", &[&remit.project]).await;
    assert_eq!(planted.unwrap_err().code(), Some(&SqlState::INSUFFICIENT_PRIVILEGE));
}

#[tokio::test]
async fn a_role_that_bypasses_row_security_is_refused() {
    let remit = Remit::start().await;
    let role: String = remit
        .database
        .connect()
        .await
        .query_one("SELECT current_user::text", &[])
        .await
        .unwrap()
        .get(0);
    for power in ["BYPASSRLS", "NOBYPASSRLS SUPERUSER"] {
        remit
            .database
            .superuser()
            .await
            .batch_execute(&format!("ALTER ROLE {role} {power}"))
            .await
            .unwrap();
        let started =
            Control::connect(&DatabaseArgs::new(&remit.database.url), Clock::system()).await;
        assert!(matches!(started, Err(StartError::Privileged(_))));
    }
}
