//! The console, in a real browser and over plain HTTP.

mod sessions;
