//! Memory: for open streams, under a flood of large bodies, and over time.

use std::{collections::BTreeMap, slice, time::Duration};

use futures_util::{StreamExt, future::join_all, stream};

use crate::{
    Options,
    load::Calls,
    peers::Peer,
    rig::Rig,
    system::{self, peak_mb, resident_mb},
    workloads::Workload,
};

pub async fn streams(options: &Options) {
    let workload = Workload::held();
    // A stream takes two sockets, in the proxy and here alike.
    let count = workload.connections.unwrap().min(system::most_open_files() / 2 - 100);
    println!("  {count} streams");
    let measure = async |name: &str, pid, calls: &Calls| {
        let before = resident_mb(pid);
        let open = async |turn| {
            let mut wire = calls.connect().await;
            calls.open(&mut wire, turn).await;
            wire
        };
        let _open: Vec<_> = stream::iter(0..count).map(open).buffer_unordered(64).collect().await;
        let each = (resident_mb(pid) - before) * 1024.0 / count as f64;
        println!("  {name:<10}{each:>7.1} KB a stream{:>8.1} MB in all", resident_mb(pid));
    };
    for &kind in &options.peers {
        let upstream = crate::upstream::Upstream::start(slice::from_ref(&workload));
        let peer = Peer::start(kind, &options.litellm, upstream.address, &workload).await;
        let calls = Calls::new(&workload, peer.address, slice::from_ref(&peer.key), false);
        measure(peer.name, peer.process.pid(), &calls).await;
    }
    let rig = Rig::start(slice::from_ref(&workload), 100).await;
    measure("Remit", rig.sidecar.pid(), &rig.calls[0]).await;
    rig.recorded(count).await;
}

pub async fn flood() {
    let rig = Rig::start(&[Workload::largest()], 100).await;
    let call = async |turn| {
        let mut wire = rig.calls[0].connect().await;
        match rig.calls[0].begin(&mut wire, turn).await {
            Ok(()) => wire.header("x-remit-reason").unwrap_or("allowed").to_owned(),
            Err(_) => "closed while sending".into(),
        }
    };
    let mut outcomes = BTreeMap::<_, usize>::new();
    for outcome in join_all((0..50).map(call)).await {
        *outcomes.entry(outcome).or_default() += 1;
    }
    println!("  peak {:.0} MB; {outcomes:?}", peak_mb(rig.sidecar.pid()));
}

pub async fn soak(options: &Options) {
    let rig =
        Rig::start(&[Workload::steady(5000), Workload { rate: Some(500), ..Workload::mcp() }], 100)
            .await;
    rig.pin().await;
    let tenth = Duration::from_secs_f64(options.soak_minutes * 6.0);
    for step in 1..=10 {
        let chats = rig.calls[0].drive(options.connections, tenth);
        let (chats, tools) = tokio::join!(chats, rig.calls[1].drive(8, tenth));
        let (calls, minutes) = (chats.len() + tools.len(), (tenth * step).as_secs_f64() / 60.0);
        rig.recorded(calls).await;
        let (all, heap) = (resident_mb(rig.sidecar.pid()), system::heap_mb(rig.sidecar.pid()));
        println!("  {minutes:>5.1} min{calls:>10} calls{all:>7.1} MB, of which heap{heap:>5.1}");
    }
}
