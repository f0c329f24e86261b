//! Suites, their assertions, and the verdict of a gate.
