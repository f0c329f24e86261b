//! Routes for the audit log, and for what is concluded from the ledger.

mod assurance;
mod audit;
mod drafts;

use std::path::PathBuf;

use remit_control::evidence::signing::KeyFile;

pub use self::assurance::printable;
use crate::Routes;

pub fn routes() -> Routes {
    audit::routes().merge(assurance::routes()).merge(drafts::routes())
}

#[derive(Clone, clap::Args)]
#[group(id = "evidence")]
pub struct Args {
    /// The keys that sign audit checkpoints; made if missing. Give every replica the same file.
    #[arg(long, env = "REMIT_AUDIT_KEY_FILE", default_value = "remit-audit.key")]
    pub audit_key_file: PathBuf,
}

#[derive(Clone)]
pub struct State {
    pub keys: KeyFile,
}

impl State {
    pub fn new(args: &Args) -> anyhow::Result<Self> {
        Ok(Self { keys: KeyFile::open(args.audit_key_file.clone())? })
    }
}
