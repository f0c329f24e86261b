//! The console, in a real browser and over plain HTTP.

mod administration;
mod inbox;
mod oidc;
mod sessions;
