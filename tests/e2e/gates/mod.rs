//! Suites, gates and the worker.
