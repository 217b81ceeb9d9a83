//! Invalidations that wait for the end of a `transaction` or a `refresh`.

use std::sync::Arc;

use parking_lot::Mutex;

use super::pending::Pending;
use super::write_set::WriteSet;
use crate::invalidation::invalidator::Delivery;
use crate::key::KeySpace;
use crate::store::layout::PendingCommit;

/// `None` once the scope has ended.
pub(crate) struct Deferred(Mutex<Option<Held>>);

#[derive(Default)]
struct Held {
    invalidations: Vec<Pending>,
    /// Of the first `indexed_count` invalidations. Only an `external` function needs it.
    write_set: WriteSet,
    indexed_count: usize,
}

impl Deferred {
    pub fn is_open(&self) -> bool {
        self.0.lock().is_some()
    }

    pub fn inspect(&self, visit: impl FnMut(&Pending)) {
        self.0.lock().iter().flat_map(|held| &held.invalidations).for_each(visit);
    }

    /// Has `other` hold all that this does, too.
    pub fn copy_to(&self, other: &Self) {
        let mut copies = Vec::new();
        self.inspect(|pending| copies.push(pending.duplicate()));
        copies.into_iter().for_each(|copy| drop(other.hold(copy)));
    }

    /// Gives the invalidation back if the scope has ended.
    pub fn hold(&self, pending: Pending) -> Option<Pending> {
        let Some(held) = &mut *self.0.lock() else { return Some(pending) };
        held.invalidations.push(pending);
        None
    }

    /// Whether it holds the invalidation of any of these entries or versions.
    pub fn covers_any<'a>(
        &self,
        space: &KeySpace,
        names: impl IntoIterator<Item = &'a str>,
    ) -> bool {
        let Some(held) = &mut *self.0.lock() else { return false };
        for pending in &held.invalidations[held.indexed_count..] {
            held.write_set.add(
                &pending.invalidator.sender().root,
                pending.targets.iter().map(|target| &target.name),
                &pending.sweeps,
            );
        }
        held.indexed_count = held.invalidations.len();
        names.into_iter().any(|name| held.write_set.covers(space, name))
    }
}

/// Ends a [`Deferred`]. Dropping it queues the invalidations.
pub(crate) struct DeferringScope(pub Arc<Deferred>);

impl DeferringScope {
    pub fn new() -> Self {
        Self(Arc::new(Deferred(Mutex::new(Some(Held::default())))))
    }

    pub async fn release(self, pending_commit: PendingCommit) -> Delivery {
        let mut all = self.take();
        all.iter_mut().for_each(|pending| {
            pending.pending_commit = pending.pending_commit.and(pending_commit)
        });
        Pending::deliver_all(all).await
    }

    fn take(&self) -> Vec<Pending> {
        let held = self.0.0.lock().take();
        held.map(|held| held.invalidations).unwrap_or_default()
    }
}

impl Drop for DeferringScope {
    fn drop(&mut self) {
        // Dropped one by one, each would start timers of its own.
        drop(Pending::merge_all(self.take().into_iter().filter(|pending| !pending.is_queued)));
    }
}
