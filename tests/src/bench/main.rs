//! Measures the real sidecar, with every check and the ledger on, beside plain proxies.
//!
//! The proxy under test has one core to itself. The load and the upstream share another, where
//! admin and PostgreSQL get the time that is left. Proxies take turns, and each figure is the
//! median of its rounds.
#![allow(clippy::unwrap_used, reason = "a panic is how a measurement fails")]

mod compare;
mod fleet;
mod ledger;
mod load;
mod memory;
mod peers;
mod registry;
mod rig;
mod system;
mod upstream;
mod wire;
mod worker;
mod workloads;

use std::{path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum};
use peers::Kind;
use workloads::Workload;

#[derive(Parser)]
struct Options {
    #[arg(default_values = ["chat-1k", "chat-48k"])]
    scenarios: Vec<Scenario>,
    /// The length of a round
    #[arg(long, default_value_t = 3.0)]
    seconds: f64,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    #[arg(long, default_value_t = 64)]
    connections: usize,
    /// What to measure beside Remit. Give none to measure it alone
    #[arg(long, value_delimiter = ',', num_args = 0..=1, default_value = "nginx,haproxy")]
    peers: Vec<Kind>,
    /// LiteLLM's program, for `--peers litellm`
    #[arg(long, default_value = "litellm")]
    litellm: PathBuf,
    /// promptfoo's program, to measure beside a gate
    #[arg(long)]
    promptfoo: Option<PathBuf>,
    /// The length of the soak
    #[arg(long, default_value_t = 30.0)]
    soak_minutes: f64,
    /// The size of the ledger
    #[arg(long, default_value_t = 10_000_000)]
    calls: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// A 1 KB chat
    #[value(name = "chat-1k")]
    Chat1k,
    /// A 48 KB conversation
    #[value(name = "chat-48k")]
    Chat48k,
    /// A 1 KB Anthropic message
    Messages,
    /// An MCP `tools/call`
    Mcp,
    /// 1 MB with an image
    Image,
    /// Pinned instructions and 30 functions
    Pinned,
    /// Streamed events, paced as a model sends them
    Events,
    /// Each protocol, plain and streamed, against the OpenAI path
    Protocols,
    /// An MCP call and a chat, without and with ten rules and four limits
    Rules,
    /// Latency at a fixed 5,000 calls a second
    Latency,
    /// 10 applications, then 10,000 with 100,000 keys
    Scale,
    /// Memory for 10,000 open streams
    Streams,
    /// Memory when 50 bodies of the largest size arrive at once
    Flood,
    /// Memory over a long run
    Soak,
    /// From start to ready
    Start,
    /// A suspension with 100 sidecars
    Suspend,
    /// A small gate and a large one, on an instant model
    Gate,
    /// A recertification pass over 10,000 applications
    Recertify,
    /// 50,000 jobs that are due at once
    Backlog,
    /// 1,000 sidecars connecting at once
    Reconnect,
    /// Ingest, then pages and summaries
    Ledger,
    /// Sampling and replay over a million calls
    Replay,
    /// Routes, pages and commands, with 100 and 10,000 applications
    Registry,
}

impl Options {
    fn round(&self) -> Duration {
        Duration::from_secs_f64(self.seconds)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let options = &Options::parse();
    if !system::priorities_hold() {
        println!(
            "PostgreSQL will delay the load. Run: sudo sysctl kernel.sched_autogroup_enabled=0"
        );
    }
    for scenario in &options.scenarios {
        let name = scenario.to_possible_value().unwrap();
        println!("\n{}: {}", name.get_name(), name.get_help().unwrap());
        system::unpin();
        match scenario {
            Scenario::Chat1k => compare::peers(options, Workload::chat(1 << 10)).await,
            Scenario::Chat48k => compare::peers(options, Workload::chat(48 << 10)).await,
            Scenario::Messages => compare::peers(options, Workload::messages()).await,
            Scenario::Mcp => compare::peers(options, Workload::mcp()).await,
            Scenario::Image => compare::peers(options, Workload::image()).await,
            Scenario::Pinned => compare::peers(options, Workload::pinned()).await,
            Scenario::Events => compare::peers(options, Workload::events()).await,
            Scenario::Rules => compare::controls(options).await,
            Scenario::Latency => compare::peers(options, Workload::steady(5000)).await,
            Scenario::Protocols => compare::protocols(options).await,
            Scenario::Scale => fleet::scale(options).await,
            Scenario::Start => fleet::start().await,
            Scenario::Suspend => fleet::suspend().await,
            Scenario::Reconnect => ledger::reconnect().await,
            Scenario::Ledger => ledger::ledger(options).await,
            Scenario::Replay => ledger::replay().await,
            Scenario::Gate => worker::gate(options).await,
            Scenario::Recertify => worker::recertify().await,
            Scenario::Backlog => worker::backlog().await,
            Scenario::Registry => registry::run().await,
            Scenario::Streams => memory::streams(options).await,
            Scenario::Flood => memory::flood().await,
            Scenario::Soak => memory::soak(options).await,
        }
    }
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
