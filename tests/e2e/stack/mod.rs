mod clients;
mod commands;
mod dev;
mod postgres;
mod project;
mod servers;
