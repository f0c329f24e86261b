//! TLS, HTTP/2, Unix sockets, egress proxies and a fixed identity.

use std::{future::ready, path::Path};

use http::{Method, Version};
use remit_tests::{
    CHAT, Remit, Reply, Scene, chat,
    mock::{Mock, Pki, RawMock, echo, model_reply, raw_call},
    until,
};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::any_model;

fn flag(path: &Path) -> &str {
    path.to_str().unwrap()
}

async fn secure_model(pki: &Pki, alpn: &[&str], needs_client_certificate: bool) -> Mock {
    let acceptor = pki.acceptor(alpn, needs_client_certificate);
    Mock::serve(Some(acceptor), |request| ready(model_reply(&request, echo))).await
}

/// An agent whose upstream `openai` is at this URL.
async fn approved_for(url: &str) -> (Remit, String) {
    let remit = Remit::start().await;
    remit.upstream("openai", "openai", url).await;
    let key = remit.application("billing", any_model()).await.key;
    (remit, key)
}

#[tokio::test]
async fn upstreams_are_reached_over_tls_with_a_private_ca_and_a_client_certificate() {
    let pki = Pki::generate();
    for (alpn, version) in [("h2", Version::HTTP_2), ("http/1.1", Version::HTTP_11)] {
        let model = secure_model(&pki, &[alpn], true).await;
        let (remit, key) = approved_for(&model.url).await;
        let flags = [
            "--ca-file",
            flag(&pki.ca),
            "--client-cert",
            flag(&pki.certificate),
            "--client-key",
            flag(&pki.key),
        ];
        for lacking in [&flags[..2], &flags[2..]] {
            remit
                .sidecar_with(lacking, &[])
                .await
                .agent(&key)
                .chat("m")
                .await
                .refused(502, "upstream_failed");
        }
        let sidecar = remit.sidecar_with(&flags, &[]).await;
        for _ in 0..3 {
            sidecar.agent(&key).chat("m").await.ok();
        }
        assert_eq!((model.count(), model.last().version), (3, version));
    }
}

#[tokio::test]
async fn the_link_to_admin_uses_tls() {
    let (scene, pki) = (Scene::with(any_model()).await, Pki::generate());
    let admin = scene
        .remit
        .replica(&["--tls-cert", flag(&pki.certificate), "--tls-key", flag(&pki.key)])
        .await;
    let variables = [("REMIT_ADMIN_URL", admin.url.as_str())];
    let distrusting = scene.remit.spawn_sidecar(&[], &variables);
    until("it says why", async || distrusting.log().contains("invalid peer certificate")).await;
    let sidecar = scene.remit.sidecar_with(&["--ca-file", flag(&pki.ca)], &variables).await;
    sidecar.agent(&scene.app.key).chat("m").await.ok();
    scene.remit.calls(&scene.app, 1).await;
}

#[tokio::test]
async fn admins_certificate_rotates_without_a_restart() {
    let (remit, first, second) = (Remit::start().await, Pki::generate(), Pki::generate());
    let admin = remit
        .replica(&["--tls-cert", flag(&first.certificate), "--tls-key", flag(&first.key)])
        .await;
    let trusts = async |pki: &Pki| {
        pki.client().build().unwrap().get(format!("{}/-/ready", admin.url)).send().await.is_ok()
    };
    until("it serves", async || trusts(&first).await).await;
    std::fs::copy(&second.certificate, &first.certificate).unwrap();
    std::fs::copy(&second.key, &first.key).unwrap();
    until("the new certificate is served", async || trusts(&second).await).await;
    assert!(!trusts(&first).await);
}

#[tokio::test]
async fn the_database_is_reached_over_verified_tls() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

    let (mut remit, pki) = (Remit::start().await, Pki::generate());
    let refusal = async |url: &str, flags: &[&str]| {
        let mut admin = remit_tests::remit(&["admin", "--listen", "127.0.0.1:0"]);
        remit_tests::run(admin.env("REMIT_DATABASE_URL", url).args(flags)).await.failed()
    };
    let (url, trust) = (remit.database.url.clone(), ["--database-ca-file", flag(&pki.ca)]);
    assert!(refusal(&url, &trust).await.contains("does not support TLS"));

    let data = remit.database.files();
    for (from, to) in [(&pki.certificate, "server.crt"), (&pki.key, "server.key")] {
        std::fs::copy(from, data.join(to)).unwrap();
        std::fs::set_permissions(data.join(to), PermissionsExt::from_mode(0o600)).unwrap();
        chown(data.join(to), Some(data.metadata().unwrap().uid()), None).unwrap();
    }
    remit.database.superuser().await.batch_execute("ALTER SYSTEM SET ssl = on").await.unwrap();
    std::fs::write(data.join("pg_hba.conf"), "hostssl all all 127.0.0.1/32 password\n").unwrap();
    remit.database.restart();
    let distrusted = refusal(&format!("{url}?sslmode=require"), &[]).await;
    assert!(distrusted.contains("invalid peer certificate"), "{distrusted}");
    let admin = remit.replica(&trust).await;
    remit.auditor.at(&admin.url).get("/v1/applications").await.ok();
}

#[tokio::test]
async fn the_listener_speaks_tls_and_http2_and_its_certificate_rotates() {
    let (scene, first, second) = (Scene::with(any_model()).await, Pki::generate(), Pki::generate());
    let sidecar = scene.remit.spawn_sidecar(
        &["--tls-cert", flag(&first.certificate), "--tls-key", flag(&first.key)],
        &[],
    );
    let passes = async |client: reqwest::ClientBuilder| {
        let request = client.build().unwrap().post(format!("https://{}{CHAT}", sidecar.address));
        let reply = request.bearer_auth(&scene.app.key).json(&chat("m")).send().await;
        reply.ok().filter(|reply| reply.status() == 200).map(|reply| reply.version())
    };
    until("HTTP/2 works", async || passes(first.client()).await == Some(Version::HTTP_2)).await;
    assert_eq!(passes(first.client().http1_only()).await, Some(Version::HTTP_11));

    std::fs::copy(&second.certificate, &first.certificate).unwrap();
    std::fs::copy(&second.key, &first.key).unwrap();
    until("the new certificate is served", async || passes(second.client()).await.is_some()).await;
}

#[tokio::test]
async fn the_listener_may_be_a_unix_socket_closed_to_strangers() {
    let scene = Scene::with(any_model()).await;
    let socket = scene.remit.dir.path().join("remit.sock");
    let mut sidecar =
        scene.remit.spawn_sidecar(&["--listen", &format!("unix:{}", socket.display())], &[]);
    let client = reqwest::Client::builder().unix_socket(socket.clone()).build().unwrap();
    // The second start finds the socket that the first left.
    for _ in 0..2 {
        let request = || {
            client
                .post(format!("http://localhost{CHAT}"))
                .bearer_auth(&scene.app.key)
                .json(&chat("m"))
        };
        sidecar
            .until("a call passes", async || {
                request().send().await.is_ok_and(|reply| reply.status() == 200)
            })
            .await;
        assert_eq!(
            std::os::unix::fs::MetadataExt::mode(&socket.metadata().unwrap()) & 0o777,
            0o660
        );
        sidecar.respawn();
    }
}

#[tokio::test]
async fn tls_upstreams_are_tunnelled_through_an_egress_proxy() {
    let (pki, proxy) = (Pki::generate(), RawMock::start().await);
    let model = secure_model(&pki, &["http/1.1"], false).await;
    let (remit, key) = approved_for(&model.url).await;
    let with_password = proxy.url.replace("://", "://user:pass@");
    let sidecar =
        remit.sidecar_with(&["--ca-file", flag(&pki.ca)], &[("HTTPS_PROXY", &with_password)]).await;
    let (address, authority) = (model.address, model.url.replace("https://", ""));
    tokio::spawn(async move {
        let (mut socket, request) = proxy.accept().await;
        let request = String::from_utf8(request).unwrap();
        assert!(
            request.starts_with(&format!("CONNECT {authority} "))
                && request.contains("Basic dXNlcjpwYXNz"),
            "{request}"
        );
        socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        tokio::io::copy_bidirectional(&mut socket, &mut TcpStream::connect(address).await.unwrap())
            .await
    });
    sidecar.agent(&key).chat("m").await.ok();
}

#[tokio::test]
async fn plain_upstreams_go_to_the_egress_proxy_unless_they_bypass_it() {
    let (scene, proxy) = (Scene::with(any_model()).await, Mock::model().await);
    let through = scene.remit.sidecar_with(&["--egress-proxy", &proxy.url], &[]).await;
    through.agent(&scene.app.key).chat("m").await.ok();
    assert_eq!(proxy.last().uri.to_string(), format!("{}/v1/chat/completions", scene.model.url));
    let around = scene
        .remit
        .sidecar_with(&["--egress-proxy", &proxy.url, "--no-proxy", "127.0.0.1"], &[])
        .await;
    around.agent(&scene.app.key).chat("m").await.ok();
    assert_eq!((proxy.count(), scene.model.count()), (1, 1));
}

#[tokio::test]
async fn a_fixed_identity_serves_local_programs_and_no_web_page() {
    let scene = Scene::with(any_model()).await;
    let sidecar = scene
        .remit
        .sidecar_with(&["--key", &scene.app.key, "--allow-host", "remit.internal"], &[])
        .await;
    let call = async |name, value| {
        Reply::of(
            sidecar
                .agent("anything")
                .request(Method::POST, CHAT)
                .header(name, value)
                .json(&chat("m")),
        )
        .await
    };
    for (name, value) in
        [("host", "localhost:1"), ("host", "remit.internal"), ("origin", "http://localhost:3000")]
    {
        call(name, value).await.ok();
    }
    for (name, value) in [
        ("host", "evil.example"),
        ("host", "localhost.evil.example"),
        ("origin", "https://evil.example"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
    ] {
        call(name, value).await.refused(403, "origin_not_allowed");
    }
    assert_eq!(scene.model.count(), 3);
}

#[tokio::test]
async fn the_target_and_framing_that_a_client_chose_do_not_reach_the_upstream() {
    let (scene, other) = (Scene::with(any_model()).await, Mock::model().await);
    let body = chat("m").to_string();
    let request = format!(
        "POST {}{CHAT} HTTP/1.1\r\nhost: {}\r\nauthorization: Bearer {}\r\ncontent-type: application/json\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n",
        other.url,
        other.address,
        scene.app.key,
        body.len()
    );
    assert!(raw_call(scene.sidecar.address, request).await.starts_with("HTTP/1.1 200"));
    let received = scene.model.last();
    assert_eq!(received.header("host"), Some(scene.model.address.to_string().as_str()));
    assert_eq!(
        (received.header("transfer-encoding"), &received.body[..], other.count()),
        (None, body.as_bytes(), 0)
    );
}
