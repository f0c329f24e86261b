//! The sidecar's life: start, serve, drain.

use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;
use pingora_core::server::{
    RunArgs, Server, ShutdownSignal, ShutdownSignalWatch, UnixShutdownSignalWatch,
    configuration::{Opt, ServerConf},
};
use remit_policy::refusal::Code;
use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
    sync::oneshot,
    time::timeout,
};
use tokio_util::task::TaskTracker;

use crate::{Args, Sidecar, link::Link, listener::Endpoint, spool::ship::Shipper};

/// For cut calls to say so, and again for the last of the ledger to reach admin.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Runs a sidecar until a signal stops it; the process should then exit. It builds its own runtimes.
pub fn run(args: Args) -> Result<()> {
    remit_host::allow_most_open_files();
    let endpoint = Endpoint::bind(&args)?;
    let (sidecar, link) = Sidecar::open(args)?;
    let monitor = crate::metrics::serve(sidecar)?;
    let conf = ServerConf {
        // A connection then stays on one thread, with that thread's connections to upstreams.
        work_stealing: false,
        upgrade_sock: sidecar.state.dir.join("upgrade.sock").display().to_string(),
        // pingora sleeps through its whole grace period, so it is not waited for: `drain` decides.
        grace_period_seconds: Some(u32::MAX.into()),
        ..ServerConf::default()
    };
    let mut server = Server::new_with_opt_and_conf(
        Opt { upgrade: sidecar.args.upgrade, ..Opt::default() },
        conf,
    );
    let (connections, (stop, stopping)) = (TaskTracker::new(), oneshot::channel());
    server.bootstrap();
    tracing::info!(url = endpoint.url, sidecar = %sidecar.state.secret.id(), "the sidecar is listening");
    server.add_service(endpoint.serve(sidecar, connections.clone()));
    let serve = || server.run(RunArgs { shutdown_signal: Box::new(Drain(Some(stop).into())) });
    std::thread::Builder::new().name("pingora".into()).spawn(serve)?;
    let chores = runtime::Builder::new_current_thread().enable_all().build()?;
    chores.spawn(monitor);
    chores.block_on(do_chores(sidecar, link, connections, stopping));
    chores.shutdown_background();
    Ok(())
}

/// Passes each signal to pingora as a graceful one, and tells the chores how long calls may take.
struct Drain(parking_lot::Mutex<Option<oneshot::Sender<ShutdownSignal>>>);

#[async_trait::async_trait]
impl ShutdownSignalWatch for Drain {
    async fn recv(&self) -> ShutdownSignal {
        let signal = UnixShutdownSignalWatch.recv().await;
        let graceful = match signal {
            ShutdownSignal::GracefulUpgrade => ShutdownSignal::GracefulUpgrade,
            _ => ShutdownSignal::GracefulTerminate,
        };
        self.0.lock().take().map(|stop| stop.send(signal));
        graceful
    }
}

async fn do_chores(
    sidecar: &'static Sidecar,
    link: Link,
    connections: TaskTracker,
    stopping: oneshot::Receiver<ShutdownSignal>,
) {
    // A quota on file size should fail a write, as a full disk does, and not end the process.
    signal(SignalKind::from_raw(Signal::SIGXFSZ as i32)).ok();
    let mut shipper = Shipper::new(&sidecar.spool, &sidecar.admin);
    // They share one task, so that a panic in any ends the process: without them it must not serve.
    let chores = async {
        tokio::join!(
            link.run(),
            sidecar.keep_time(),
            sidecar.spool.keep_synced(),
            sidecar.budgets.keep_reviewed(sidecar),
            shipper.run(),
        )
    };
    tokio::select! {
        _ = chores => {}
        () = drain(sidecar, connections, stopping) => {}
    }
    sidecar.peers.stop().await;
    timeout(LAST_WORDS, sidecar.budgets.review(sidecar, true)).await.ok();
    sidecar.save_freshness();
    if let Err(error) =
        timeout(LAST_WORDS, shipper.finish()).await.unwrap_or_else(|late| Err(late.into()))
    {
        tracing::warn!("the next start will ship the rest of the ledger: {error:#}");
    }
}

async fn drain(
    sidecar: &Sidecar,
    connections: TaskTracker,
    stopping: oneshot::Receiver<ShutdownSignal>,
) {
    let patience = match stopping.await {
        Ok(ShutdownSignal::GracefulTerminate | ShutdownSignal::GracefulUpgrade) => {
            sidecar.args.drain_timeout
        }
        _ => 0,
    };
    if timeout(Duration::from_secs(patience.into()), connections.wait()).await.is_err() {
        tracing::warn!(calls = sidecar.open.count(), "cutting the calls that are still open");
        sidecar.open.cut_unless(|_| {
            Err(Code::PolicyUnavailable.because("The sidecar is stopping. Try again."))
        });
        timeout(LAST_WORDS, connections.wait()).await.ok();
    }
}
