//! A cached body that is running, as the cached calls inside it see it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::audit::Audit;
use crate::clock::Clock;
use crate::codec::Unstorable;
use crate::engine::model::dependencies::{Dependencies, earlier};
use crate::engine::singleflight::wait_graph::Owner;
use crate::entry::{Token, is_version_current};
use crate::invalidation::Deferred;
use crate::key::Name;

/// Tells one cache from another.
pub(crate) type EngineId = u64;

pub(crate) struct ActiveLoad {
    pub engine: EngineId,
    pub clock: Clock,
    pub owner: Owner,
    /// Whether other processes may be waiting for it.
    pub has_lock: bool,
    /// The function, if the load counts for its `max_loads`.
    pub function: Option<&'static str>,
    /// The keys that it is going to fill, sorted.
    pub keys: Vec<Name>,
    pub outer: Option<Arc<ActiveLoad>>,
    /// Set under `refresh`.
    pub reload: Option<Arc<Reload>>,
    /// Whether its value is for all tenants.
    pub is_shared: bool,
    /// The tasks that it has started through `propagate`, and that have not ended.
    pub task_count: AtomicUsize,
    /// Whether a call inside it, tracked or not, was for one tenant's value.
    pub has_tenants_value: AtomicBool,
    /// Whether a call inside it may have returned a value that no invalidation here would end.
    pub has_untracked_call: AtomicBool,
    /// Set if it runs only to be compared with a hit.
    pub audit: Option<Arc<Audit>>,
    /// `None` once the body has returned.
    pub collected: Mutex<Option<Collected>>,
}

/// The dependencies of the body so far.
#[derive(Default)]
pub(crate) struct Collected {
    versions: HashMap<Name, Token, foldhash::fast::RandomState>,
    deadline: Option<Duration>,
    is_broken: bool,
    /// The keys of one batch all bring the same set.
    last_shared: Option<Arc<Dependencies>>,
    /// The cached calls that were cancelled or are still running. Their tags and dependencies are
    /// unknown, and the body may return a fallback in place of their values.
    unanswered_calls: HashSet<CallId, foldhash::fast::RandomState>,
    call_count: CallId,
    /// Why the body's value must not be stored.
    refusal: Option<Unstorable>,
}

/// Tells the cached calls of one body apart.
pub(crate) type CallId = usize;

/// Counts a task in [`ActiveLoad::task_count`].
pub(crate) struct TaskGuard(Arc<ActiveLoad>);

impl TaskGuard {
    pub(crate) fn new(load: Arc<ActiveLoad>) -> Self {
        load.task_count.fetch_add(1, SeqCst);
        Self(load)
    }
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        self.0.task_count.fetch_sub(1, SeqCst);
    }
}

impl ActiveLoad {
    /// Itself, and the bodies around it from the inside out.
    pub fn and_outer(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |load| load.outer.as_deref())
    }

    pub fn note_tenants_value(&self) {
        // Where it is set, it is set further out too.
        _ = self.and_outer().find(|load| load.has_tenants_value.swap(true, SeqCst));
    }

    pub fn note_untracked_call(&self) {
        _ = self.and_outer().find(|load| load.has_untracked_call.swap(true, SeqCst));
    }

    pub fn is_collecting(&self) -> bool {
        self.collected.lock().is_some()
    }

    pub fn begin_call(&self) -> CallId {
        let Some(collected) = &mut *self.collected.lock() else { return 0 };
        collected.call_count += 1;
        collected.unanswered_calls.insert(collected.call_count);
        collected.call_count
    }

    pub fn end_call(&self, call_id: CallId) {
        if let Some(collected) = &mut *self.collected.lock() {
            collected.unanswered_calls.remove(&call_id);
        }
    }

    /// Keeps the body's value, and all that is built from it, out of the store.
    pub fn refuse(&self, reason: Unstorable) {
        if let Some(collected) = &mut *self.collected.lock() {
            collected.refusal = Some(reason);
        }
    }

    pub fn depend_on(&self, own: &Dependencies, shared: Option<&Arc<Dependencies>>) {
        let Some(collected) = &mut *self.collected.lock() else { return };
        collected.add(own);
        let is_known =
            |shared| collected.last_shared.as_ref().is_some_and(|last| Arc::ptr_eq(last, shared));
        if let Some(shared) = shared.filter(|shared| !is_known(shared)) {
            collected.add(shared);
            collected.last_shared = Some(shared.clone());
        }
    }

    /// The versions that must not expire before the body ends.
    pub fn version_names(&self) -> Vec<Name> {
        self.collected.lock().iter().flat_map(|all| all.versions.keys().cloned()).collect()
    }

    /// Ends the collection. If the body itself is why they are broken, also returns the reason.
    pub fn take_dependencies(&self) -> (Dependencies, Option<Unstorable>) {
        let Some(Collected { versions, deadline, is_broken, unanswered_calls, refusal, .. }) =
            self.collected.lock().take()
        else {
            return (Dependencies::from_versions(None), None);
        };
        let refusal =
            refusal.or((!unanswered_calls.is_empty()).then_some(Unstorable::UnansweredCall));
        let mut versions = Vec::from_iter(versions);
        versions.sort_unstable();
        (Dependencies { versions, deadline, is_broken: is_broken || refusal.is_some() }, refusal)
    }
}

impl Collected {
    fn add(&mut self, dependencies: &Dependencies) {
        self.deadline = earlier(self.deadline, dependencies.deadline);
        self.is_broken |= dependencies.is_broken;
        for (name, version) in &dependencies.versions {
            // Of two versions of one record, at least one is gone.
            let recorded = self.versions.entry(name.clone()).or_insert(*version);
            // A group's whole version includes its epoch.
            if is_version_current(recorded, Some(*version)) {
                *recorded = *version;
            } else {
                self.is_broken |= !is_version_current(version, Some(*recorded));
            }
        }
    }
}

/// One load under `refresh`. Within an outermost one each key is reloaded once: a second reload
/// would end the values that the first has just gone into.
pub(crate) struct Reload {
    state: Arc<ReloadState>,
    /// Stands for the `refresh`. Another one inside it reloads everything anew.
    scope: Option<Arc<Deferred>>,
    /// All the reloads under the outermost, by key.
    table: Arc<Mutex<Reloads>>,
}

type Reloads = HashMap<(EngineId, Name), Arc<ReloadState>>;

#[derive(Default)]
pub(crate) struct ReloadState {
    pub ended: SetOnce<()>,
    /// Whether a call inside it has waited for another reload.
    has_waited: AtomicBool,
}

impl Reload {
    /// Also returns, for each key, the earlier reload that the caller should wait for instead.
    ///
    /// A call marks the reloads around it before it waits, and never waits for a running one that
    /// is marked. So the wait that would close a cycle does not happen.
    pub fn begin<'a>(
        around: Option<&ActiveLoad>,
        scope: Option<Arc<Deferred>>,
        engine: EngineId,
        keys: impl Iterator<Item = &'a Name>,
    ) -> (Arc<Self>, Vec<Option<Arc<ReloadState>>>) {
        let around = around.into_iter().flat_map(ActiveLoad::and_outer);
        let around: Vec<&Self> = around.filter_map(|load| load.reload.as_deref()).collect();
        let is_ours = |outer: &&&Self| {
            outer.scope.as_ref().map(Arc::as_ptr) == scope.as_ref().map(Arc::as_ptr)
        };
        let table =
            around.first().filter(is_ours).map_or_else(Arc::default, |outer| outer.table.clone());
        let reload = Arc::new(Self { state: Arc::default(), scope, table });
        let mut table = reload.table.lock();
        let earlier = keys.map(|key| {
            let first = table.entry((engine, key.clone())).or_insert_with(|| reload.state.clone());
            if first.ended.initialized() {
                return Some(first.clone());
            }
            if Arc::ptr_eq(first, &reload.state) {
                return None;
            }
            around.iter().for_each(|outer| outer.state.has_waited.store(true, SeqCst));
            reload.state.has_waited.store(true, SeqCst);
            (!first.has_waited.load(SeqCst)).then(|| first.clone())
        });
        let earlier = earlier.collect();
        drop(table);
        (reload, earlier)
    }

    pub fn end(&self) {
        _ = self.state.ended.set(());
    }
}
