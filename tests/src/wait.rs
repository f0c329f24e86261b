//! Waiting, with a deadline that only a real fault reaches.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// Generous, because tests share their machine with builds.
const PATIENCE: Duration = Duration::from_secs(90);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Awaits `work`, and fails the test if it never ends.
pub async fn within<T>(what: &str, work: impl Future<Output = T>) -> T {
    timeout(PATIENCE, work).await.unwrap_or_else(|_| panic!("gave up waiting: {what}"))
}

/// Polls until `probe` finds something.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        let mut pause = Duration::from_millis(5);
        loop {
            if let Some(found) = probe().await {
                return found;
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    };
    within(what, poll).await
}

/// Polls until `holds`.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}
