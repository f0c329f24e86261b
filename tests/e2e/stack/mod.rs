mod postgres;
mod servers;
