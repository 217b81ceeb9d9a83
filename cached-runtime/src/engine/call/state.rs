//! What stays the same through all phases of a call.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::active_load::{ActiveLoad, CallId, Collected};
use super::audit::Audit;
use super::context::Context;
use super::handle::{Engine, Handle};
use crate::codec::{Boxed, Footprint, Shared, Types, Unstorable};
use crate::engine::model::dependencies::{Dependencies, Provenance};
use crate::engine::model::origin::Origin;
use crate::engine::model::policy::Policy;
use crate::engine::singleflight::wait_graph::Owner;
use crate::entry::Millis;
use crate::invalidation::Backlog;
use crate::key::Name;
use crate::local::{Function, LocalValue};
use crate::stats::{Count, Counters};
use crate::store::layout::IdHash;

#[derive(Clone)]
pub(crate) struct Call {
    pub cache: Cow<'static, Handle>,
    pub context: Option<Arc<Context>>,
    pub counters: Cow<'static, Arc<Counters>>,
    pub origin: Origin,
    /// A hash of the function's type arguments.
    pub instance: u64,
    pub types: Types,
    pub policy: Policy,
    /// One, or one for each id of a batch. The phases name them by their index here.
    pub keys: SmallVec<CallKey, 1>,
    pub filter: Option<Name>,
    /// The cached body that has made the call, and whose value depends on it.
    pub dependent: Option<Arc<ActiveLoad>>,
    /// What the dependent knows it by.
    pub id: CallId,
    /// Whether it is a background refresh, whose outcomes go to nobody.
    pub is_detached: bool,
    pub audit: Option<Arc<Audit>>,
}

#[derive(Clone)]
pub(crate) struct CallKey {
    pub name: Name,
    /// Those from the arguments, sorted; then the aliases of the key and of those.
    pub tags: Vec<Name>,
    /// How many of them are not aliases.
    pub own_tags: usize,
    /// What the Bloom filter knows it by.
    pub id: Option<Box<IdHash>>,
}

impl CallKey {
    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        [&self.name].into_iter().chain(&self.tags).map(|name| &**name)
    }
}

impl Call {
    pub fn engine(&self) -> &Engine {
        &self.cache.engine
    }

    pub fn backlog(&self) -> &Backlog {
        self.engine().invalidator.backlog()
    }

    pub fn has_aliases(&self) -> bool {
        !self.cache.space.is_root() || self.origin.is_shared
    }

    /// The versions by which writers in other partitions reach these keys or tags.
    pub fn aliases<'a>(&self, names: impl IntoIterator<Item = &'a Name>) -> Vec<Name> {
        if !self.has_aliases() {
            return Vec::new();
        }
        names
            .into_iter()
            .flat_map(|name| self.cache.space.aliases(name, self.origin.is_shared))
            .collect()
    }

    /// Sorts each key's tags, and adds the aliases.
    pub fn complete_tags(&mut self) {
        for index in 0..self.keys.len() {
            let key = &mut self.keys[index];
            key.tags.sort_unstable();
            key.tags.dedup();
            key.own_tags = key.tags.len();
            let key = &self.keys[index];
            let aliases = self.aliases(key.tags.iter().chain([&key.name]));
            self.keys[index].tags.extend(aliases);
        }
    }

    pub fn is_plain(&self) -> bool {
        self.context.as_ref().is_none_or(|context| context.is_plain())
    }

    /// Whether it is inside a writer or a transaction that has yet to invalidate.
    #[inline]
    pub fn has_pending_writes(&self) -> bool {
        self.context.as_ref().is_some_and(|context| context.has_pending_writes())
    }

    /// Whether one of those is going to invalidate any of these entries or versions. Such a value
    /// is loaded for this caller alone, and not stored.
    #[inline]
    pub fn is_written<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> bool {
        self.context.as_ref().is_some_and(|context| context.is_written(&self.cache.space, names))
    }

    /// Tells the dependent that it has the provenance of all that the caller is about to get.
    pub fn mark_answered(&self) {
        self.dependent.as_ref().inspect(|dependent| dependent.end_call(self.id));
    }

    /// The innermost cached body around the call, tracked or not.
    pub fn enclosing_load(&self) -> Option<&Arc<ActiveLoad>> {
        self.context.as_ref()?.load.as_ref()
    }

    pub fn enclosing_loads(&self) -> impl Iterator<Item = &ActiveLoad> {
        self.context.iter().flat_map(|context| context.waiting_loads())
    }

    /// A body of this call that fills nothing.
    pub fn new_load(&self, owner: Owner) -> ActiveLoad {
        ActiveLoad {
            engine: self.engine().id,
            clock: self.engine().clock,
            owner,
            has_lock: false,
            function: Some(self.origin.function),
            keys: Vec::new(),
            outer: self.enclosing_load().cloned(),
            reload: None,
            is_shared: self.origin.is_shared,
            task_count: 0.into(),
            has_tenants_value: false.into(),
            has_untracked_call: false.into(),
            audit: None,
            collected: Some(Collected::default()).into(),
        }
    }

    pub fn context_of_body(&self, load: Option<Arc<ActiveLoad>>) -> Arc<Context> {
        let mut context = self.context.as_deref().cloned().unwrap_or_default();
        if load.is_some() {
            (context.load, context.is_untracked) = (load, false);
        }
        context.has_transaction_handle |= self.origin.handle_state.prevents_caching();
        Arc::new(context)
    }

    /// Describes one of its values to the local tier.
    pub fn kept(&self, value: Option<Shared>, size: usize) -> LocalValue<'_> {
        let function = Function {
            engine: self.engine().id,
            signature: self.origin.signature,
            instance: (self.instance != 0).then_some((self.origin.instance, self.instance)),
            value_type: self.types.value,
            codec: self.policy.codec,
        };
        LocalValue { value, size, function, counters: Cow::Borrowed(&self.counters) }
    }

    /// The memory that `value` takes in the process.
    pub fn measure(&self, value: &Boxed) -> Result<Footprint, Unstorable> {
        let estimate = (self.types.value.footprint)(value)?;
        Ok(self.policy.weigher.map_or(estimate, |weigher| estimate.with_heap(weigher.weigh(value))))
    }

    /// Whether its dependent is on the same cache, and so wants versions.
    pub fn is_tracked(&self) -> bool {
        self.dependent.as_ref().is_some_and(|load| load.engine == self.engine().id)
    }

    /// Makes the body that has made the call depend on one of its answers. This comes before the
    /// body sees the answer.
    pub fn record_dependency(&self, provenance: &Provenance) {
        let Some(dependent) = &self.dependent else { return };
        if self.is_tracked() {
            return dependent.depend_on(&provenance.own, provenance.inherited.as_ref());
        }
        let now = dependent.clock.now();
        let deadline = Some(now + provenance.expires.saturating_sub(self.engine().clock.now()));
        dependent.depend_on(&Dependencies { deadline, ..Dependencies::default() }, None);
    }

    /// Like [`Self::record_dependency`], for versions alone.
    pub fn record_versions(&self, versions: &Dependencies) {
        if let Some(dependent) = self.dependent.as_ref().filter(|_| self.is_tracked()) {
            dependent.depend_on(versions, None);
        }
    }

    /// Counts a key as one kind of hit, or as a miss.
    pub fn count(&self, index: usize, count: Count) {
        let number = self.counters.bump(count);
        self.engine().hot_keys.read(&self.keys[index].name, number);
    }

    pub fn trace(&self, outcome: &'static str, age_ms: Option<Millis>) {
        tracing::debug!(template = self.origin.template.text, outcome, age_ms, "cache call");
    }
}
