//! Routes for link.

use crate::Routes;

pub fn routes() -> Routes {
    Routes::new()
}

/// Runs beside the listener until `app.shutdown` is cancelled.
pub async fn run(app: crate::App) {
    app.shutdown.cancelled().await;
}
