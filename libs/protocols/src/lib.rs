//! Wire formats: what a call names, its usage and its error envelope.

pub mod a2a;
pub mod head;
pub mod json;
pub mod mcp;
pub mod refusal;
mod request;
pub mod sse;

pub use refusal::refuse;
pub use request::Request;
