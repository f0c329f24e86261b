//! Background jobs: gates, replay, recertification and retention.
