//! The same step, many times at once, on two admin processes.

use futures_util::future::join_all;
use remit_control::Role;
use remit_policy::digest::Digest;

use super::*;

/// The replies that succeeded. The rest must be refusals, never failures.
fn winners(replies: Vec<Reply>) -> Vec<Value> {
    assert!(
        replies.iter().all(|reply| matches!(reply.status, 200 | 201 | 403 | 409)),
        "{replies:?}"
    );
    replies.into_iter().filter(|reply| reply.status < 300).map(Reply::ok).collect()
}

#[tokio::test]
async fn racing_submissions_approvals_and_activations_leave_one_outcome() {
    let remit = Remit::start_process().await;
    let replica = remit.replica(&[]).await;
    let either = |who: &Api, n: usize| who.at([&remit.url, &replica.url][n % 2]);
    remit.admin.put("/v1/tier-policy", json!({"medium_approvals": 2})).await.ok();
    let names = Vec::from_iter((0..4).map(|n| format!("reviewer-{n}")));
    let reviewers = join_all(names.iter().map(|name| remit.person(name, &[Role::Reviewer]))).await;
    let app = Subject::new(&remit, "billing", json!({})).await;

    for round in 0..3 {
        let submit = async |n| {
            let body = json!({"version": format!("{round}.{n}"), "environment": "prod"});
            either(&remit.developer, n).post(&app.at("deployments"), body).await
        };
        let [deployment] = winners(join_all((0..8).map(submit)).await).try_into().unwrap();
        let approvals =
            (0..8).map(async |n| approve(&either(&reviewers[n / 2], n), &deployment).await);
        let mut states = each(&json!(winners(join_all(approvals).await)), "state");
        states.sort_by_key(text);
        assert_eq!(states, ["approved", "pending"]);

        let path = app.at(&format!("deployments/{}/activate", text(&deployment["id"])));
        let activations =
            (0..8).map(async |n| either(&remit.developer, n).post(&path, json!({})).await);
        assert_eq!(winners(join_all(activations).await).len(), 1);
    }
    assert_eq!(each(&app.read().await["deployments"], "status"), ["active", "retired", "retired"]);

    // Two deployments approved against the same baseline: the one activated second is stale.
    let mut approved = Vec::new();
    for version in ["a", "b"] {
        let deployment = app.submit(version).await.ok();
        join_all(reviewers[..2].iter().map(|reviewer| approve(reviewer, &deployment))).await;
        approved.push(app.at(&format!("deployments/{}/activate", text(&deployment["id"]))));
    }
    let activations =
        (0..2).map(async |n| either(&remit.developer, n).post(&approved[n], json!({})).await);
    assert_eq!(winners(join_all(activations).await).len(), 1);

    let deployment = app.submit("c").await.ok();
    approve(&reviewers[0], &deployment).await.ok();
    let verdicts = (1..4).map(async |n| {
        decide(&either(&reviewers[n], n), &deployment, ["approve", "reject"][n % 2]).await
    });
    assert_eq!(winners(join_all(verdicts).await).len(), 1);

    let tx = remit.control.read(remit.project).await.unwrap();
    let mut previous = Digest::default();
    for (index, row) in tx
        .query("SELECT entry FROM audit_entries ORDER BY sequence", &[])
        .await
        .unwrap()
        .iter()
        .enumerate()
    {
        let entry: Value = serde_json::from_slice(row.get(0)).unwrap();
        assert_eq!((&entry["sequence"], &entry["previous"]), (&json!(index + 1), &json!(previous)));
        previous = Digest::of(row.get::<_, &[u8]>(0));
    }
}
