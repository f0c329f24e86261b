//! Operations on evidence.
