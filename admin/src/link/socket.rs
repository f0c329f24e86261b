//! A sidecar's WebSocket.

use std::future::ready;

use axum::{
    body::{Body, Bytes},
    extract::{Request, State},
    response::Response,
};
use futures_util::{SinkExt, Stream, StreamExt, stream};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use remit_control::{Denial, link, sidecar_tokens::SidecarToken};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message,
        handshake::server::create_response_with_body,
        protocol::{
            Role, WebSocketConfig,
            frame::{
                Frame,
                coding::{Data, OpCode},
            },
        },
    },
};

use super::Admitted;
use crate::{App, problem::Problem};

/// A catalog is the largest thing that a sidecar says.
const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// A socket copies each frame into a buffer that never shrinks. Sent as one frame, a large message
/// would stay in memory once for every sidecar.
const FRAME_BYTES: usize = 32 << 10;

pub async fn accept(
    State(app): State<App>,
    Admitted(token): Admitted,
    mut request: Request,
) -> Result<Response, Problem> {
    let response = create_response_with_body(&request, Body::empty)
        .map_err(|error| Denial::invalid(format!("This route takes a WebSocket: {error}")))?;
    tokio::spawn(converse(app, token, hyper::upgrade::on(&mut request)));
    Ok(response)
}

async fn converse(app: App, token: SidecarToken, upgrade: OnUpgrade) {
    let Ok(stream) = upgrade.await else { return };
    let limit = Some(MAX_MESSAGE_BYTES);
    let config = WebSocketConfig::default().read_buffer_size(4096).write_buffer_size(0);
    let config = config.max_message_size(limit).max_frame_size(limit);
    let socket = WebSocketStream::from_raw_socket(TokioIo::new(stream), Role::Server, Some(config));
    let (outgoing, incoming) = socket.await.split();
    let incoming = incoming.take_while(|message| ready(message.is_ok())).filter_map(|message| {
        ready(if let Ok(Message::Text(json)) = message { Some(Bytes::from(json)) } else { None })
    });
    let outgoing = outgoing.with_flat_map(frames);
    let session = link::converse(&app.control, &app.evidence.keys, &token, incoming, outgoing);
    if let Some(Err(error)) = app.shutdown.run_until_cancelled(session).await {
        tracing::warn!(%error, token = token.name, "a sidecar's link ended");
    }
}

/// One text message, in frames.
fn frames(json: Bytes) -> impl Stream<Item = tungstenite::Result<Message>> {
    stream::iter((0..json.len()).step_by(FRAME_BYTES).map(move |start| {
        let end = json.len().min(start + FRAME_BYTES);
        let kind = OpCode::Data(if start == 0 { Data::Text } else { Data::Continue });
        Ok(Message::Frame(Frame::message(json.slice(start..end), kind, end == json.len())))
    }))
}
