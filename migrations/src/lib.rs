//! The database schema, embedded.
