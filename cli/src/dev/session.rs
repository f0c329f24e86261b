//! `dev.json`, which tells client commands where a running `remit dev` is.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use url::Url;

const FILE: &str = "dev.json";

#[derive(Clone, clap::Args)]
pub struct Folder {
    /// Where `remit dev` keeps its data [default: ~/.local/share/remit/dev]
    #[arg(long, env = "REMIT_DIR", global = true)]
    dir: Option<PathBuf>,
}

impl Folder {
    pub fn path(&self) -> Result<PathBuf> {
        let data = || {
            let chosen = env::var_os("XDG_DATA_HOME").map(PathBuf::from);
            let chosen = chosen.filter(|path| path.is_absolute());
            chosen.or_else(|| Some(env::home_dir()?.join(".local/share")))
        };
        let path = self.dir.clone().or_else(|| Some(data()?.join("remit/dev")));
        path.context("there is no home folder; pass --dir")
    }
}

#[derive(Serialize, Deserialize)]
pub struct Session {
    pub admin_url: String,
    pub proxy_url: String,
    pub database_url: String,
    pub sidecar_token: String,
    /// A separate principal's for each role.
    pub tokens: BTreeMap<String, String>,
}

impl Session {
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE);
        let read = || Ok::<_, anyhow::Error>(serde_json::from_slice(&fs::read(&path)?)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn is_at(&self, url: &Url) -> bool {
        self.admin_url.parse().as_ref() == Ok(url)
    }

    pub fn token(&self, role: &str) -> Result<&str> {
        self.tokens.get(role).map(String::as_str).with_context(|| {
            let roles: Vec<_> = self.tokens.keys().map(String::as_str).collect();
            format!("there is no role `{role}`; choose from {}", roles.join(", "))
        })
    }
}
