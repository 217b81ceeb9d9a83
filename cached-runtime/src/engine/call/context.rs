//! What a task carries from the wrappers around it to the cached calls inside it.

use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::active_load::{ActiveLoad, TaskGuard};
use super::handle::Handle;
use super::task_local::{self, Current, LazyContext, Scoped};
use crate::invalidation::{ActiveWriter, Deferred, Pending};
use crate::key::KeySpace;

#[derive(Clone, Default)]
pub(crate) struct Context {
    pub cache: Option<Handle>,
    pub mode: Mode,
    pub transaction: Option<Arc<Deferred>>,
    /// Whether a cached function around this task was given a database transaction, which its
    /// cached calls may reach in ways that their arguments do not show.
    pub(crate) has_transaction_handle: bool,
    /// The `#[invalidate]` bodies that this task is inside of.
    writers: SmallVec<Weak<ActiveWriter>, 2>,
    /// The innermost cached body that this task is inside of.
    pub(crate) load: Option<Arc<ActiveLoad>>,
    /// What the thread was doing when it took up this job, as a rayon worker does while it waits.
    /// Those bodies cannot go on until the job ends.
    pub(crate) beneath: Option<Arc<Self>>,
    /// Whether `untracked` stands between that body and here.
    pub is_untracked: bool,
}

#[derive(Clone, Default)]
pub(crate) enum Mode {
    #[default]
    Normal,
    Bypass,
    /// Has the deletes for the reloads that failed.
    Refresh(Arc<Deferred>),
}

impl Context {
    #[inline]
    pub fn is_set() -> bool {
        task_local::is_set()
    }

    /// A clone, since the caller may run a user's code that enters another scope.
    #[inline]
    pub fn get() -> Option<Arc<Self>> {
        task_local::get()
    }

    pub fn with<T>(read: impl FnOnce(Option<&Arc<Self>>) -> T) -> T {
        read(Self::get().as_ref())
    }

    pub fn current() -> Self {
        Self::with(|context| context.map(|context| Self::clone(context)).unwrap_or_default())
    }

    /// Makes this the current context while `future` is polled or dropped.
    pub fn run<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        Scoped::new(self, future)
    }

    /// Makes this the current context while `job` runs, in place of the thread's own.
    pub fn enter<T>(mut self, job: impl FnOnce() -> T) -> T {
        self.beneath = Self::get();
        Arc::new(self).resume(job)
    }

    /// Makes this the current context for one step of a future.
    pub(crate) fn resume<T>(self: Arc<Self>, step: impl FnOnce() -> T) -> T {
        task_local::enter(&mut Some(Current::Made(self)), step)
    }

    pub(crate) fn enter_lazily<T>(lazy: Arc<dyn LazyContext>, step: impl FnOnce() -> T) -> T {
        task_local::enter(&mut Some(Current::Lazy(lazy)), step)
    }

    /// The bodies that wait for a call in this context, from the inside out.
    pub(crate) fn waiting_loads(&self) -> impl Iterator<Item = &ActiveLoad> {
        let contexts = std::iter::successors(Some(self), |context| context.beneath.as_deref());
        contexts.flat_map(|context| &context.load).flat_map(|load| load.and_outer())
    }

    /// Whether calls may be served by the local tier and by copies. A cached body must not be: it
    /// would store their lag for a whole TTL. Nor must a writer, which needs an entry's versions.
    #[inline]
    pub fn is_plain(&self) -> bool {
        matches!(self.mode, Mode::Normal)
            && self.load.is_none()
            && !self.has_transaction_handle
            && !self.has_pending_writes()
    }

    pub fn add_writer(&mut self, writer: &Arc<ActiveWriter>) {
        self.writers.retain(|outer| outer.strong_count() > 0);
        self.writers.push(Arc::downgrade(writer));
    }

    /// Whether a writer or a transaction around this task has yet to deliver its invalidations.
    #[inline]
    pub(crate) fn has_pending_writes(&self) -> bool {
        self.writers.iter().any(|writer| writer.strong_count() > 0)
            || self.open_transaction().is_some()
    }

    /// Whether those are going to invalidate any of these entries or versions.
    pub(crate) fn is_written<'a>(
        &self,
        space: &KeySpace,
        names: impl Iterator<Item = &'a str> + Clone,
    ) -> bool {
        self.writers.iter().filter_map(Weak::upgrade).any(|writer| writer.covers_any(names.clone()))
            || self
                .transaction
                .as_ref()
                .is_some_and(|transaction| transaction.covers_any(space, names))
    }

    /// The current context for another task or thread, which keeps the guard until it has ended.
    pub fn propagate() -> (Self, Option<TaskGuard>) {
        let context = Self::current();
        let load = context.load.as_ref().filter(|load| !context.is_untracked || load.is_shared);
        let guard = load.cloned().map(TaskGuard::new);
        (context, guard)
    }

    #[inline]
    pub fn open_transaction(&self) -> Option<&Arc<Deferred>> {
        self.transaction.as_ref().filter(|transaction| transaction.is_open())
    }

    /// An invalidation in `cache` that belongs to the current transaction, if there is one.
    pub fn invalidation(cache: &Handle) -> Pending {
        let transaction = Self::with(|context| context?.transaction.clone());
        Pending::new(cache.engine.invalidator.clone(), transaction)
    }

    /// The body whose value is going to depend on the calls that are made here.
    pub(crate) fn dependent(&self) -> Option<&Arc<ActiveLoad>> {
        self.load.as_ref().filter(|load| !self.is_untracked && load.is_collecting())
    }
}
