//! Gets invalidations to the store: at once where it answers, and from a queue where it does not.
//!
//! A writer collects its `target`s in a `pending` invalidation. The `invalidator` gives them to the
//! `dispatcher`, which has the `sender` send them, and notes in the `backlog` both what did not
//! arrive (the `queue`) and what a failover could lose (the `history`).

mod invalidator;
mod portable;
mod retry;
mod scope;
mod send;
mod target;

pub use invalidator::Delivery;
pub(crate) use invalidator::Invalidator;
pub use portable::{Invalidation, Part};
pub(crate) use retry::backlog::{Backlog, Snapshot};
pub(crate) use retry::exit;
pub(crate) use scope::deferred::{Deferred, DeferringScope};
pub(crate) use scope::failure::get_pending_commit_after;
pub(crate) use scope::pending::Pending;
pub(crate) use scope::write_set::ActiveWriter;
pub(crate) use send::sender::GROUP_SETTLING;
pub(crate) use send::tag_log::TagLogs;
pub(crate) use target::{Sweep, Target};
