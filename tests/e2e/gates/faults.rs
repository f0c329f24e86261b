//! Whatever dies, the verdict is the same and no job is lost.

use std::sync::Arc;

use remit_tests::{Process, Redis, command, mock::Mock, run, until};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Lab, codes, echoes, reply};

const CASES: usize = 40;
/// Each case on each side, and four retrials a side for the one that broke.
const CALLS: usize = 2 * CASES + 8;
const IN_FLIGHT: usize = 4;

/// A gate that is stuck halfway, on a model that answers only when told to.
struct Halfway {
    workers: Vec<Process>,
    request: String,
    answers: Arc<Semaphore>,
    redis: Redis,
    lab: Lab,
}

impl Halfway {
    async fn start(workers: usize, lease: &str) -> Self {
        let answers = Arc::new(Semaphore::new(CASES));
        let permits = answers.clone();
        let model = Mock::start(move |request| {
            let permits = permits.clone();
            async move {
                permits.acquire().await.unwrap().forget();
                // As long as the quickest of real models.
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
                reply(&request, &|model, question| match (model, question) {
                    ("new", "q7") => "wrong".into(),
                    _ => question.into(),
                })
            }
        });
        let (lab, redis) = (Lab::with(model.await).await, Redis::start().await);
        let flags =
            ["--redis-url", &redis.url, "--lease", lease, "--concurrency", &IN_FLIGHT.to_string()];
        let workers = (0..workers).map(|_| lab.worker(&flags)).collect();
        lab.save(
            "basics",
            echoes(CASES, json!({"regression": true, "criteria": [{"min_score": 90}]})),
        )
        .await;
        let request = lab.submit().await;
        until("the gate is stuck", async || lab.model.count() >= CASES + IN_FLIGHT).await;
        Self { workers, request, answers, redis, lab }
    }

    /// Lets the model answer, checks the verdict, and gives the number of calls that were repeated.
    async fn finish(&self) -> usize {
        self.answers.add_permits(10 * CALLS);
        let gate = self.lab.settled(&self.request).await;
        assert_eq!(codes(&gate), ["gate_regression"], "{gate}");
        assert_eq!(gate["failures"][0]["cases"], json!(["q7"]));
        let scores: Vec<&Value> =
            (0..2).map(|run| &gate["runs"][run]["scores"]["accuracy"]).collect();
        assert_eq!(scores, [97.5, 100.0]);
        self.lab.model.count() - CALLS
    }

    async fn flush_redis(&self) {
        run(command("redis-cli").args(["-u", &self.redis.url, "flushall"])).await.ok();
    }
}

#[tokio::test]
async fn a_killed_worker_repeats_only_the_calls_in_flight() {
    let mut gate = Halfway::start(1, "4").await;
    gate.workers[0].respawn();
    assert_eq!(gate.finish().await, IN_FLIGHT);
}

#[tokio::test]
async fn a_stopped_worker_hands_its_gate_back_at_once() {
    let mut gate = Halfway::start(1, "3600").await;
    assert!(gate.workers[0].terminate().await.success());
    gate.workers[0].respawn();
    assert_eq!(gate.finish().await, IN_FLIGHT);
}

#[tokio::test]
async fn three_workers_make_each_call_once() {
    assert_eq!(Halfway::start(3, "30").await.finish().await, 0);
}

#[tokio::test]
async fn losing_redis_interrupts_no_gate_and_loses_no_job() {
    let mut gate = Halfway::start(1, "5").await;
    gate.flush_redis().await;
    until("the worker notices", async || gate.workers[0].log().contains("the queue failed")).await;
    assert_eq!(gate.finish().await, 0);

    gate.lab.withdraw(&gate.request).await;
    gate.redis.process.kill();
    let request = gate.lab.submit_as("3").await;
    gate.redis.restart().await;
    assert_eq!(codes(&gate.lab.settled(&request).await), ["gate_regression"]);
}

#[tokio::test]
async fn replies_that_come_while_postgres_is_down_are_kept() {
    let mut gate = Halfway::start(1, "60").await;
    gate.lab.remit.database.stop();
    gate.answers.add_permits(IN_FLIGHT);
    until("the worker notices", async || gate.workers[0].log().contains("could not look")).await;
    gate.lab.remit.database.restart();
    assert_eq!(gate.finish().await, 0);
}

#[tokio::test]
async fn a_restarted_sidecar_fails_no_case() {
    let mut gate = Halfway::start(1, "30").await;
    gate.lab.sidecar.restart().await;
    assert_eq!(gate.finish().await, IN_FLIGHT);
}

#[tokio::test]
async fn a_gate_that_never_gets_a_sidecar_fails_to_start() {
    let mut lab = Lab::start(|_, question| question.into()).await;
    lab.save("basics", echoes(1, super::at_least(100))).await;
    let request = lab.submit().await;
    lab.sidecar.kill();
    // All but its last try have come to nothing.
    lab.remit.database.superuser().await.batch_execute("UPDATE jobs SET tries = 9").await.unwrap();
    let _worker = lab.worker(&[]);
    let gate = lab.settled(&request).await;
    assert_eq!(codes(&gate), ["gate_start_failed"]);
    assert!(gate.to_string().contains("sidecar cannot be reached"), "{gate}");
}

/// Redis jams on a large backlog, so it must stay in PostgreSQL.
#[tokio::test]
async fn a_backlog_drains_a_little_at_a_time() {
    let lab = Lab::start(|_, question| question.into()).await;
    let (redis, database) = (Redis::start().await, lab.remit.database.superuser().await);
    lab.remit.enqueue_ended_gates(600).await;
    let _worker = lab.worker(&["--redis-url", &redis.url, "--lease", "600"]);
    let sql = "SELECT count(*), count(*) FILTER (WHERE queued) FROM jobs WHERE job ? 'gate'";
    until("it drains", async || {
        let row = database.query_one(sql, &[]).await.unwrap();
        assert!(row.get::<_, i64>(1) <= 256);
        row.get::<_, i64>(0) == 0
    })
    .await;
}
