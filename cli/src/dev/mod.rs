//! `remit dev`: the whole of Remit on one machine, with production's defaults.

mod session;
pub mod stack;

use std::net::SocketAddr;

use anyhow::Result;
pub use session::{Folder, Session};
use tokio_util::sync::CancellationToken;

use crate::output::line;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: Folder,
    /// Admin's address. Port 0 takes a free one
    #[arg(long, env = "REMIT_ADMIN_LISTEN", default_value = "127.0.0.1:7400")]
    admin_listen: SocketAddr,
    /// The sidecar's address. Port 0 takes a free one
    #[arg(long, env = "REMIT_PROXY_LISTEN", default_value = "127.0.0.1:7401")]
    proxy_listen: SocketAddr,
}

pub async fn run(args: Args, stop: CancellationToken) -> Result<()> {
    let dir = args.folder.path()?;
    let serve = async |session: &Session| {
        line(format_args!(
            "Remit is ready. Ctrl-C stops it, and its data stays.\n\n  \
             admin    {}\n  sidecar  {}\n  tokens   {}\n\n\
             Next, in your agent's folder: remit init",
            session.admin_url,
            session.proxy_url,
            Session::path(&dir).display(),
        ))?;
        std::future::pending().await
    };
    stack::run(&dir, args.admin_listen, args.proxy_listen, stop, serve).await
}
