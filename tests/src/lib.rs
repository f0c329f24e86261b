//! End-to-end tests, their mock upstreams and the benchmark.
