mod clients;
mod commands;
pub mod dev;
mod postgres;
mod project;
mod servers;
