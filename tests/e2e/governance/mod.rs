//! The registry, reviews, releases and the lifecycle.
