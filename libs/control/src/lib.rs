//! Each operation once: authorise, lock, load, decide, write, audit.
