//! An upstream that answers each workload with its canned reply.

use std::{io, net::SocketAddr, sync::Arc};

use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpSocket},
    task::JoinSet,
    time::sleep,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    wire::Wire,
    workloads::{Workload, payloads},
};

pub struct Upstream {
    pub address: SocketAddr,
    _server: AbortOnDropHandle<()>,
}

/// A reply as it goes on the wire, one write a piece.
struct Canned {
    workload: Workload,
    pieces: Vec<Vec<u8>>,
}

impl Upstream {
    pub fn start(workloads: &[Workload]) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(4096).unwrap();
        let address = listener.local_addr().unwrap();
        let replies = workloads.iter().map(|w| Canned { workload: w.clone(), pieces: frame(w) });
        let server = tokio::spawn(accept(listener, replies.collect()));
        Self { address, _server: AbortOnDropHandle::new(server) }
    }
}

fn whole(status: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n"
    );
    [head.as_bytes(), body].concat()
}

fn frame(workload: &Workload) -> Vec<Vec<u8>> {
    let Some(kind) = workload.stream else { return vec![whole("200 OK", &workload.reply[0])] };
    let chunk =
        |piece: &Vec<u8>| [format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat();
    let mut pieces: Vec<_> = workload.reply.iter().map(chunk).collect();
    let head =
        format!("HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ntransfer-encoding: chunked\r\n\r\n");
    pieces[0].splice(0..0, head.bytes());
    pieces.last_mut().unwrap().extend(b"0\r\n\r\n");
    pieces
}

async fn accept(listener: TcpListener, replies: Arc<[Canned]>) {
    let mut connections = JoinSet::new();
    loop {
        let (socket, _) = listener.accept().await.unwrap();
        connections.spawn(serve(Wire::new(socket), replies.clone()));
    }
}

async fn serve(mut wire: Wire, replies: Arc<[Canned]>) -> io::Result<()> {
    let mut body = Vec::new();
    loop {
        wire.read_head().await?;
        let name = wire.head.split(['/', ' ']).nth(2).unwrap();
        let Canned { workload, pieces } = replies.iter().find(|r| r.workload.name == name).unwrap();
        let has_catalog = matches!(workload.protocol, "mcp" | "a2a");
        body.clear();
        wire.read_body(|bytes| body.extend(if has_catalog { bytes } else { &[] })).await?;
        if has_catalog && body != workload.body {
            let reply = describe(&wire, workload, &body);
            wire.socket.write_all(&reply).await?;
            continue;
        }
        for (index, piece) in pieces.iter().enumerate() {
            if let Some(gap) = workload.gap.filter(|_| index > 0) {
                sleep(gap).await;
            }
            wire.socket.write_all(piece).await?;
        }
    }
}

/// Answers the sidecar's own requests for tools and cards.
fn describe(wire: &Wire, workload: &Workload, body: &[u8]) -> Vec<u8> {
    if workload.protocol == "a2a" {
        let url = format!("http://{}/{}", wire.header("host").unwrap(), workload.name);
        return whole("200 OK", payloads::card(&url).to_string().as_bytes());
    }
    let Ok(message) = serde_json::from_slice::<Value>(body) else {
        return whole("405 Method Not Allowed", b"");
    };
    let mut reply = json!({"jsonrpc": "2.0", "id": message["id"]});
    match message["method"].as_str().unwrap() {
        _ if message["id"].is_null() => return whole("202 Accepted", b""),
        "initialize" => {
            let server = json!({"name": "erp", "version": "1"});
            reply["result"] = json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": server});
        }
        "tools/list" => reply["result"] = json!({"tools": payloads::functions("inputSchema")}),
        _ => reply["error"] = json!({"code": -32601, "message": "Method not found"}),
    }
    whole("200 OK", reply.to_string().as_bytes())
}
