//! Seeded random sequences of API actions, against an account of the rules kept apart from Remit's.
//!
//! Each edit grants a model of its own, so a call that passes shows which edit is live.

use std::collections::{BTreeMap, BTreeSet};

use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};
use remit_control::Role;
use remit_tests::mock::Mock;

use super::*;

const TIERS: [&str; 4] = ["low", "medium", "high", "critical"];
/// Approvals, and those from governance.
const QUORUMS: [(usize, usize); 4] = [(0, 0), (1, 0), (1, 1), (2, 1)];
/// Everyone may try everything, so that only the rules stand in the way.
const PEOPLE: [(&str, bool); 5] =
    [("ana", true), ("bo", true), ("cy", true), ("di", false), ("ed", false)];

struct Request {
    reply: Value,
    writers: Vec<usize>,
    approvers: BTreeSet<usize>,
    overridden: bool,
    /// The edit that it deploys, or else the tier that it lowers to.
    change: Result<usize, usize>,
}

impl Request {
    fn new(reply: &Reply, writers: Vec<usize>, change: Result<usize, usize>) -> Self {
        Self {
            reply: reply.json.clone(),
            writers,
            approvers: BTreeSet::new(),
            overridden: false,
            change,
        }
    }

    fn reviewed_at(&self, tier: usize) -> bool {
        let independent =
            Vec::from_iter(self.approvers.iter().filter(|one| !self.writers.contains(one)));
        let governance = independent.iter().filter(|&&&one| PEOPLE[one].1).count();
        let gated = tier < 2 || self.overridden || self.change.is_err();
        independent.len() >= QUORUMS[tier].0 && governance >= QUORUMS[tier].1 && gated
    }
}

struct Account<'a> {
    app: Subject<'a>,
    people: &'a [Api],
    tier: usize,
    /// Who made each edit.
    edits: Vec<Option<usize>>,
    /// The edit that each version froze.
    versions: BTreeMap<String, usize>,
    requests: Vec<Request>,
    hold: Option<Value>,
}

impl Account<'_> {
    /// Whether the action was accepted.
    async fn act(&mut self, (action, who, choice): (u8, usize, usize)) -> bool {
        let (app, caller) = (&self.app, &self.people[who]);
        // Mostly the latest, since that is where a review can get somewhere.
        let pick = |count: usize| {
            count.checked_sub(1).map(|last| if choice % 4 == 0 { choice / 4 % count } else { last })
        };
        let version = pick(self.versions.len()).unwrap_or(0).saturating_sub(choice % 2).to_string();
        let request = pick(self.requests.len()).map(|index| &mut self.requests[index]);
        let reply = match (action, request) {
            (0..4, _) => {
                let reply = caller
                    .patch(&app.path, json!({"models": [format!("m{}", self.edits.len())]}))
                    .await;
                self.edits.extend((reply.status == 200).then_some(Some(who)));
                reply
            }
            (4..6, _) => {
                let tier = choice % 4;
                let reply = caller.patch(&app.path, json!({"tier": TIERS[tier]})).await;
                if reply.status == 202 {
                    self.requests.push(Request::new(&reply, vec![who], Err(tier)));
                }
                self.tier = if reply.status == 200 { self.tier.max(tier) } else { self.tier };
                reply
            }
            (6..12, _) | (_, None) => {
                let version =
                    if choice % 5 == 0 { version } else { self.versions.len().to_string() };
                let body = json!({"version": version, "environment": "prod", "auto_activate": choice % 3 == 0});
                let reply = caller.post(&app.at("deployments"), body).await;
                if reply.status == 201 {
                    let edit = *self.versions.entry(version).or_insert(self.edits.len() - 1);
                    // Whoever made an edit that has been reviewed may judge a later version of it.
                    let reviewed = self
                        .requests
                        .iter()
                        .any(|one| one.change == Ok(edit) && one.reply["status"] == "active");
                    let editor = self.edits[edit].filter(|_| !reviewed);
                    self.requests.push(Request::new(
                        &reply,
                        editor.into_iter().chain([who]).collect(),
                        Ok(edit),
                    ));
                }
                reply
            }
            (12..24, Some(request)) => {
                let reply = approve(caller, &request.reply).await;
                request.approvers.extend((reply.status == 200).then_some(who));
                if let (200, Err(tier), true) =
                    (reply.status, request.change, request.reviewed_at(self.tier))
                {
                    self.tier = tier;
                }
                if reply["state"] == "published" {
                    request.reply["status"] = json!("active");
                }
                reply
            }
            (24..28, Some(request)) => {
                let reply = override_gate(caller, &request.reply).await;
                request.overridden |=
                    reply.status == 200 && PEOPLE[who].1 && !request.writers.contains(&who);
                reply
            }
            (28..34, Some(request)) => {
                let reply = caller
                    .post(
                        &app.at(&format!("deployments/{}/activate", text(&request.reply["id"]))),
                        json!({}),
                    )
                    .await;
                if reply.status == 200 {
                    request.reply["status"] = json!("active");
                }
                reply
            }
            (34, Some(request)) => decide(caller, &request.reply, "reject").await,
            (35, Some(request)) => {
                caller.post(&on_request(&request.reply, "/withdraw"), json!({})).await
            }
            (36..39, _) => app.roll_back(caller, &version).await,
            (39, _) => {
                caller.post(&app.at(&format!("releases/{version}/withdraw")), json!({})).await
            }
            (40..43, _) => {
                let to = ["proposed", "approved", "active", "active", "deprecated"][choice % 5];
                caller.post(&app.at("lifecycle"), json!({"to": to, "successor": "none"})).await
            }
            _ => match self.hold.take() {
                Some(hold) => {
                    self.people[0]
                        .post(&format!("/v1/holds/{}/lift", text(&hold["id"])), json!({}))
                        .await
                }
                None => {
                    let reply = caller
                        .post("/v1/holds", json!({"application": app.name, "reason": "Chance"}))
                        .await;
                    self.hold = Some(reply.json.clone());
                    reply
                }
            },
        };
        assert!(reply.status < 500, "{reply:?}");
        reply.status < 300
    }
}

#[tokio::test]
async fn no_sequence_of_actions_reaches_a_live_call_that_skipped_its_review() {
    let (remit, model) = (Remit::start().await, Mock::model().await);
    remit.upstream("openai", "openai", &model.url).await;
    let (sidecar, mut people) = (remit.sidecar().await, Vec::new());
    for (name, governs) in PEOPLE {
        let approves = if governs { Role::Governance } else { Role::Reviewer };
        people.push(remit.person(name, &[Role::Developer, Role::Operator, approves]).await);
    }
    let (mut runner, mut reached) = (TestRunner::deterministic(), BTreeSet::new());
    let actions = prop::collection::vec((0..44u8, 0..PEOPLE.len(), 0..1000usize), 60);
    for case in 0..30 {
        // After one of each, it starts at a tier where no call has passed yet.
        let unreached = (0..TIERS.len()).find(|tier| !reached.contains(tier));
        let Some(tier) = Some(case).filter(|&case| case < TIERS.len()).or(unreached) else {
            return;
        };
        let fields =
            json!({"tier": TIERS[tier], "models": ["m0"], "owners": PEOPLE.map(|(name, _)| name)});
        let app = Subject::new(&remit, &format!("case-{case}"), fields).await;
        for kind in ["legal", "model_risk"] {
            app.attest(kind, json!({})).await.ok();
        }
        let agent = sidecar.agent(&app.key().await);
        let mut account = Account {
            app,
            people: &people,
            tier,
            edits: vec![None],
            versions: BTreeMap::new(),
            requests: Vec::new(),
            hold: None,
        };
        // Each deployment that has gone live, and the tier at the time.
        let mut live = (Value::Null, 0);
        for (step, action) in
            actions.new_tree(&mut runner).unwrap().current().into_iter().enumerate()
        {
            if !account.act(action).await && step % 8 != 0 {
                continue;
            }
            let (now, at) =
                (account.app.read().await, format!("case {case}, step {step}, {action:?}"));
            assert_eq!(now["tier"], TIERS[account.tier], "{at}");
            let deployments = now["deployments"].as_array().unwrap().iter();
            let active = deployments
                .clone()
                .find(|one| one["status"] == "active" || one["status"] == "suspended");
            let active = active.map_or(Value::Null, |one| one["id"].clone());
            if active != live.0 {
                live = (active, account.tier);
            }
            let request =
                account.requests.iter().find(|one| one.change.is_ok() && one.reply["id"] == live.0);
            let edits = BTreeSet::from_iter(
                account.versions.values().copied().chain([account.edits.len() - 1]),
            );
            for edit in edits {
                if agent.chat(&format!("m{edit}")).await.status == 200 {
                    assert!(
                        request
                            .is_some_and(|one| one.change == Ok(edit) && one.reviewed_at(live.1)),
                        "{at}"
                    );
                    assert!(account.hold.is_none() && now["status"] == "active", "{at}");
                    reached.insert(live.1);
                }
            }
        }
    }
    panic!("calls passed only at the tiers {reached:?}");
}
