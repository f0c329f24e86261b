//! Routes for the registry and its governance.

mod access;

use crate::Routes;

pub fn routes() -> Routes {
    access::routes()
}
