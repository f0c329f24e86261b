//! A network between two servers, which can be made to lose everything.

use std::net::SocketAddr;

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

pub struct Relay {
    pub address: SocketAddr,
    parted: watch::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, (parted, watcher)) = (listener.local_addr().unwrap(), watch::channel(false));
        let task = tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(carry(near, target, watcher.clone()));
            }
        });
        Self { address, parted, _task: AbortOnDropHandle::new(task) }
    }

    /// Nothing passes and nothing is refused. The connections that this catches never recover.
    pub fn part(&self) {
        self.parted.send_replace(true);
    }

    pub fn heal(&self) {
        self.parted.send_replace(false);
    }
}

async fn carry(mut near: TcpStream, target: SocketAddr, mut parted: watch::Receiver<bool>) {
    let Ok(mut far) = TcpStream::connect(target).await else { return };
    near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
    tokio::select! {
        biased;
        _ = parted.wait_for(|parted| *parted) => {}
        _ = copy_bidirectional(&mut near, &mut far) => return,
    }
    std::future::pending().await
}
