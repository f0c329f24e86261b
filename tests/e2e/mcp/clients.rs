//! The official clients, against a server on the official SDK, on every transport and revision.

use remit_tests::{Process, Remit, free_address, node, python, run, tests_dir};
use serde_json::json;

use super::rig::NOT_GRANTED;

const SERVER: &str = "e2e/mcp/sdk_server.py";

/// What a client is told to negotiate, and the revision that it should reach.
type Mode = (&'static str, &'static str);
const HANDSHAKE: Mode = ("legacy", "2025-11-25");
const NEWEST: Mode = ("auto", "2026-07-28");

/// Runs both clients in each mode, with or without the grant that opens a server's content.
async fn clients_work(transport: &str, modes: &[(Mode, bool)]) {
    let (remit, address) = (Remit::start().await, free_address());
    let mut command = python(&[SERVER, transport, &address.port().to_string()]);
    let stdio = format!("{:?} {:?} stdio", command.get_program(), tests_dir().join(SERVER));
    command.env("PYTHONWARNINGS", "ignore");
    let mut server = (transport != "stdio").then(|| Process::spawn(command));
    if let Some(server) = &mut server {
        server.listening(address).await;
    }
    let url = match transport {
        "stdio" => "stdio:".into(),
        "sse" => format!("http://{address}/sse"),
        _ => format!("http://{address}/mcp"),
    };
    remit.upstream("erp", "mcp", &url).await;
    let sidecar = remit.sidecar_with(&[], &[("REMIT_STDIO_ERP", &stdio)]).await;
    let tools = json!(["erp.add", "erp.ask", "erp.sample"]);
    let narrow = remit.application("narrow", json!({"tools": tools})).await;
    let wide = remit.application("wide", json!({"tools": tools, "mcp_servers": ["erp"]})).await;

    let (mut cases, mut expected) = (Vec::new(), Vec::new());
    for &((mode, version), opened) in modes {
        let app = if opened { &wide } else { &narrow };
        let or_refused = |text| if opened { text } else { NOT_GRANTED };
        cases.push(format!("{transport} {mode} {}/erp {}", sidecar.url, app.key));
        expected.push(json!({
            "version": version,
            "instructions": "Invoices are in euros.",
            "tools": ["add", "ask", "sample"],
            "wipe": NOT_GRANTED,
            "add": "3",
            "ask": "agreed: True",
            "sample": or_refused("model: m"),
            "prompts": if opened { json!(["greet"]) } else { json!([]) },
            "prompt": or_refused("Hello Ada"),
            "resource": or_refused("Invoice 7"),
        }));
    }
    assert_eq!(run(node(&["e2e/mcp/client.js"]).args(&cases)).await.json(), json!(expected));
    expected.iter_mut().for_each(|outcome| outcome["progress"] = json!([1.0]));
    assert_eq!(run(python(&["e2e/mcp/client.py"]).args(&cases)).await.json(), json!(expected));
}

#[tokio::test]
async fn official_clients_work_over_streamable_http() {
    clients_work(
        "streamable-http",
        &[(HANDSHAKE, false), (HANDSHAKE, true), (NEWEST, false), (NEWEST, true)],
    )
    .await;
}

#[tokio::test]
async fn official_clients_work_over_the_2024_transport() {
    clients_work("sse", &[(HANDSHAKE, false), (HANDSHAKE, true)]).await;
}

#[tokio::test]
async fn official_clients_work_with_a_stdio_server() {
    clients_work("stdio", &[(HANDSHAKE, true), (NEWEST, false)]).await;
}
