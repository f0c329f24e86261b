//! Which admin a command goes to, and as whom.

use anyhow::{Context, Result, bail};
use url::Url;

use super::Client;
use crate::{
    dev::{Folder, Session},
    output::Output,
};

/// The flags of every client command. They are global, so they may follow nested subcommands.
#[derive(Clone, clap::Args)]
#[group(id = "connection")]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Admin's address [default: that of `remit dev`]
    #[arg(
        id = "admin_url",
        long = "admin-url",
        env = "REMIT_URL",
        global = true,
        value_name = "URL"
    )]
    url: Option<Url>,
    /// Your token [default: one from `remit dev`]
    #[arg(long, env = "REMIT_TOKEN", global = true, hide_env_values = true)]
    token: Option<String>,
    /// With `remit dev`, act in this role [default: the one that the command needs]
    #[arg(long = "as", id = "as_role", env = "REMIT_AS", global = true, value_name = "ROLE")]
    role: Option<String>,
    /// As a platform administrator, read this project instead of your own
    #[arg(long, env = "REMIT_PROJECT", global = true, value_name = "PROJECT")]
    in_project: Option<String>,
    #[command(flatten)]
    folder: Folder,
    #[command(flatten)]
    pub output: Output,
}

impl Connection {
    pub fn client(&self) -> Result<Client> {
        self.client_as("admin")
    }

    /// `role` picks among the tokens of `remit dev`. A token that the user gave is used as it is.
    pub fn client_as(&self, role: &str) -> Result<Client> {
        Ok(Client { project: self.in_project.clone(), ..self.sign_in(role)? })
    }

    fn sign_in(&self, role: &str) -> Result<Client> {
        if let (Some(url), Some(token)) = (&self.url, &self.token) {
            return Client::new(url.clone(), token.clone());
        }
        // The local tokens go to the local admin only.
        if let Some(url) = self.url.as_ref().filter(|_| !self.is_for_dev()) {
            bail!("no token for {url}: set REMIT_TOKEN");
        }
        let session =
            self.session().context("set REMIT_URL and REMIT_TOKEN, or start `remit dev`")?;
        let token = match &self.token {
            Some(token) => token,
            None => session.token(self.role.as_deref().unwrap_or(role))?,
        };
        Client::new(session.admin_url.parse()?, token.into())
    }

    /// The running `remit dev`, if that is what commands go to.
    pub fn dev(&self) -> Option<Session> {
        self.session().ok().filter(|session| self.url.as_ref().is_none_or(|url| session.is_at(url)))
    }

    /// Whether commands go to `remit dev`, now or once it runs.
    pub fn is_for_dev(&self) -> bool {
        self.url.is_none() || self.dev().is_some()
    }

    fn session(&self) -> Result<Session> {
        Session::read(&self.folder.path()?)
    }
}
