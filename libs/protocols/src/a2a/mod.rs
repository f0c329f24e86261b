//! The Agent2Agent protocol, 1.0 and 0.3, over JSON-RPC and REST.

mod card;
mod refusal;
mod request;
mod review;
#[cfg(test)]
mod tests;

pub use card::{CARD_PATHS, Card, Interface};
pub use refusal::Wire;
pub use request::{Ask, Operation};
pub use review::{Guard, review};
