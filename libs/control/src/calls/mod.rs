//! Operations on calls.
