//! What a sidecar and admin say to each other. Each message is one JSON text frame on a WebSocket.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    catalog::Catalog,
    digest::Digest,
    evidence::checkpoint::Checkpoint,
    ids::{ChainId, SidecarSecret},
    restore::Recollection,
    snapshot::{Delta, Entry, Version},
};

/// The WebSocket. Like the other link routes, it takes the sidecar token as a bearer.
pub const SOCKET_PATH: &str = "/v1/link";
/// `POST` whole sealed batches, as they lie in the spool. Any 2xx means that they are stored.
pub const LEDGER_PATH: &str = "/v1/link/ledger";
/// Carries the sender's [`SidecarSecret`] on each `POST`.
pub const SIDECAR_HEADER: &str = "x-remit-sidecar";
/// Either side hangs up after hearing nothing for this long, in which several heartbeats are due.
pub const SILENCE: Duration = Duration::from_secs(15);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromSidecar {
    /// The first message. Admin answers with a delta, even an empty one, and then a heartbeat.
    Hello(Hello),
    /// This version is on disk and the streams that it stops are cut. Also answers each heartbeat.
    Ack(Version),
    /// Sent when asked, and whenever the sidecar sees a catalog change.
    Listing(Listing),
    /// Every call that is older than this is in the ledger. Sent with the answer to a heartbeat.
    Shipped(Duration),
    /// The answer to [`FromAdmin::Recall`].
    Recollection(Recollection),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub secret: SidecarSecret,
    pub name: String,
    pub software: String,
    /// The chain that this process writes.
    pub chain: ChainId,
    pub version: Version,
    /// Earlier than `version` while a process that it is taking over from lags behind.
    pub acknowledged: Version,
    /// Echoes the last [`FromAdmin::Scope`].
    pub scope: Option<Digest>,
    /// Echoes the last delta's.
    pub checkpoint: Option<Arc<Checkpoint>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromAdmin {
    /// Precedes the first delta, and identifies the project, environments and applications that the
    /// token covers. If the hello gave another scope, the delta is a whole snapshot.
    Scope(Digest),
    /// Some of the next delta's entries, so that a large one need not be in memory as text.
    Part(Vec<Entry>),
    Delta(Delta),
    /// The database has lost the hello's checkpoint. Comes before anything else.
    Recall,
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
