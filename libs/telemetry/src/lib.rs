//! Logs, metrics and traces for each part.
