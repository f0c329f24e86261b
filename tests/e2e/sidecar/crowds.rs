//! Many who are slow, and many who come at once.

use futures_util::future::join_all;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use remit_control::link;
use remit_tests::{Api, CHAT, Remit, Scene, chat, mock::RawMock, scripted::Peer, until, within};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{any_model, open_stream};

/// Servers that start meanwhile inherit a limit of 256 descriptors, as a service manager might set.
async fn with_few_descriptors<T>(start: impl Future<Output = T>) -> T {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, 256, most).unwrap();
    let started = start.await;
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    started
}

fn resident_mb(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmRSS")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
}

#[tokio::test]
async fn a_thousand_sidecars_return_at_once_and_a_hold_reaches_them_all() {
    let mut remit = with_few_descriptors(Remit::start_process()).await;
    let (app, admin) = (
        remit.application("billing", any_model()).await,
        Api::new(&remit.url, &remit.sidecar_token),
    );
    let peers = join_all((0..1000).map(|_| Peer::current("crowd", &admin))).await;
    let server = remit.server.as_mut().unwrap();
    server.restart().await;
    for mut peer in peers {
        let admin = admin.clone();
        tokio::spawn(async move {
            loop {
                peer.connect(&admin).await;
                while peer.hear().await.is_some() {
                    peer.acknowledge().await;
                }
            }
        });
    }
    let counts = remit.suspend(&app).await["sidecars"].clone();
    assert_eq!(
        counts["acknowledged"].as_u64().unwrap() + counts["pending"].as_u64().unwrap(),
        1000
    );
    let version = Peer::current("witness", &admin).await.snapshot.version;
    until("all have the hold", async || {
        let counts = link::confirm(&remit.control, remit.project, version, None, None).await;
        counts.unwrap().acknowledged == 1001
    })
    .await;
    let log = remit.server.as_ref().unwrap().log();
    assert!(!log.contains("no database connection") && !log.contains("open files"), "{log}");
}

#[tokio::test]
async fn slow_clients_and_slow_upstreams_hold_up_no_other_call() {
    let scene = with_few_descriptors(async {
        Scene::on(Remit::start_process().await, json!({"models": ["*"]})).await
    })
    .await;
    let slow = RawMock::start().await;
    scene.remit.upstream("slow", "openai", &slow.url).await;
    let app = scene.remit.application("patient", any_model()).await;
    let head = |path: &str, length: usize| {
        let key = &app.key;
        format!(
            "POST {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {key}\r\n\
             content-type: application/json\r\ncontent-length: {length}\r\n\r\n"
        )
    };
    let body = chat("m").to_string();
    let waiting = head("/slow/v1/chat/completions", body.len()) + &body;
    let (mut clients, mut upstreams) = (Vec::new(), Vec::new());
    for _ in 0..200 {
        for sent in ["", "POST /open", &(head(CHAT, 60_000) + "{"), &waiting] {
            let mut client = TcpStream::connect(scene.sidecar.address).await.unwrap();
            client.write_all(sent.as_bytes()).await.unwrap();
            clients.push(client);
        }
        upstreams.push(slow.accept().await.0);
    }
    scene.agent.chat("m").await.ok();

    // A client that reads nothing holds its upstream back, and is not buffered for.
    let before = resident_mb(scene.sidecar.pid());
    let (feed, _unread) = open_stream(&scene, &scene.agent).await;
    let comment = bytes::Bytes::from(format!(":{}\n\n", " ".repeat(1 << 20)));
    (0..512).for_each(|_| feed.send(comment.clone()));
    for calls in 2..12 {
        scene.agent.chat("m").await.ok();
        scene.remit.calls(&scene.app, calls).await;
    }
    assert!(resident_mb(scene.sidecar.pid()) < before + 32);

    drop(clients);
    for mut upstream in upstreams {
        assert_eq!(within("it is released", upstream.read(&mut [0])).await.unwrap_or(0), 0);
    }
}

#[tokio::test]
async fn an_upstream_that_never_answers_is_given_up_on() {
    let (remit, silent) = (Remit::start().await, RawMock::start().await);
    remit.upstream("openai", "openai", &silent.url).await;
    let app = remit.application("billing", any_model()).await;
    let sidecar = remit.sidecar_with(&["--upstream-timeout", "1"], &[]).await;
    sidecar.agent(&app.key).chat("m").await.refused(502, "upstream_failed");
}

#[tokio::test]
async fn admin_hangs_up_on_a_client_that_says_nothing() {
    let remit = Remit::start_process().await;
    let mut silent = TcpStream::connect(remit.server.as_ref().unwrap().address).await.unwrap();
    within("admin hangs up", silent.read_to_end(&mut Vec::new())).await.ok();
}
