//! The HTTP API and the sidecar link.
