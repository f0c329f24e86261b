//! Each operation, once: authorise, lock, load, ask `remit_policy`, write, audit.
//!
//! An operation is a plain function of a [`Control`], an [`Actor`] and its input, so the API, the
//! worker and the command line share it.

pub mod applications;
pub mod attestations;
pub mod calls;
pub mod catalogs;
pub mod census;
pub mod certification;
pub mod changes;
mod control;
pub mod deployments;
pub mod drift;
mod error;
pub mod evidence;
pub mod fleet;
pub mod gates;
pub mod holds;
pub mod input;
pub mod keys;
pub mod ledger;
pub mod lifecycle;
pub mod link;
mod page;
mod pins;
pub mod principals;
pub mod projects;
pub mod registry;
pub mod releases;
pub mod secret;
pub mod sessions;
pub mod sidecar_tokens;
pub mod stops;
pub mod tier_policy;
mod transaction;
pub mod upstreams;
pub mod webhooks;
mod write;

pub use control::{Clock, Control, DatabaseArgs, StartError};
pub use error::{Error, Result};
pub use page::{Page, Paging};
pub use remit_policy::governance::{
    ProjectId,
    denial::Denial,
    roles::{Actor, Role},
};
pub use transaction::{Params, Tx};
pub use write::{Event, SNAPSHOT_CHANNEL, Write};
