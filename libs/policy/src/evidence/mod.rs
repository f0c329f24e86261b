//! The audit chain, runs and replay.
