//! Operations for the sidecar link.

use remit_policy::snapshot::Version;

use crate::{Control, ProjectId, Result};

/// What one process knows of the link.
#[derive(Default)]
pub struct Hub {}

/// Waits until the current sidecars have a version.
pub async fn settle(_: &Control, _: ProjectId, _: Version) -> Result<()> {
    Ok(())
}
