//! Routes for gates.

use crate::Routes;

pub fn routes() -> Routes {
    Routes::new()
}
