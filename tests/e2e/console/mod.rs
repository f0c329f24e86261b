//! The console, in a real browser and over plain HTTP.

mod access;
mod administration;
mod applications;
mod inbox;
mod journey;
mod oidc;
mod sessions;
mod site;
