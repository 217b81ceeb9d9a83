//! The handle to a cache.

use std::future::Future;
use std::sync::Arc;

use crate::engine::{Context, DEFAULT, Handle, Mode};
use crate::error::Error;
use crate::key::KeyPart;

/// A cache: a store, its local tier and its statistics. Clones share them.
///
/// The attributes use the [`current`](Self::current) one, so most programs never name this type.
#[derive(Clone)]
pub struct Cache(pub(crate) Handle);

impl Cache {
    /// Makes this the default cache.
    ///
    /// # Errors
    /// If a default is already installed or has been used, since two would not see each other's
    /// invalidations.
    pub fn install(self) -> Result<Self, Error> {
        DEFAULT.set(self.0.clone()).map(|()| self).map_err(|_| Error::AlreadyInstalled)
    }

    /// Runs `future` against this cache, outside any `bypass` or `refresh`. A
    /// [`transaction`](crate::transaction) around it still applies, and so does a partition, unless
    /// this handle has one of its own.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let mut cache = self.0.clone();
        async move {
            let mut context = Context::current();
            if let Some(outer) = context.cache.as_ref().filter(|_| cache.space.is_root()) {
                cache.space = cache.space.within(&outer.space);
            }
            cache.note_scope();
            (context.cache, context.mode) = (Some(cache), Mode::Normal);
            context.run(future).await
        }
    }

    /// A cheap handle with keys, tags and Bloom filters of its own, for a tenant that is not an
    /// argument. Inside its [`scope`](Self::scope), every cache takes the partition.
    ///
    /// From then on, a call outside all partitions runs its body and stores
    /// nothing, unless it is `shared`. A writer outside all of them reaches every tenant.
    ///
    /// Inside a partition's scope, the [current](Self::current) handle gives that same partition
    /// for its own name, and a nested one for any other.
    pub fn partition(&self, tenant: impl KeyPart) -> Self {
        let (own, nested) = (self.0.space.partitions(), self.0.space.partition(&tenant));
        let is_in_scope = |context: &Arc<Context>| {
            context.cache.as_ref().is_some_and(|scope| scope.space.partitions() == own)
        };
        if own.ends_with(&nested.partitions()[own.len()..])
            && Context::get().as_ref().is_some_and(is_in_scope)
        {
            return self.clone();
        }
        Self(self.0.in_space(nested))
    }
}

impl std::fmt::Debug for Cache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cache")
            .field("store", &self.0.engine.properties.name)
            .finish_non_exhaustive()
    }
}
