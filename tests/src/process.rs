//! Real processes, which end with the test that started them.

use std::{
    env,
    ffi::OsStr,
    fs,
    net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Mutex,
    thread,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::net::TcpStream;
use uuid::Uuid;

use crate::{eventually, until, within};

/// An address that stays free for this process, even while its server restarts.
pub fn free_address() -> SocketAddr {
    // The kernel hands out ports above this range, and other tests skip one whose UDP twin we hold.
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    loop {
        let port = 20_000 + (Uuid::new_v4().as_u128() % 12_000) as u16;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        if let Ok(claim) = UdpSocket::bind(address)
            && TcpListener::bind(address).is_ok()
        {
            CLAIMS.lock().unwrap().push(claim);
            return address;
        }
    }
}

/// The folder of the running build, such as `target/debug`.
pub fn build_dir() -> PathBuf {
    let program = env::current_exe().unwrap();
    program.ancestors().skip(1).find(|dir| !dir.ends_with("deps")).unwrap().into()
}

/// The `remit` binary with these arguments, and none of the caller's settings.
pub fn remit(args: &[&str]) -> Command {
    let program = build_dir().join("remit");
    assert!(program.exists(), "{} is not built: pass --workspace", program.display());
    let mut command = command(program);
    command.args(args).env("XDG_DATA_HOME", "/nonexistent");
    command
}

/// Runs a Python script or module with the pinned clients. Paths are relative to `tests/`.
pub fn python(args: &[&str]) -> Command {
    client_command(tests_dir().join(".venv/bin/python"), args)
}

/// Runs a Node script with the pinned clients. Paths are relative to `tests/`.
pub fn node(args: &[&str]) -> Command {
    client_command(tests_dir().join(".programs/node"), args)
}

fn client_command(program: impl AsRef<OsStr>, args: &[&str]) -> Command {
    let installed = Command::new(tests_dir().join("../scripts/install-clients")).status().unwrap();
    assert!(installed.success(), "cannot install the clients");
    let mut command = command(program);
    command.args(args).current_dir(tests_dir());
    command
}

pub fn tests_dir() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A command that inherits no key, proxy or other setting from whoever runs the tests.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let kept = ["PATH", "HOME", "TMPDIR", "RUST_BACKTRACE", "REMIT_LOG"];
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| kept.iter().any(|kept| name == kept)));
    command.stdin(Stdio::null());
    command
}

/// Runs a command to its end.
pub async fn run(command: &mut Command) -> Finished {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = tokio::process::Command::from(std::mem::replace(child, Command::new("")));
    let what = format!("{:?} exits", child.as_std());
    let output = within(&what, child.kill_on_drop(true).output()).await.unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into();
    Finished {
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Asserts success, and gives standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "\n{}\n{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        let stdout = self.ok();
        serde_json::from_str(&stdout).unwrap_or_else(|_| panic!("not JSON: {stdout}"))
    }

    /// Asserts failure, and gives standard error.
    #[track_caller]
    pub fn failed(self) -> String {
        assert!(self.code.is_some_and(|code| code != 0 && code != 101), "{self:#?}");
        self.stderr
    }
}

/// A server. Dropping it kills it, and prints its log if the test is failing.
pub struct Process {
    /// Change it to restart with other flags or variables.
    pub command: Command,
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let log = tempfile::Builder::new().append(true).tempfile().unwrap();
        let sink = || log.as_file().try_clone().unwrap();
        let child = command.stdout(sink()).stderr(sink()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self { command, child, log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and error, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// SIGTERM, then waits.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.exited().await
    }

    pub async fn exited(&mut self) -> ExitStatus {
        eventually("the process exits", async || self.child.try_wait().unwrap()).await
    }

    /// Kills it if it still runs, and starts it again.
    pub fn respawn(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap();
    }

    /// Polls until `holds`, and fails at once if the process exits first.
    pub async fn until(&mut self, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        until(what, async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "exited before: {what}");
            holds().await
        })
        .await;
    }

    pub async fn listening(&mut self, address: SocketAddr) {
        self.until("it listens", async || TcpStream::connect(address).await.is_ok()).await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let name = self.command.get_args().next().unwrap_or_default();
            eprintln!("--- log of {:?} {name:?}\n{}", self.command.get_program(), self.log());
        }
    }
}
