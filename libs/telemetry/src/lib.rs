//! What the sidecar, admin and the worker share in order to be watched: a listener for metrics and
//! probes, and the export of traces.

mod metrics;
mod monitor;
pub mod traces;

pub use metrics::{Durations, Metrics};
pub use monitor::{Monitor, MonitorArgs, Monitored};
pub use opentelemetry;
