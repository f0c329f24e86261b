//! The sidecar that checks and forwards every call.
