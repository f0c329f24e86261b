//! Wire formats: what a call names, its usage and its error envelope.

pub mod a2a;
pub mod chat;
pub mod head;
pub mod http1;
pub mod json;
pub mod mcp;
pub mod media;
mod meter;
mod models;
mod multipart;
mod reading;
pub mod refusal;
mod request;
pub mod sse;
mod tool;

pub use meter::{Dialect, Meter, aws_frame};
pub use models::{ModelList, filter_models};
pub use reading::{Reading, Reply, read};
pub use refusal::refuse;
pub use request::Request;

#[cfg(test)]
mod tests;
