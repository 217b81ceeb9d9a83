//! A writer's invalidations, which are made however the writer ends.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tracing::Instrument;

use super::deferred::Deferred;
use crate::clock::millis;
use crate::invalidation::invalidator::{Delivery, Invalidator};
use crate::invalidation::target::{Sweep, Target};
use crate::key::Name;
use crate::store::layout::{IdHash, PendingCommit};

/// A dropped writer's commit may still be on its way to the database. Its pending-commit marker sees to
/// that, and these repeats are for a record that is evicted, and for filters, which have none.
const AFTER_A_DROP: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(3)];

pub(crate) struct Pending {
    pub(crate) invalidator: Arc<Invalidator>,
    transaction: Option<Arc<Deferred>>,
    pub targets: Vec<Target>,
    /// In place of the names that only the writer's result would have told.
    pub sweeps: Vec<Sweep>,
    pub again_after: Option<Duration>,
    /// From how the writer ended.
    pub pending_commit: PendingCommit,
    /// From the writer's arguments. It does not apply inside a transaction, whose end is known.
    pub pending_commit_unless_deferred: PendingCommit,
    /// An id for the filter that is the one target, which is deleted only if this cannot be added.
    pub(crate) insertion: Option<IdHash>,
    /// Whether the targets are in the queue already, so that dropping this loses nothing.
    pub(crate) is_queued: bool,
}

impl Pending {
    pub fn new(invalidator: Arc<Invalidator>, transaction: Option<Arc<Deferred>>) -> Self {
        Self {
            invalidator,
            transaction,
            targets: Vec::new(),
            sweeps: Vec::new(),
            again_after: None,
            pending_commit: PendingCommit::NONE,
            pending_commit_unless_deferred: PendingCommit::NONE,
            insertion: None,
            is_queued: false,
        }
    }

    pub fn insertion(invalidator: Arc<Invalidator>, filter: Name, id: IdHash) -> Self {
        let mut pending = Self::new(invalidator, None);
        (pending.targets, pending.insertion) = (vec![Target::filter(filter)], Some(id));
        pending
    }

    pub fn is_deferred(&self) -> bool {
        self.transaction.as_ref().is_some_and(|transaction| transaction.is_open())
    }

    pub(crate) fn duplicate(&self) -> Self {
        let mut copy = Self::new(self.invalidator.clone(), None);
        (copy.targets, copy.sweeps) = (self.targets.clone(), self.sweeps.clone());
        (copy.again_after, copy.insertion) = (self.again_after, self.insertion);
        copy
    }

    /// Moves all that it has into a new one.
    pub fn take(&mut self) -> Self {
        let empty = Self::new(self.invalidator.clone(), None);
        std::mem::replace(self, empty)
    }

    pub async fn finish(mut self) -> Delivery {
        if !self.invalidator.is_enabled {
            return Delivery::Off;
        }
        if self.is_empty() {
            return Delivery::Delivered;
        }
        if let Some(id) = self.insertion {
            let delivery = self.invalidator.insert(self.targets[0].clone(), id).await;
            self.targets.clear();
            return delivery;
        }
        if self.leave_to_transaction() {
            return Delivery::Held;
        }
        let (targets, invalidator) = (self.take_targets(), &self.invalidator);
        let span = tracing::debug_span!("cache.invalidate", records = targets.len());
        let mut delivery = Delivery::Delivered;
        if !targets.is_empty() {
            delivery = invalidator.invalidate(targets).instrument(span.clone()).await;
        }
        while let Some(sweep) = self.sweeps.pop() {
            delivery = delivery.max(Box::pin(invalidator.clear(sweep)).await);
        }
        tracing::debug!(parent: span, outcome = ?delivery, "invalidated");
        delivery
    }

    /// In one delivery for each cache.
    pub async fn deliver_all(all: Vec<Self>) -> Delivery {
        let deliveries = join_all(Self::merge_all(all).into_iter().map(Self::finish)).await;
        deliveries.into_iter().fold(Delivery::Delivered, Delivery::max)
    }

    /// Returns the Bloom insertions, followed by one invalidation for each cache.
    pub(crate) fn merge_all(all: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let (mut insertions, mut merged) = (Vec::new(), Vec::<Self>::new());
        for mut pending in all {
            if pending.insertion.is_some() {
                insertions.push(pending);
                continue;
            }
            let is_same = |other: &Self| Arc::ptr_eq(&other.invalidator, &pending.invalidator);
            let index = merged.iter().position(is_same).unwrap_or_else(|| {
                merged.push(Self::new(pending.invalidator.clone(), None));
                merged.len() - 1
            });
            merged[index].targets.extend(pending.take_targets());
            merged[index].sweeps.append(&mut pending.sweeps);
        }
        insertions.extend(merged);
        insertions
    }

    /// For a caller that cannot await: queues the targets now, and lets `scope` await a delivery.
    pub fn finish_later(mut self, scope: Option<&Arc<Deferred>>) {
        if self.is_empty() || !self.invalidator.is_enabled || self.leave_to_transaction() {
            return;
        }
        self.invalidator.enqueue(&self.targets);
        self.is_queued = true;
        if let Some(scope) = scope {
            scope.hold(self);
        }
    }

    fn is_empty(&self) -> bool {
        self.targets.is_empty() && self.sweeps.is_empty()
    }

    /// Gives each target and sweep its marker, and schedules the second delete as the first begins.
    pub(crate) fn take_targets(&mut self) -> Vec<Target> {
        let mut pending_commit = self.pending_commit.and(self.pending_commit_unless_deferred);
        if let Some(delay) = self.again_after.take() {
            // The record outlives this process. The delete outlives the record's eviction.
            pending_commit.replica_until = millis(delay);
            self.invalidator.invalidate_after(delay, self.targets.clone());
        }
        if !pending_commit.is_none() {
            self.targets.iter_mut().for_each(|target| {
                target.pending_commit = target.pending_commit.and(pending_commit)
            });
            self.sweeps.iter_mut().for_each(|sweep| sweep.has_pending_commit = true);
        }
        std::mem::take(&mut self.targets)
    }

    /// False if there is no open transaction, and then it is as it was.
    fn leave_to_transaction(&mut self) -> bool {
        let Some(transaction) = self.transaction.take() else { return false };
        let mut moved = self.take();
        let pending_commit = std::mem::take(&mut moved.pending_commit_unless_deferred);
        let Some(refused) = transaction.hold(moved) else { return true };
        *self = refused;
        self.pending_commit_unless_deferred = pending_commit;
        false
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.is_empty() || self.is_queued || !self.invalidator.is_enabled {
            return;
        }
        let (invalidator, targets) = (self.invalidator.clone(), self.targets.clone());
        if let Some(id) = self.insertion {
            // It is made in the background, so that the filter can stay.
            let delays = [Duration::ZERO].into_iter().chain(AFTER_A_DROP);
            return delays
                .for_each(|delay| invalidator.insert_after(delay, targets[0].clone(), id));
        }
        self.pending_commit = self.pending_commit.and(PendingCommit::LATE_COMMIT);
        if !self.leave_to_transaction() {
            invalidator.enqueue(&self.take_targets());
            self.sweeps.drain(..).for_each(|sweep| invalidator.enqueue_sweep(sweep));
        }
        for delay in AFTER_A_DROP.into_iter().filter(|_| !targets.is_empty()) {
            invalidator.repeat_after(delay, targets.clone());
        }
    }
}
