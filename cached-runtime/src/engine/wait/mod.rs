//! Phase 2: shares another caller's load, or waits for a permit or a lock.

pub(super) mod deadlock;
pub(super) mod waiter;
