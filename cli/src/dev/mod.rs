//! `remit dev`: the whole of Remit on one machine.

mod session;

pub use session::{Folder, Session};
