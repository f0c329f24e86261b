use std::os::unix::fs::PermissionsExt;

use remit_control::Role;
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
    let local = remit.person("local", &[Role::Admin]).await;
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

#[tokio::test]
async fn someone_with_a_token_and_a_single_sign_on_has_one_pair_of_eyes() {
    let remit = Remit::start().await;
    remit.admin.put("/v1/tier-policy?scope=project", json!({"medium_approvals": 2})).await.ok();
    let person = async |name| remit.person(name, &[Role::Developer, Role::Reviewer]).await;
    let ada = [person("ada@example.com").await, person("ada@example.com (5f0c19ab)").await];
    // Neither is known to be the other.
    let alexes = [person("Alex (0000aaaa)").await, person("Alex (1111bbbb)").await];
    let submit = async |author: &Api, name: String| {
        let body = json!({"name": name, "tier": "medium", "environments": ["prod"],
            "intended_use": "Answers questions", "liveness": "on_demand"});
        author.post("/v1/applications", body).await.ok();
        let body = json!({"version": "1", "environment": "prod", "reason": "New"});
        let made = author.post(&format!("/v1/applications/{name}/deployments"), body).await.ok();
        format!("/v1/approvals/{}/decide", text(&made["approval_id"]))
    };
    let approve = || json!({"decision": "approve"});

    for (at, (one, other)) in [(&ada[0], &ada[1]), (&ada[1], &ada[0])].into_iter().enumerate() {
        let own = submit(one, format!("own-{at}")).await;
        other.post(&own, approve()).await.refused(403, "self_approval_refused");

        let theirs = submit(&alexes[0], format!("theirs-{at}")).await;
        one.post(&theirs, approve()).await.ok();
        other.post(&theirs, approve()).await.refused(409, "already_approved");
        alexes[1].post(&theirs, approve()).await.ok();
    }
}
