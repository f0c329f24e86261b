//! `dev.json`, which tells client commands where a running `remit dev` is.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tempfile::NamedTempFile;
use url::Url;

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
    pub fn path(dir: &Path) -> PathBuf {
        dir.join("dev.json")
    }

    pub fn read(dir: &Path) -> Result<Self> {
        read_json(&Self::path(dir))
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        write_private(&Self::path(dir), self)
    }

    pub fn remove(dir: &Path) {
        let _ = fs::remove_file(Self::path(dir));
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

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The file appears whole, and only its owner can read it.
pub fn write_private(path: &Path, value: &impl Serialize) -> Result<()> {
    let write = || {
        let file = NamedTempFile::new_in(path.parent().context("no folder")?)?;
        fs::write(&file, serde_json::to_string_pretty(value)? + "\n")?;
        file.as_file().sync_all()?;
        anyhow::Ok(file.persist(path)?)
    };
    write().map(drop).with_context(|| format!("cannot write {}", path.display()))
}
