//! The sidecar's decisions, transport and behaviour under faults.
