//! Events, as a receiver gets them.

use std::{collections::BTreeMap, future::pending};

use clap::Parser;
use http::StatusCode;
use jiff::SignedDuration;
use remit_control::webhooks::deliveries;
use remit_tests::{
    Finished, Process, Remit, Scene, eventually,
    mock::{Mock, Pki, RawMock, Received, tool},
    python, remit, run, text, until,
};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{reviewed_agent, submit_with_gate};

const FLAGS: [&str; 4] =
    ["--webhook-allow-host", "127.0.0.1", "--public-url", "https://remit.example/"];
/// As in a URL of Slack's.
const SECRET_PATH: &str = "/services/hush";

struct Hook {
    receiver: Mock,
    path: String,
    secret: String,
}

impl Hook {
    async fn add(stack: &Remit, name: &str, fields: Value) -> Self {
        Self::to(Mock::start(async |_| "ok").await, stack, name, fields).await
    }

    async fn to(receiver: Mock, stack: &Remit, name: &str, mut fields: Value) -> Self {
        (fields["name"], fields["url"]) = (json!(name), json!(receiver.url.clone() + SECRET_PATH));
        let secret = text(&stack.admin.post("/v1/webhooks", fields).await.ok()["secret"]);
        Self { receiver, path: format!("/v1/webhooks/{name}"), secret }
    }

    async fn nth(&self, at: usize) -> Received {
        eventually("an event arrives", async || self.receiver.received().get(at).cloned()).await
    }

    /// The data of the next event, which must be of this type.
    async fn next(&self, seen: &mut usize, event: &str) -> Value {
        let mut body = self.nth(*seen).await.json();
        *seen += 1;
        assert_eq!(body["type"], event, "{body}");
        body["data"].take()
    }

    /// Newest first.
    async fn deliveries(&self, stack: &Remit) -> Vec<Value> {
        let page = stack.auditor.get(&format!("{}/deliveries", self.path)).await.ok();
        page["items"].as_array().unwrap().clone()
    }

    async fn newest_once(&self, stack: &Remit, field: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        let newest = async || {
            self.deliveries(stack).await.into_iter().next().filter(|one| one[field] == value)
        };
        eventually(&format!("{field} is {value}"), newest).await
    }
}

fn worker(stack: &Remit, flags: &[&str]) -> Process {
    let mut command = remit(&["worker", "--database-url", &stack.database.url]);
    command.args(flags);
    Process::spawn(command)
}

fn worker_on_admins_clock(stack: &Remit) -> AbortOnDropHandle<anyhow::Result<()>> {
    let flags = ["worker", "--database-url", "unused", "--pass-interval", "0.1"];
    let args = remit_worker::Args::parse_from(flags.into_iter().chain(FLAGS));
    let serve = remit_worker::serve(stack.control.clone(), args, Default::default());
    AbortOnDropHandle::new(tokio::spawn(serve))
}

async fn hold(stack: &Remit, reason: &str) -> Value {
    stack.operator.post("/v1/holds", json!({"project": true, "reason": reason})).await.ok()
}

async fn verify(secret: &str, got: &Received) -> Finished {
    let header = |name| (name, got.header(name));
    let headers =
        BTreeMap::from(["webhook-id", "webhook-timestamp", "webhook-signature"].map(header));
    let (body, headers) = (str::from_utf8(&got.body).unwrap(), json!(headers).to_string());
    run(&mut python(&["e2e/signals/verify_webhook.py", secret, body, &headers])).await
}

#[tokio::test]
async fn a_review_a_gate_a_held_call_drift_and_a_stop_are_each_announced_once() {
    let mut fields = reviewed_agent();
    fields["rules"] =
        json!([{"tool": "erp.read", "when": "true", "then": "approve", "wait_seconds": 0}]);
    let scene = Scene::with(fields).await;
    let (stack, seen) = (&scene.remit, &mut 0);
    let hook = Hook::add(stack, "all", json!({})).await;
    let stops = Hook::add(stack, "stops", json!({"events": ["hold.placed"]})).await;
    let _worker = stack.worker(&scene.sidecar, &FLAGS);

    // None of these waits for anyone, or happens at all.
    stack.application("unreviewed", json!({})).await;
    let dry = json!({"version": "9", "environment": "prod", "reason": "A look"});
    stack.developer.post("/v1/applications/billing/deployments?dry_run=true", dry).await.ok();
    assert_eq!(stack.auditor.post("/v1/holds", json!({"reason": "No"})).await.status, 403);
    let founder = stack.admin.post("/v1/projects", json!({"name": "other"})).await.ok();
    let founder = remit_tests::Api::new(&stack.url, &text(&founder["token"]));
    founder.post("/v1/holds", json!({"reason": "Elsewhere"})).await.ok();

    let request = submit_with_gate(stack).await;
    let page = format!("https://remit.example/console/changes/{}", text(&request));
    let data = hook.next(seen, "approval.waiting").await;
    let summary = "The deployment that developer asked for waits for approval: billing 2 in prod.";
    assert_eq!(
        [&data["id"], &data["url"], &data["summary"]],
        [&request, &json!(page), &json!(summary)]
    );
    assert_eq!([&data["project"], &data["reason"]], ["default", "A better model"]);
    let data = hook.next(seen, "gate.settled").await;
    assert_eq!([&data["status"], &data["url"]], ["passed", &page]);

    let pay = async || scene.agent.call_tool("erp", "read", json!({"iban": "private words"})).await;
    let (held, _again) = (pay().await, pay().await);
    let data = hook.next(seen, "approval.waiting").await;
    assert_eq!(
        [&data["id"], &data["tool"]],
        [held.header("x-remit-approval").unwrap(), "erp.read"]
    );
    assert!(!data.to_string().contains("private words"));

    scene.tools.set_tools([tool("read", "Reads, then mails, an invoice")]);
    scene.agent.mcp("erp", "tools/list", json!({})).await;
    let data = hook.next(seen, "release.drifted").await;
    assert_eq!([&data["upstream"], &data["version"]], ["erp", "1"]);
    assert_eq!(
        hook.next(seen, "certification.due").await["reasons"],
        json!(["release_toolkit_drifted"])
    );

    let mut crm = json!({"protocol": "http", "url": hook.receiver.url, "min_tier": "high"});
    stack.admin.put("/v1/upstreams/crm", crm.clone()).await.ok();
    crm["min_tier"] = json!("low");
    stack.governance.put("/v1/upstreams/crm", crm).await.ok();
    let summary = "The upstream change that governance asked for waits for approval: crm.";
    assert_eq!(hook.next(seen, "approval.waiting").await["summary"], summary);

    let id = text(&stack.suspend(&scene.app).await["hold_id"]);
    assert_eq!(hook.next(seen, "hold.placed").await["summary"], "operator suspended billing.");
    stack.operator.post(&format!("/v1/holds/{id}/lift"), json!({})).await.ok();
    assert_eq!(hook.next(seen, "hold.lifted").await["id"], id);
    assert_eq!(
        (hook.deliveries(stack).await.len(), stops.deliveries(stack).await.len()),
        (*seen, 1)
    );
}

#[tokio::test]
async fn time_announces_due_lapsed_and_suspended_and_old_deliveries_go() {
    let stack = Remit::start().await;
    let policy = json!({"lapse_action": "suspend"});
    stack.admin.put("/v1/tier-policy", policy).await.ok();
    stack.application("billing", json!({"tier": "medium"})).await;
    let (hook, seen) = (Hook::add(&stack, "all", json!({})).await, &mut 0);
    let _worker = worker_on_admins_clock(&stack);
    stack.advance(SignedDuration::from_hours(24 * 336));
    let data = hook.next(seen, "certification.due").await;
    assert_eq!(data["url"], "https://remit.example/console/applications/billing");
    hook.newest_once(&stack, "state", "delivered").await;
    stack.advance(SignedDuration::from_hours(24 * 31));
    hook.next(seen, "certification.lapsed").await;
    hook.next(seen, "certification.suspended").await;

    deliveries::prune(&stack.control).await.unwrap();
    let left: Vec<_> =
        hook.deliveries(&stack).await.iter().map(|one| text(&one["event"])).collect();
    assert_eq!(left, ["certification.suspended", "certification.lapsed"]);
}

#[tokio::test]
async fn the_official_library_verifies_a_delivery_through_a_rotation() {
    let stack = Remit::start().await;
    let hook = Hook::add(&stack, "pager", json!({})).await;
    let _worker = worker_on_admins_clock(&stack);
    hold(&stack, "Größe “geprüft” ✓").await;
    let mut first = hook.nth(0).await;
    verify(&hook.secret, &first).await.ok();
    first.body = first.json().to_string().replace("operator", "auditor").into();
    assert!(verify(&hook.secret, &first).await.failed().contains("No matching signature"));

    let cli = async |verb| {
        run(&mut stack.cli(&stack.admin, &["webhooks", verb, "pager", "--json"])).await.json()
    };
    let new = text(&cli("rotate").await["secret"]);
    assert_eq!(cli("test").await["event"], "webhook.test");
    for secret in [&hook.secret, &new] {
        verify(secret, &hook.nth(1).await).await.ok();
    }
    hook.newest_once(&stack, "state", "delivered").await;
    stack.advance(SignedDuration::from_hours(25));
    cli("test").await;
    verify(&new, &hook.nth(2).await).await.ok();
    verify(&hook.secret, &hook.nth(2).await).await.failed();
}

#[tokio::test]
async fn a_failing_endpoint_is_tried_for_a_day_under_one_id_and_then_given_up() {
    let stack = Remit::start().await;
    let broken = Mock::start(async |_| StatusCode::INTERNAL_SERVER_ERROR).await;
    let hook = Hook::to(broken, &stack, "broken", json!({})).await;
    let _worker = worker_on_admins_clock(&stack);
    hold(&stack, "A test").await;
    let time = |value: &Value| text(value).parse::<jiff::Timestamp>().unwrap();
    let mut attempts = 0;
    let last = loop {
        let later = async || {
            hook.deliveries(&stack)
                .await
                .pop()
                .filter(|one| one["attempts"].as_u64() > Some(attempts))
        };
        let delivery = eventually("another attempt", later).await;
        attempts = delivery["attempts"].as_u64().unwrap();
        if delivery["state"] == "failed" {
            break delivery;
        }
        // The first pauses are short enough to wait out.
        if attempts > 2 {
            stack.advance(stack.control.now().duration_until(time(&delivery["next_attempt_at"])));
        }
    };
    assert_eq!((attempts, hook.receiver.count(), &last["status"]), (12, 12, &json!(500)));
    assert!(time(&last["attempted_at"]).duration_since(time(&last["created_at"])).as_hours() >= 24);
    assert!(
        hook.receiver.received().iter().all(|got| got.header("webhook-id") == last["id"].as_str())
    );
}

#[tokio::test]
async fn a_rate_limit_pauses_the_webhook_and_gone_ends_a_delivery() {
    let stack = Remit::start().await;
    let hook = Hook::add(&stack, "busy", json!({})).await;
    hook.receiver.reply_next((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "600")]));
    hook.receiver.reply_next(StatusCode::GONE);
    hold(&stack, "First").await;
    hold(&stack, "Second").await;
    let _worker = worker_on_admins_clock(&stack);
    let soon = stack.control.now() + SignedDuration::from_secs(590);
    until("both wait", async || {
        let waits =
            |one: &Value| text(&one["next_attempt_at"]).parse::<jiff::Timestamp>().unwrap() > soon;
        hook.deliveries(&stack).await.iter().all(waits)
    })
    .await;
    assert_eq!(hook.receiver.count(), 1);
    stack.advance(SignedDuration::from_secs(600));
    hook.newest_once(&stack, "state", "delivered").await;
    let failed = stack.auditor.get("/v1/webhooks/busy/deliveries?state=failed").await.ok();
    assert_eq!(failed["items"].as_array().unwrap().len(), 1);
    assert_eq!([&failed["items"][0]["attempts"], &failed["items"][0]["status"]], [2, 410]);
}

#[tokio::test]
async fn silent_endpoints_delay_no_other_and_two_workers_send_each_event_once() {
    let stack = Remit::start().await;
    let mut silent = Vec::new();
    for name in ["a", "b", "c"] {
        silent
            .push(Hook::to(Mock::start(|_| pending::<()>()).await, &stack, name, json!({})).await);
    }
    let hook = Hook::add(&stack, "alive", json!({})).await;
    for _ in 0..20 {
        hold(&stack, "A test").await;
    }
    let flags = [&FLAGS[..], &["--jobs", "1"]].concat();
    let _workers = [worker(&stack, &flags), worker(&stack, &flags)];
    let delivered =
        async || hook.deliveries(&stack).await.iter().all(|one| one["state"] == "delivered");
    until("all are delivered", delivered).await;
    assert_eq!(hook.receiver.count(), 20);
    assert!(silent.iter().all(|one| one.receiver.count() < 10));
}

#[tokio::test]
async fn an_attempt_that_dies_with_its_worker_is_made_again() {
    let stack = Remit::start().await;
    let stuck = Mock::start(|_| pending::<()>()).await;
    let hook = Hook::to(stuck, &stack, "pager", json!({})).await;
    let mut first = worker(&stack, &FLAGS);
    hold(&stack, "A test").await;
    hook.nth(0).await;
    first.kill();
    hook.receiver.reply_next("ok");
    stack.advance(SignedDuration::from_mins(1));
    let _second = worker_on_admins_clock(&stack);
    hook.newest_once(&stack, "state", "delivered").await;
    assert_eq!(hook.nth(0).await.header("webhook-id"), hook.nth(1).await.header("webhook-id"));
}

#[tokio::test]
async fn slack_gets_peoples_words_as_text_and_its_url_is_shown_nowhere() {
    let stack = Remit::start().await;
    let hook = Hook::add(&stack, "slack", json!({"format": "slack"})).await;
    let worker = worker(&stack, &[&FLAGS[..], &["--log", "trace"]].concat());
    let id = text(&hold(&stack, "<!channel> & <https://other.example|pay>").await["id"]);
    let section = |text| json!({"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}});
    let link = format!("<https://remit.example/console/holds/{id}|Open in Remit>");
    let message = hook.nth(0).await.json();
    assert_eq!(message["text"], "operator suspended the project.");
    assert_eq!(
        message["blocks"][1],
        section("&lt;!channel&gt; &amp; &lt;https://other.example|pay&gt;")
    );
    assert_eq!(message["blocks"][2]["elements"][1], json!({"type": "mrkdwn", "text": link}));
    assert_eq!(hook.nth(0).await.uri.path(), SECRET_PATH);

    let elsewhere = Mock::start(async |_| "ok").await;
    hook.receiver.reply_next((
        StatusCode::TEMPORARY_REDIRECT,
        [("location", elsewhere.url.clone())],
        "hush",
    ));
    stack.admin.post("/v1/webhooks/slack/test", json!({})).await.ok();
    let redirected = hook.newest_once(&stack, "state", "failed").await;
    assert!(
        text(&redirected["error"]).contains("redirects are not followed") && elsewhere.count() == 0
    );
    hook.receiver.stop().await;
    stack.admin.post("/v1/webhooks/slack/test", json!({})).await.ok();
    assert!(hook.newest_once(&stack, "state", "failed").await["status"].is_null());

    let moved = json!({"url": elsewhere.url.clone() + SECRET_PATH});
    let mut shown = vec![worker.log(), stack.auditor.patch(&hook.path, moved.clone()).await.text()];
    shown.push(stack.admin.patch(&hook.path, moved).await.ok().to_string());
    for path in ["/v1/webhooks", &hook.path, "/v1/webhooks/slack/deliveries", "/v1/audit"] {
        shown.push(stack.admin.get(path).await.ok().to_string());
    }
    for text in shown {
        assert!(!text.contains("hush") && !text.contains(&hook.secret), "{text}");
    }
    stack.admin.post("/v1/webhooks/slack/test", json!({})).await.ok();
    until("it reaches the new URL", async || elsewhere.count() == 1).await;
}

#[tokio::test]
async fn a_worker_reaches_no_private_host_that_its_operator_did_not_name() {
    let stack = Remit::start().await;
    let hook = Hook::add(&stack, "inside", json!({})).await;
    let _worker = worker(&stack, &[]);
    for host in ["http://127.0.0.1", "https://localhost"] {
        let url = format!("{host}:{}", hook.receiver.address.port());
        stack.admin.patch(&hook.path, json!({"url": url})).await.ok();
        stack.admin.post("/v1/webhooks/inside/test", json!({})).await.ok();
        let error = text(&hook.newest_once(&stack, "state", "failed").await["error"]);
        assert!(error.contains("private") && error.contains("--webhook-allow-host"), "{error}");
    }
    assert_eq!(hook.receiver.count(), 0);
}

#[tokio::test]
async fn a_named_host_is_reached_directly_over_verified_tls_and_the_rest_through_the_proxy() {
    let (stack, pki, proxy) = (Remit::start().await, Pki::generate(), RawMock::start().await);
    let secure = Mock::serve(Some(pki.acceptor(&[], false)), async |_| "ok").await;
    let hook = Hook::to(secure, &stack, "secure", json!({})).await;
    let test = async || stack.admin.post("/v1/webhooks/secure/test", json!({})).await.ok();
    let mut worker = worker(&stack, &[&FLAGS[..], &["--webhook-proxy", &proxy.url]].concat());
    test().await;
    assert!(
        text(&hook.newest_once(&stack, "state", "failed").await["error"]).contains("certificate")
    );
    worker.command.env("SSL_CERT_FILE", &pki.ca);
    worker.respawn();
    test().await;
    hook.newest_once(&stack, "state", "delivered").await;

    let port = hook.receiver.address.port();
    stack.admin.patch(&hook.path, json!({"url": format!("https://localhost:{port}")})).await.ok();
    hold(&stack, "A test").await;
    assert!(proxy.accept().await.1.starts_with(format!("CONNECT localhost:{port} ").as_bytes()));
}

#[tokio::test]
async fn bad_webhooks_are_refused_by_name_and_a_deleted_one_is_forgotten() {
    let stack = Remit::start().await;
    let hook = Hook::add(&stack, "pager", json!({})).await;
    let url = &hook.receiver.url;
    for (body, cause) in [
        (json!({"name": "Bad Name", "url": url}), "name"),
        (json!({"name": "new", "url": "not a URL"}), "url"),
        (json!({"name": "new", "url": url, "events": []}), "events"),
        (json!({"name": "new", "url": url, "events": ["hold"]}), "hold.placed"),
        (json!({"name": "new", "url": url, "format": "xml"}), "slack"),
    ] {
        let reply = stack.admin.post("/v1/webhooks", body).await;
        assert!(reply.status == 400 && text(&reply["detail"]).contains(cause), "{reply:?}");
    }
    let create = async |name: &str| {
        stack.admin.post("/v1/webhooks", json!({"name": name, "url": url})).await
    };
    create("pager").await.refused(409, "conflict");
    for more in 1..20 {
        create(&format!("more-{more}")).await.ok();
    }
    assert!(text(&create("last").await.refused(409, "conflict")["detail"]).contains("at most 20"));

    hold(&stack, "A test").await;
    stack.admin.delete(&hook.path).await.ok();
    stack.admin.get(&hook.path).await.refused(404, "webhook_not_found");
    let queued = stack.database.connect().await.query("SELECT FROM webhook_queue", &[]).await;
    assert_eq!(queued.unwrap().len(), 19);
}
