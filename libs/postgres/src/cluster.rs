//! A cluster's folder, and how to run PostgreSQL's programs on it.

use std::{
    env,
    ffi::OsStr,
    fs::{self, DirBuilder, File},
    io::Write,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{
            fs::{DirBuilderExt, MetadataExt, chown},
            process::CommandExt,
        },
    },
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
    thread::sleep,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Uid, User, dup};
use uuid::Uuid;

use crate::{PATIENCE, POLL};

const OLDEST_SUPPORTED: u32 = 15;

pub struct Cluster {
    dir: PathBuf,
    programs: PathBuf,
    /// The folder, open and locked. Children inherit it, so the lock lasts as long as any of them.
    handle: OwnedFd,
}

impl Cluster {
    pub fn open(dir: &Path) -> Result<Self> {
        let dir = path::absolute(dir)?;
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&dir);
        made.with_context(|| format!("cannot make {}", dir.display()))?;
        // PostgreSQL refuses to run as root, so its programs run as the folder's owner.
        if Uid::effective().is_root() && dir.metadata()?.uid() == 0 {
            let user = ["postgres", "nobody"].iter().find_map(|name| User::from_name(name).ok()?);
            let user = user.context("there is no user `postgres` or `nobody` to run PostgreSQL")?;
            chown(&dir, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
        }
        let folder = File::open(&dir).with_context(|| format!("cannot open {}", dir.display()))?;
        // A server whose owner was just killed is still shutting down.
        let deadline = Instant::now() + PATIENCE;
        while folder.try_lock().is_err() {
            ensure!(Instant::now() < deadline, "another PostgreSQL is using {}", dir.display());
            sleep(POLL);
        }
        let version = fs::read_to_string(dir.join("data/PG_VERSION")).ok();
        let programs = find_programs(version.as_deref().map(str::trim))?;
        let cluster = Self { dir, programs, handle: dup(folder)? };
        if !cluster.dir.join("data").exists() {
            cluster.initialise()?;
        }
        Ok(cluster)
    }

    /// Works under another name, so that an interrupted attempt is never taken for a cluster.
    fn initialise(&self) -> Result<()> {
        let _ = fs::remove_dir_all(self.dir.join("new"));
        let mut sql = String::from("CREATE ROLE remit LOGIN\nCREATE DATABASE remit OWNER remit\n");
        for role in ["remit", "postgres"] {
            let password = Uuid::new_v4().simple().to_string();
            sql += &format!("ALTER ROLE {role} PASSWORD '{password}'\n");
            fs::write(self.password_file(role), password)?;
        }
        let options =
            ["-U", "postgres", "--auth=reject", "-E", "UTF8", "--no-locale", "--wal-segsize=4"];
        self.run("initdb", &options, "")?;
        self.run("postgres", &["--single", "-c", "exit_on_error=on", "postgres"], &sql)?;
        fs::write(self.dir.join("new/pg_hba.conf"), "host all all 127.0.0.1/32 password\n")?;
        Ok(fs::rename(self.dir.join("new"), self.dir.join("data"))?)
    }

    fn run(&self, program: &str, options: &[&str], input: &str) -> Result<()> {
        let mut command = self.command(self.program(program))?;
        command.args(options).env("PGDATA", self.inside("new")).stdin(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        let sent = child.stdin.take().context("no input")?.write_all(input.as_bytes());
        ensure!(child.wait()?.success(), "{program} failed: {}", self.last_words());
        Ok(sent?)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = Command::new(program);
        // Our environment may hold upstream secrets.
        command.env_clear().current_dir("/").stdout(Stdio::null());
        command.stderr(File::create(self.dir.join("log"))?);
        if Uid::effective().is_root() {
            let owner = self.dir.metadata()?;
            command.uid(owner.uid()).gid(owner.gid());
        }
        Ok(command)
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.programs.join(name)
    }

    /// A path in the folder, as a child can reach it. Root's folders are often closed to other
    /// users, so its children go in through the handle.
    pub fn inside(&self, name: &str) -> PathBuf {
        if Uid::effective().is_root() {
            return format!("/proc/self/fd/{}/{name}", self.handle.as_raw_fd()).into();
        }
        self.dir.join(name)
    }

    pub fn url(&self, role: &str, port: u16) -> Result<String> {
        let password = fs::read_to_string(self.password_file(role))?;
        Ok(format!("postgres://{role}:{password}@127.0.0.1:{port}/remit"))
    }

    fn password_file(&self, role: &str) -> PathBuf {
        self.dir.join(format!("{role}.password"))
    }

    pub fn last_words(&self) -> String {
        let path = self.dir.join("log");
        let log = fs::read_to_string(&path).unwrap_or_default();
        let cause = log.lines().find(|line| line.contains("FATAL") || line.contains("error"));
        format!("{} (see {})", cause.unwrap_or("no cause given"), path.display())
    }
}

/// The newest installation, or the one whose major version made the cluster.
fn find_programs(version: Option<&str>) -> Result<PathBuf> {
    let on_path = env::var_os("PATH").unwrap_or_default();
    let packaged = ["/usr/lib/postgresql", "/usr", "/opt/homebrew/opt", "/usr/local/opt"];
    let packaged = packaged.iter().flat_map(fs::read_dir).flatten().flatten();
    let folders = packaged.map(|entry| entry.path().join("bin")).chain(env::split_paths(&on_path));
    let installed = folders.filter_map(|folder| {
        let server = folder.join("postgres").canonicalize().ok()?;
        let banner = Command::new(&server).arg("--version").output().ok()?.stdout;
        let banner = String::from_utf8_lossy(&banner);
        let major = banner.split(|c: char| !c.is_ascii_digit()).find_map(|n| n.parse().ok())?;
        Some((major, server.parent()?.to_owned()))
    });
    let fits = |major: u32| version.map_or(major >= OLDEST_SUPPORTED, |v| v == major.to_string());
    let (_, folder) = installed.filter(|(major, _)| fits(*major)).max().with_context(|| {
        let wanted = version.map_or(format!("{OLDEST_SUPPORTED} or later"), String::from);
        format!("PostgreSQL {wanted} is not installed; install `postgresql`, or put its programs on PATH")
    })?;
    Ok(folder)
}
