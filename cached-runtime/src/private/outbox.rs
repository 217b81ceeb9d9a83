//! What `cached-sqlx` needs of a cache.

use std::sync::Arc;

use crate::cache::Cache;
use crate::engine::{Context, Handle};
use crate::invalidation::{Deferred, DeferringScope, Delivery, Pending};
pub use crate::invalidation::{Invalidation, Part};
pub use crate::key::Kind;
use crate::stats::OutboxStats;
pub use crate::store::Lead;
use crate::store::layout::PendingCommit;

/// A cache, outside any partition.
#[derive(Clone)]
pub struct Link(Handle);

impl Link {
    /// To the given cache, or the current one.
    pub fn new(cache: Option<Cache>) -> Self {
        let Cache(cache) = cache.unwrap_or_else(Cache::current);
        Self(cache.in_space(cache.engine.root.clone()))
    }

    /// The same in each process that has this server and namespace. `None` if there is no server.
    pub fn address(&self) -> Option<String> {
        Some(format!("{}/{}", self.0.engine.store.address()?, self.0.space.namespace()))
    }

    /// False if the cache is off.
    pub fn is_enabled(&self) -> bool {
        self.0.engine.properties.is_enabled
    }

    /// Whether any part of the store is up.
    pub fn is_reachable(&self) -> bool {
        self.is_enabled() && !self.0.engine.store.health().all_down
    }

    /// A bid for the job with this name.
    pub fn lead(&self, job: &str) -> Lead {
        Lead::new(self.0.engine.store.clone(), self.0.space.lead_of(job))
    }

    /// Sends quick invalidations once, and says of each whether the store has it.
    pub async fn relay(&self, all: Vec<Invalidation>) -> Vec<bool> {
        self.0.engine.invalidator.relay(all).await
    }

    /// As a writer does.
    pub async fn deliver(&self, invalidation: Invalidation) -> Delivery {
        Pending::deliver_all(invalidation.into_pending(&self.0.engine.invalidator)).await
    }

    /// For a write whose messages may still be on their way.
    pub fn empty_local_tier(&self) {
        if !self.0.engine.properties.is_embedded {
            self.0.engine.tier.change("");
        }
    }

    /// Gives the figures of one outbox to the statistics, or takes them back.
    pub fn report(&self, outbox: &str, stats: Option<OutboxStats>) {
        let mut all = self.0.engine.outboxes.lock();
        match stats {
            Some(stats) => all.insert(outbox.to_owned(), stats),
            None => all.remove(outbox),
        };
    }
}

/// The invalidations of one database transaction. Dropping it queues them.
pub struct Held {
    scope: DeferringScope,
    outer: Option<Arc<Deferred>>,
}

impl Held {
    /// Unlike a nested `transaction`, it holds its own, since it commits on its own.
    pub fn begin() -> Self {
        Self { scope: DeferringScope::new(), outer: Context::current().open_transaction().cloned() }
    }

    /// Runs the writers.
    pub fn run<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let mut context = Context::current();
        context.transaction = Some(self.scope.0.clone());
        context.run(future)
    }

    /// What they have named so far.
    pub fn invalidation(&self) -> Invalidation {
        let mut all = Invalidation::default();
        self.scope.0.inspect(|pending| all.add_pending(pending));
        all
    }

    /// Holds this too.
    pub fn add(&self, link: &Link, invalidation: Invalidation) {
        let all = invalidation.into_pending(&link.0.engine.invalidator);
        all.into_iter().for_each(|pending| drop(self.scope.0.hold(pending)));
    }

    /// Delivers them. A transaction around this one does so again, since a writer may have used it.
    pub async fn release(self) -> Delivery {
        self.outer.inspect(|outer| self.scope.0.copy_to(outer));
        self.scope.release(PendingCommit::NONE).await
    }
}
