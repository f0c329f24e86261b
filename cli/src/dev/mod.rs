//! `remit dev`: the whole of Remit on one machine, with production's defaults.

mod session;
pub mod stack;

use std::net::SocketAddr;

use anyhow::Result;
use remit_control::{Clock, Control, DatabaseArgs, sessions};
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
             Sign in to the console as:\n\n{}\n\
             Next, in your agent's folder: remit init",
            session.admin_url,
            session.proxy_url,
            Session::path(&dir).display(),
            sign_in_links(session).await?,
        ))?;
        std::future::pending().await
    };
    stack::run(&dir, args.admin_listen, args.proxy_listen, stop, serve).await
}

/// A line for each role. No token is printed, since a terminal's output is often kept.
async fn sign_in_links(session: &Session) -> Result<String> {
    let database = DatabaseArgs::new(&session.database_url);
    let (control, mut lines) = (Control::connect(&database, Clock::system()).await?, String::new());
    for (role, token) in &session.tokens {
        let link = sessions::link(&control, &token.clone().into()).await?;
        lines += &format!("  {role:<15} {}/console/sign-in#{}\n", session.admin_url, link.expose());
    }
    Ok(lines)
}
