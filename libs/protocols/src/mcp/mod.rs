//! The Model Context Protocol, in every revision: what a client's message asks for, how to refuse
//! it, and what a server's messages may show.

mod events;
mod message;
mod refusal;
mod request;
mod review;
#[cfg(test)]
mod tests;

pub(crate) use events::is_noise;
pub use events::{Edit, Events, MAX_MESSAGE_BYTES, unreadable};
pub(crate) use message::member;
pub use message::{Message, Messages, Outcome};
pub use refusal::{METHOD_NOT_FOUND, Rejection, error_code, error_status};
pub use request::check_headers;
pub use review::{Guard, align, review};

pub const SESSION_HEADER: &str = "mcp-session-id";
pub const VERSION_HEADER: &str = "mcp-protocol-version";
pub const METHOD_HEADER: &str = "mcp-method";
/// In `_meta`, on every request since revisions stopped having a handshake.
pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
