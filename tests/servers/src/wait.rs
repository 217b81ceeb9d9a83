//! Bounded polling.

use std::thread;
use std::time::{Duration, Instant};

/// Long enough for a busy machine: it only matters once something has gone wrong.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);

/// Polls `condition` until it holds. Panics after 30 seconds, naming `what`.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    let mut pause = Duration::from_millis(1);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting: {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}
