//! What a sidecar and admin say to each other. Each message is one JSON text frame on a WebSocket.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    catalog::Catalog,
    digest::Digest,
    ids::SidecarId,
    snapshot::{Delta, Version},
};

/// The WebSocket. Like the other link routes, it takes the sidecar token as a bearer.
pub const SOCKET_PATH: &str = "/v1/link";
/// `POST` whole sealed batches, as they lie in the spool. Any 2xx means that they are stored.
pub const LEDGER_PATH: &str = "/v1/link/ledger";
/// Names the sender on each `POST`.
pub const SIDECAR_HEADER: &str = "x-remit-sidecar";
/// Either side hangs up after hearing nothing for this long, in which several heartbeats are due.
pub const SILENCE: Duration = Duration::from_secs(15);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromSidecar {
    /// The first message. Admin answers with a delta, even an empty one, and then a heartbeat.
    Hello {
        sidecar: SidecarId,
        name: String,
        software: String,
        version: Version,
        /// Echoes the last [`FromAdmin::Scope`].
        scope: Option<Digest>,
    },
    /// This version is on disk and the streams that it stops are cut. Also answers each heartbeat.
    Ack(Version),
    /// Sent when asked, and whenever the sidecar sees a catalog change.
    Listing(Listing),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromAdmin {
    /// Precedes the first delta, and identifies the project, environments and applications that the
    /// token covers. If the hello gave another scope, the delta is a whole snapshot.
    Scope(Digest),
    Delta(Delta),
    /// Admin has just read the database, and this is the newest version. Only this renews freshness.
    Heartbeat(Version),
    /// List this upstream's tools or card now.
    List {
        environment: String,
        upstream: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    pub environment: String,
    pub upstream: String,
    /// The digest of the configuration that was listed.
    pub config: Digest,
    /// Or why the upstream could not be listed.
    pub catalog: Result<Catalog, String>,
}
