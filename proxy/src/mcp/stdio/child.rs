//! A server's process: started with a clean environment, read line by line, and always reaped.

use std::{io, process::Stdio, sync::Arc, time::Duration};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use remit_policy::refusal::{Code, Refusal};
use remit_protocols::mcp::MAX_MESSAGE_BYTES;
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStderr, ChildStdin, ChildStdout, Command},
    sync::mpsc,
    time::timeout,
};

use crate::{
    catalogs::Peer,
    upstream::credential::{self, Secret},
};

/// All that a server gets of the sidecar's environment, which holds its token and every secret.
const INHERITED: [&str; 9] =
    ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TMPDIR", "TZ"];
/// How long a server has to exit once its input is closed, and again after `SIGTERM`.
const GRACE: Duration = Duration::from_secs(1);
const MAX_LOG_LINE_BYTES: usize = 4096;

pub struct Process {
    child: tokio::process::Child,
    /// Launchers such as `npx` run the server as a child of their own, in this group.
    group: Pid,
}

pub struct Pipes {
    pub input: ChildStdin,
    pub output: BufReader<ChildStdout>,
}

impl Process {
    pub fn start(peer: &Peer) -> Result<(Self, Pipes), Refusal> {
        let variable = format!("REMIT_STDIO_{}", credential::variable_suffix(peer.name()));
        let words = std::env::var(&variable).ok().and_then(|line| shlex::split(&line));
        let mut words = words.unwrap_or_default().into_iter().peekable();
        let assigns =
            |word: &String| word.split_once('=').is_some_and(|(name, _)| !name.contains('/'));
        let settings: Vec<_> = std::iter::from_fn(|| words.next_if(assigns)).collect();
        let program = words.next().ok_or_else(|| {
            peer.failed(format!(
                "this sidecar has no command for it. Set {variable}, with quotes balanced"
            ))
        })?;
        let secret = peer.secret().transpose().map_err(|error| {
            Code::SecretMissing.because(format!("{} cannot be started: {error:#}.", peer.name()))
        })?;
        let mut command = Command::new(program);
        command.args(words).env_clear();
        command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        let named = peer.upstream.config.credential.iter().zip(&secret);
        command.envs(named.map(|(named, secret)| (&named.secret, &secret.text)));
        command.envs(settings.iter().filter_map(|word| word.split_once('=')));
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let cannot_start =
            |error| peer.failed(format!("the command in {variable} cannot be started: {error}"));
        let mut child = command.spawn().map_err(cannot_start)?;
        let (Some(id), Some(input), Some(output), Some(errors)) =
            (child.id(), child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("a new child has an id and the pipes that were asked for");
        };
        tokio::spawn(log(peer.name().to_owned(), errors, secret));
        let group = Pid::from_raw(id.cast_signed());
        Ok((Self { child, group }, Pipes { input, output: BufReader::new(output) }))
    }

    /// Resolves a moment after the process has exited, even if something else holds its pipes.
    pub async fn exited(&mut self) {
        self.child.wait().await.ok();
        tokio::time::sleep(GRACE / 4).await;
    }

    /// Waits for a process whose input is closed, insisting if need be. Says how it ended.
    pub async fn reap(mut self) -> String {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            if timeout(GRACE, self.child.wait()).await.is_err() {
                killpg(self.group, signal).ok();
            }
        }
        self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        killpg(self.group, Signal::SIGKILL).ok();
    }
}

/// Writes each message on a line of its own, until there are no more or the server stops reading.
pub async fn write(mut input: ChildStdin, mut messages: mpsc::Receiver<String>) -> io::Result<()> {
    while let Some(message) = messages.recv().await {
        // In valid JSON a line break is only spacing. Here it would start an unchecked message.
        let mut line = message.into_bytes();
        line.iter_mut().filter(|byte| matches!(byte, b'\r' | b'\n')).for_each(|byte| *byte = b' ');
        line.push(b'\n');
        input.write_all(&line).await?;
    }
    Ok(())
}

/// The next line, or `None` at the end or at one that is too long to be a message.
pub async fn read(output: &mut BufReader<ChildStdout>) -> Option<Vec<u8>> {
    piece(output, MAX_MESSAGE_BYTES).await.filter(|line| line.len() < MAX_MESSAGE_BYTES)
}

async fn piece(pipe: &mut (impl AsyncBufRead + Unpin), most: usize) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    let length = pipe.take(most as u64).read_until(b'\n', &mut line).await.ok()?;
    (length > 0).then_some(line)
}

/// A server blocks once nobody reads its stderr.
async fn log(upstream: String, errors: ChildStderr, secret: Option<Arc<Secret>>) {
    let (mut errors, mut at_start) = (BufReader::new(errors), true);
    while let Some(piece) = piece(&mut errors, MAX_LOG_LINE_BYTES).await {
        // A line that was cut could hold half a secret, which would not be masked.
        let at_end = piece.len() < MAX_LOG_LINE_BYTES;
        if std::mem::replace(&mut at_start, at_end) && at_end {
            let masked = secret.as_ref().and_then(|secret| secret.mask(&piece));
            let line =
                String::from_utf8_lossy(masked.as_deref().unwrap_or(&piece).trim_ascii_end());
            tracing::debug!(upstream, "stderr: {line:?}");
        }
    }
}
