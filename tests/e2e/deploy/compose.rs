//! The main job, on the topology of `deploy/compose/compose.yaml`.

use std::fs;

use remit_tests::{Api, Finished, mock::Mock, run, until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{monitoring, topology::Topology};

const SERVERS: [&str; 4] = ["admin", "worker-sidecar", "worker", "gateway"];

#[tokio::test]
async fn the_compose_topology_gates_approves_governs_and_stops_an_agent_over_tls() {
    let model = Mock::model().await;
    let model_url = format!("http://localhost:{}/v1", model.address.port());
    let topology =
        Topology::read(&[("OPENAI_API_KEY", "sk-provider"), ("MODEL_URL", &model_url)]).await;
    let services = topology.config["services"].as_object().unwrap();
    assert_eq!(services.len(), 8, "start the new service here too");
    let neighbours = services.keys().filter(|other| topology.reaches("agent", other));
    assert_eq!(neighbours.collect::<Vec<_>>(), ["agent", "gateway"]);
    let holders = services.iter().filter(|(_, one)| one.to_string().contains("sk-provider"));
    assert_eq!(holders.map(|(name, _)| name).collect::<Vec<_>>(), ["gateway", "worker-sidecar"]);

    let (database, _redis) = (topology.start_postgres().await, topology.start_redis());
    let _admin = topology.start(SERVERS[0]);
    for _ in ["the first start", "a later one"] {
        run(&mut topology.command("register")).await.ok();
    }
    let _others: Vec<_> = SERVERS[1..].iter().map(|name| topology.start(name)).collect();

    let agent = async || run(&mut topology.command("agent")).await.ok();
    let said = agent().await;
    assert!(
        said.contains("echo: Say hello.") && said.contains("application_tool_not_granted"),
        "{said}"
    );
    assert_eq!(model.last().header("authorization"), Some("Bearer sk-provider"));

    let dir = TempDir::new().unwrap();
    let say = async |token: Option<&str>, words: &str| -> Finished {
        let words: Vec<_> = ["remit"].into_iter().chain(words.split(' ')).collect();
        let mut client = topology.run_in("register", &words);
        client.envs(token.map(|token| ("REMIT_TOKEN", token.trim())));
        run(client.env_remove("REMIT_FILE").current_dir(&dir)).await
    };
    let person = async |name: &str, role: &str| {
        say(None, &format!("principals create --name {name} --roles {role} --field token"))
            .await
            .ok()
    };
    let (ana, ben) = (person("ana", "developer").await, person("ben", "reviewer").await);
    let file = json!({
        "name": "tutor", "intended_use": "Teaches", "liveness": "on_demand", "environments": ["prod"],
        "models": ["gpt-*"], "model": {"upstream": "openai", "name": "gpt-4o"},
    });
    fs::write(dir.path().join("remit.yaml"), file.to_string()).unwrap();
    fs::write(dir.path().join("tests.csv"), "question,__expected\nSay ten,contains: ten\n")
        .unwrap();
    say(Some(&ana), "applications create --file remit.yaml").await.ok();
    say(Some(&ana), "suite import tutor basics tests.csv").await.ok();
    let waiting = say(Some(&ana), "deploy --wait --json").await;
    assert_eq!(waiting.code, Some(4), "{waiting:?}");
    let request: Value = waiting.stdout.parse().unwrap();
    assert_eq!(request["gate"]["status"], "passed");
    say(Some(&ben), &format!("approve {}", request["id"].as_str().unwrap())).await.ok();
    say(Some(&ana), "deploy --wait").await.ok();

    let stopped = say(None, "suspend sample-agent --reason Enough").await.ok();
    assert!(stopped.contains("2 confirmed, 0 pending"), "{stopped}");
    assert_eq!(agent().await.matches("application_suspended").count(), 2);
    until("the ledger has the agent's calls", async || {
        let summary = say(None, "calls summary --application sample-agent --json").await.json();
        summary["allowed"] == 1 && summary["denied"] == 3
    })
    .await;
    say(None, "ledger verify").await.ok();

    let mut scrapes = String::new();
    for name in SERVERS {
        let listen = services[name]["environment"]["REMIT_MONITOR_LISTEN"].as_str().unwrap();
        let monitor = Api::new(&format!("http://{}", topology.localise(name, listen)), "");
        assert_eq!(monitor.get("/-/ready").await.status, 200, "{name}");
        scrapes += &monitor.get("/metrics").await.text();
    }
    monitoring::assert_queries_match(&scrapes);

    let sql = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'remit'";
    assert!(database.superuser().await.query_one(sql, &[]).await.unwrap().get::<_, bool>(0));
}
