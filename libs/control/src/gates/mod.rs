//! Operations on gates.
