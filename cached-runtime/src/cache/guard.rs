//! The guard behind `#[invalidate]`.

use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::engine::{Context, Handle};
use crate::invalidation::{Delivery, Pending, Target};
use crate::key::{EntryKey, Key, KeySpace};

/// Invalidates keys and tags when a write ends, however it ends.
///
/// Make it before the write, and await [`finish`](Self::finish) after it. If it is dropped instead,
/// by an early return, a panic or a cancelled future, it queues the invalidations at once. The
/// commit may still be on its way then, so for ten minutes those values live no longer than the time
/// since the drop.
///
/// ```
/// # use cached_runtime::{Cache, key};
/// # #[tokio::main] async fn main() {
/// # let (cache, id) = (Cache::embedded(), 7);
/// let mut guard = cache.invalidate_on_exit();
/// guard.key(key!("v1:product:<id>")).tag(key!("catalogue"));
/// // UPDATE …
/// guard.finish().await;
/// # }
/// ```
#[must_use = "dropping it invalidates at once, before the write"]
pub struct InvalidateOnExit {
    pub(crate) space: KeySpace,
    pub(crate) pending: Box<Pending>,
}

impl InvalidateOnExit {
    pub(crate) fn new(cache: &Handle) -> Self {
        Self { space: cache.space.clone(), pending: Box::new(Context::invalidation(cache)) }
    }

    /// Adds a key, and the same key one version up and down.
    pub fn key(&mut self, key: impl EntryKey) -> &mut Self {
        let targets = Target::key(&self.space, key.template(), &key.text());
        Target::extend_written(&mut self.pending.targets, &self.space, targets);
        self
    }

    /// Adds a tag.
    pub fn tag(&mut self, tag: impl Key) -> &mut Self {
        let target = Target::tag(&self.space, &tag);
        Target::extend_written(&mut self.pending.targets, &self.space, [target]);
        self
    }

    /// Ends what is loaded within `delay` once that has passed, for readers on a database replica
    /// that lags.
    pub fn again_after(&mut self, delay: Duration) -> &mut Self {
        self.pending.again_after = Some(delay);
        self
    }

    /// Invalidates now.
    pub fn finish(self) -> impl Future<Output = Delivery> + Send + 'static {
        Box::pin(self.pending.finish()) as BoxFuture<'static, _>
    }
}

impl std::fmt::Debug for InvalidateOnExit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("InvalidateOnExit").finish_non_exhaustive()
    }
}
