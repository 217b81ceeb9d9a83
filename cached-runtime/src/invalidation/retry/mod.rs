//! Invalidations that the store does not have yet, or that a failover could lose.

pub(super) mod backlog;
pub(super) mod compressed_batch;
pub(super) mod detached_queues;
pub(super) mod dispatcher;
pub(crate) mod exit;
pub(super) mod history;
pub(super) mod queue;
#[cfg(test)]
mod races;
pub(super) mod spill;
