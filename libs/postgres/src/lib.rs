//! A private PostgreSQL server: the system's programs on a folder of ours, reached over loopback
//! with a password, and stopped when its owner exits in any way.

mod cluster;

use std::{
    fs,
    net::{Ipv4Addr, TcpListener},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};

use cluster::Cluster;

/// Long enough to recover from a crash on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(5);

/// Runs its arguments until standard input closes, which happens even if we are killed.
/// SIGINT is PostgreSQL's fast shutdown; SIGTERM would wait for clients.
const TETHER: &str = r#"
"$@" </dev/null & server=$!
{ (read -r _; kill -INT $server) <&9 & } 9<&0
watcher=$!
wait $server
kill $watcher 2>/dev/null
wait
"#;

pub struct Postgres {
    /// As the plain role that owns the database, to which row security applies.
    pub url: String,
    pub superuser_url: String,
    tether: Child,
}

/// Makes a cluster in `dir`, unless one is there.
pub fn create(dir: &Path) -> Result<()> {
    Cluster::open(dir).map(drop)
}

impl Postgres {
    /// Serves the cluster in `dir`, making it if need be. Port 0 takes a free one.
    /// Each setting is `name=value`.
    pub fn start(dir: &Path, port: u16, settings: &[&str]) -> Result<Self> {
        let cluster = Cluster::open(dir)?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?.local_addr()?.port();
        // We hold the folder's lock, so this was left by a crash, and its pid may be another's now.
        let pid_file = dir.join("data/postmaster.pid");
        let _ = fs::remove_file(&pid_file);

        let mut command = cluster.command("/bin/sh")?;
        command.args(["-c", TETHER, "sh"]).arg(cluster.program("postgres"));
        command.arg("-D").arg(cluster.inside("data")).args(["-p", &port.to_string()]);
        for setting in
            ["listen_addresses=127.0.0.1", "unix_socket_directories="].iter().chain(settings)
        {
            command.args(["-c", setting]);
        }
        let (url, superuser_url) = (cluster.url("remit", port)?, cluster.url("postgres", port)?);
        // In a group of its own, Ctrl-C does not stop it before its clients.
        let tether = command.stdin(Stdio::piped()).process_group(0).spawn()?;
        let mut server = Self { url, superuser_url, tether };

        let deadline = Instant::now() + PATIENCE;
        let ready = |status: String| status.lines().any(|line| line.trim() == "ready");
        while !fs::read_to_string(&pid_file).is_ok_and(ready) {
            if !server.is_running() {
                bail!("PostgreSQL did not start: {}", cluster.last_words());
            }
            ensure!(Instant::now() < deadline, "PostgreSQL is not ready: {}", cluster.last_words());
            sleep(POLL);
        }
        Ok(server)
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.tether.try_wait(), Ok(None))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes standard input first.
        let _ = self.tether.wait();
    }
}
