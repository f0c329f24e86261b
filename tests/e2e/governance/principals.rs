use std::os::unix::fs::PermissionsExt;

use remit_tests::{Database, Server, free_address, remit};

use super::*;

#[tokio::test]
async fn the_first_run_writes_the_administrators_token_to_a_private_file() {
    let (database, dir) = (Database::start(), tempfile::tempdir().unwrap());
    let mut command =
        remit(&["admin", "--database-url", &database.url, "--audit-key-file", "audit.key"]);
    command.current_dir(&dir);
    let server = Server::start(command, free_address()).await;
    let file = dir.path().join("remit-admin.token");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let token = std::fs::read_to_string(file).unwrap();
    let me = Api::new(&server.url, token.trim()).get("/v1/me").await.ok();
    assert_eq!(me["roles"], json!(["admin", "platform_admin"]));
    assert!(!server.log().contains(token.trim()));
}

#[tokio::test]
async fn a_token_ends_when_it_expires_is_revoked_or_its_principal_is_disabled() {
    let remit = Remit::start().await;
    let created = remit
        .admin
        .post("/v1/principals", json!({"name": "sam", "roles": ["security_officer"]}))
        .await
        .ok();
    assert_eq!(created["roles"], json!(["governance", "operator"]));
    remit.admin.post("/v1/principals", json!({"name": "sam"})).await.refused(409, "conflict");
    remit
        .admin
        .post("/v1/principals", json!({"name": "system"}))
        .await
        .refused(400, "invalid_request");
    let issue = async |body| remit.admin.post("/v1/principals/sam/tokens", body).await.ok();
    let (brief, spare) =
        (issue(json!({"expires_at": remit.control.now() + days(1)})).await, issue(json!({})).await);
    let works = async |issued: &Value| {
        Api::new(&remit.url, &text(&issued["token"])).get("/v1/me").await.status == 200
    };
    assert!(works(&brief).await && works(&spare).await);

    remit.advance(days(2));
    remit.admin.delete(&format!("/v1/principals/sam/tokens/{}", text(&spare["id"]))).await.ok();
    assert_eq!(
        [works(&brief).await, works(&spare).await, works(&created).await],
        [false, false, true]
    );
    remit.admin.patch("/v1/principals/sam", json!({"disabled": true})).await.ok();
    assert!(!works(&created).await);
}

#[tokio::test]
async fn an_administrator_cannot_promote_itself_or_lock_everyone_out() {
    let remit = Remit::start().await;
    remit
        .admin
        .patch("/v1/principals/admin", json!({"disabled": true}))
        .await
        .refused(409, "last_administrator");
    let local = remit.person("local", &[remit_control::Role::Admin]).await;
    for roles in [json!(["admin", "governance"]), json!(["admin", "platform_admin"])] {
        local
            .patch("/v1/principals/local", json!({"roles": roles}))
            .await
            .refused(403, "forbidden");
    }
    let deputy = local.post("/v1/principals", json!({"name": "deputy", "roles": ["admin"]})).await;
    let deputy = Api::new(&remit.url, &text(&deputy["token"]));
    deputy
        .patch("/v1/principals/local", json!({"roles": ["governance"]}))
        .await
        .refused(403, "forbidden");
    local.post("/v1/principals/admin/tokens", json!({})).await.refused(403, "forbidden");
}
